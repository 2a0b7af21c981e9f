import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { ggufSource } from '../../../agent/model/convert/source.js';
import { writeModel } from '../../../agent/model/convert/write-model.js';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { readGguf, readGgufMetadata } from '../../../agent/model/gguf/reader.js';
import { resolveModel } from '../../../agent/model/resolve.js';
import {
  checkProjector,
  findProjector,
  openTower,
  projectorPathOf,
  projectorsAmong,
} from '../../../agent/model/vision/projector.js';
import { safetensorsFile, writeFiles } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { generateModel } from '../../support/generated-model.js';
import { startHub } from '../../support/mock-hub.js';
import { visionCheckpoint, visionModel } from '../../support/vision-models.js';

test.each([
  [
    'SmolVLM-256M-Instruct-Q8_0.gguf',
    ['mmproj-SmolVLM-256M-Instruct-Q8_0.gguf', 'mmproj-SmolVLM-256M-Instruct-f16.gguf'],
  ],
  ['Qwen3.5-2B-UD-Q4_K_XL.gguf', ['mmproj-F16.gguf', 'mmproj-BF16.gguf', 'mmproj-F32.gguf']],
  ['Qwen_Qwen3.5-2B-Q4_0.gguf', ['mmproj-Qwen_Qwen3.5-2B-bf16.gguf', 'mmproj-model-f16.gguf']],
  ['Qwen3.5-2B.i1-IQ4_XS.gguf', ['Qwen3.5-2B.mmproj-Q8_0.gguf', 'Qwen3.5-2B.mmproj-f16.gguf']],
  ['m-F32-00001-of-00002.gguf', ['mmproj-m-F16.gguf', 'mmproj.gguf']],
])('beside %s, the projectors are %j', (model, names) => {
  const others = [model, 'mmproj-Qwen3.5-4B-F16.gguf', 'mmproj-F16.gguf.partial'];
  expect(projectorsAmong(model, [...others, ...names.toReversed()])).toEqual(names);
});

test('an older file with ffn_up and ffn_down swapped gives the same layers, and a cut one is refused', async () => {
  const [path, older] = [await visionModel('smolvlm'), join(scratchFolder(), 'older.gguf')];
  const { metadata, tensors } = await ggufSource(projectorPathOf(path));
  const swapped = (name: string) => name.replace(/ffn_(up|down)/, (_, way) => (way === 'up' ? 'ffn_down' : 'ffn_up'));
  await writeModel(
    { metadata, tensors: tensors.map((tensor) => ({ ...tensor, name: swapped(tensor.name) })) },
    new Map(),
    older,
  );
  const opsOf = async (projector: string) =>
    (await openTower(await readGgufMetadata(path), projector)).layers.flatMap(({ ops }) =>
      ops.map((op) => ({ ...op, weight: 'weight' in op && op.weight.rows })),
    );
  expect(await opsOf(older)).toEqual(await opsOf(projectorPathOf(path)));
  writeFileSync(older, readFileSync(older).subarray(0, -100));
  await expect(checkProjector(path, older)).rejects.toMatchObject({ code: 'invalid_model' });
});

test('requantizing a model takes its projector along, in 8 bits at least', async () => {
  const out = join(scratchFolder(), 'small.gguf');
  const { projector } = await convertModel(await visionModel('smolvlm'), out, 'Q4_0');
  expect(await findProjector(out)).toBe(projector.path);
  expect((await readGguf(projector.path)).tensors.get('v.blk.0.ffn_up.weight').type).toBe('Q8_0');
});

test("a projector without a name is reported if it seems to be the model's and cannot be used", async () => {
  const [folder, seeing] = [scratchFolder(), await visionModel('qwen35')];
  const [model, projector] = [join(folder, 'm.gguf'), join(folder, 'mmproj-F16.gguf')];
  const faultsOf = async (path: string) => {
    const faults: string[] = [];
    copyFileSync(path, model);
    expect(await findProjector(model, ({ code }) => faults.push(code))).toBeUndefined();
    return faults;
  };
  const text = await generateModel({ family: 'llama' });
  for (const end of [0, -100]) {
    writeFileSync(projector, readFileSync(projectorPathOf(seeing)).subarray(0, end));
    expect([await faultsOf(seeing), await faultsOf(text)]).toEqual([['invalid_model'], []]);
  }
  const { metadata, tensors } = await ggufSource(projectorPathOf(seeing));
  const ofGemma = new Map([...metadata, ['clip.projector_type', ggufValue.string('gemma3')]]);
  await writeModel({ metadata: ofGemma, tensors }, new Map(), projector);
  expect([await faultsOf(seeing), await faultsOf(text)]).toEqual([['unsupported_model'], []]);
});

test('a tower that a trainer saved inside the language model is converted', async () => {
  const files = visionCheckpoint('qwen35');
  const stored = files['model.safetensors'];
  const end = 8 + Number(stored.readBigUInt64LE(0));
  const header = stored.toString('utf8', 8, end).replaceAll('model.visual.', 'model.language_model.visual.');
  files['model.safetensors'] = safetensorsFile(JSON.parse(header), stored.subarray(end));
  const { projector } = await convertModel(writeFiles(scratchFolder(), files), join(scratchFolder(), 'm.gguf'), 'F32');
  expect((await readGguf(projector.path)).tensors.has('v.post_ln.weight')).toBe(true);
});

async function pulled(files: Record<string, Buffer>) {
  const hub = await startHub(files);
  const options = { folder: scratchFolder(), env: hub.env };
  return { hub, path: await resolveModel('hf:o/r', options), again: () => resolveModel('hf:o/r', options) };
}

test('a pull converts both files, and mends a damaged projector', async () => {
  const { path, again } = await pulled(visionCheckpoint('qwen35'));
  const projector = await findProjector(path);
  expect(basename(projector)).toBe('mmproj-r-Q8_0.gguf');
  const good = readFileSync(projector);
  writeFileSync(projector, Buffer.from(good).fill(7, good.length - 64));
  await again();
  expect(readFileSync(projector).equals(good)).toBe(true);
});

test('a pull fetches one projector, and none for a model that could not use it', async () => {
  const path = await visionModel('qwen35');
  const projector = readFileSync(projectorPathOf(path));
  const projectors = { 'mmproj-F32.gguf': projector, 'mmproj-F16.gguf': projector };
  const seeing = await pulled({ 'm-Q8_0.gguf': readFileSync(path), ...projectors });
  expect(seeing.hub.downloads).toEqual(['m-Q8_0.gguf', 'mmproj-F16.gguf']);
  expect(basename(await findProjector(seeing.path))).toBe('mmproj-F16.gguf');
  const blind = await pulled({ 'm-Q8_0.gguf': readFileSync(await generateModel({ family: 'llama' })), ...projectors });
  expect(blind.hub.downloads).toEqual(['m-Q8_0.gguf']);
});
