import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { openModel } from '../../../agent/model/model.js';
import { resolveModel } from '../../../agent/model/resolve.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import type { WeightType } from '../../../agent/model/weight-types.js';
import type { CheckpointChanges } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { startHub } from '../../support/mock-hub.js';
import { tinyWhisper, type WhisperName, whisperFiles, writeWhisperBin } from '../../support/whisper.js';

const folder = scratchFolder();

async function binOf(name: WhisperName, type: WeightType) {
  const gguf = await tinyWhisper(folder, name, type);
  return { gguf, bin: await writeWhisperBin(gguf, join(folder, `ggml-${name}.bin`)) };
}

const typesOf = async (path: string, ...names: string[]) => {
  const { tensors } = (await openModel(path)).gguf;
  return names.map((name) => tensors.get(`${name}.weight`)?.type);
};

describe('from safetensors', () => {
  it('is pulled, with vocab.json alone', async () => {
    const { env } = await startHub(whisperFiles('english'));
    const model = await openModel(await resolveModel('hf:o/r', { folder: scratchFolder(), env }));
    expect(model).toMatchObject({ task: 'transcribe', family: 'whisper', vocabSize: 51_864 });
  });

  it('gives each matrix the nearest type that fits its rows', async () => {
    const names = ['enc.conv1d', 'enc.position_embd', 'enc.blk.0.ffn_up', 'enc.blk.0.ffn_down', 'token_embd'];
    const path = await tinyWhisper(folder, 'turbo', 'Q4_K');
    expect(await typesOf(path, ...names)).toEqual(['F32', 'F32', 'Q5_0', 'Q4_K', 'Q8_0']);
  });

  it.each<[string, CheckpointChanges]>([
    ['a Whisper with 1000 tokens', { config: { vocab_size: 1000 } }],
    ['hears 10 s at once', { config: { max_source_positions: 500 } }],
    ['activation_function', { config: { activation_function: 'relu' } }],
    ['config.json implies 32 × 128 × 3', { config: { num_mel_bins: 128 } }],
    ['has no tokenizer.json or vocab.json', { files: { 'vocab.json': null } }],
  ])('is refused with "%s"', async (message, changes) => {
    await expect(tinyWhisper(folder, 'english', 'F32', changes)).rejects.toThrow(message);
  });
});

describe("from whisper.cpp's file", () => {
  it.each(['english', 'turbo'] as const)('has the weights and tokens that the safetensors of %s give', async (name) => {
    const { gguf, bin } = await binOf(name, 'F32');
    const out = join(folder, 'from-bin.gguf');
    await convertModel(bin, out, 'F32');
    const contents = async (path: string) => {
      const [{ gguf: file, whisper }, bytes] = [await openModel(path), readFileSync(path)];
      const tensors = [...file.tensors].map(([key, each]) => [
        key,
        bytes.toString('base64', each.offset, each.offset + each.bytes),
      ]);
      const tokenizer = loadTokenizer(file.metadata);
      return {
        sizes: whisper?.sizes,
        tensors,
        ids: tokenizer.encode('Grüße, w1z!\n'),
        text: tokenizer.decode([0, 200, 50_255]),
      };
    };
    expect(await contents(out)).toEqual(await contents(gguf));
  });

  it('is pulled by its name, keeps its types, and is kept once', async () => {
    const bytes = readFileSync((await binOf('english', 'Q5_1')).bin);
    const hub = await startHub({ 'ggml-tiny.en-q5_1.bin': bytes, 'ggml-base.bin': Buffer.of(1) });
    const options = { folder: scratchFolder(), env: hub.env };
    await expect(resolveModel('hf:o/r', options)).rejects.toThrow(/whisper.cpp's .*tiny.en-q5_1/);
    const path = await resolveModel('hf:o/r:tiny.en-q5_1', options);
    expect(await typesOf(path, 'enc.blk.0.ffn_up', 'enc.conv1d')).toEqual(['Q5_1', 'F16']);
    expect(await resolveModel('hf:o/r:tiny.en-q5_1', options)).toBe(path);
    expect(hub.downloads).toEqual(['ggml-tiny.en-q5_1.bin']);
    expect(readdirSync(dirname(path)).filter((name) => name.endsWith('.bin'))).toEqual([]);
  });

  it('is refused when it is cut, and names the way when it is run as it is', async () => {
    const { bin } = await binOf('english', 'Q8_0');
    await expect(openModel(bin)).rejects.toThrow('give it to `hexling convert` first');
    const whole = readFileSync(bin);
    for (const length of [20, 100_000, 1_000_000, whole.length - 1]) {
      writeFileSync(bin, whole.subarray(0, length));
      await expect(convertModel(bin, join(folder, 'cut.gguf'), 'Q8_0')).rejects.toMatchObject({
        code: 'invalid_model',
      });
    }
  });
});
