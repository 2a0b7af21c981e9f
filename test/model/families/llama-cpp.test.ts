// A wrong family or block layout makes all our back ends agree on the wrong answer, so llama.cpp judges them.
import { describe, expect, it } from 'vitest';
import type { Backend } from '../../../agent/backend/backend.js';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { readGguf, readTensorBytes } from '../../../agent/model/gguf/reader.js';
import { openModel } from '../../../agent/model/model.js';
import { dequantize } from '../../../agent/model/quant/dequantize.js';
import { WEIGHT_TYPE_NAMES } from '../../../agent/model/weight-types.js';
import { ReferenceBackend } from '../../reference/reference-backend.js';
import { assertModelAgrees, assertWithin, modelLogits, randomTokens } from '../../support/agreement.js';
import { generateModel, type ModelSpec, WIDE } from '../../support/generated-model.js';
import { llamaLogprobs, llamaQuantize, runLlama, scoredRows } from '../../support/llama-cpp.js';
import { llamaTool } from '../../support/requirements.js';
import { scratchFiles } from '../gguf/scratch.js';

const [perplexity = '', quantize = '', split = ''] = ['llama-perplexity', 'llama-quantize', 'llama-gguf-split'].map(
  llamaTool,
);
const file = scratchFiles();

async function agreement(path: string, backend: Backend) {
  const theirs = await llamaLogprobs(perplexity, path);
  const ours = await modelLogits(backend, await openModel(path, { context: theirs.tokens.length }), theirs.tokens);
  return assertModelAgrees(scoredRows(ours, theirs), theirs.logprobs, theirs.vocabSize);
}

describe.skipIf(!perplexity || !quantize || !split)('against llama.cpp', () => {
  it.each<[string, ModelSpec]>([
    ['llama, tied', { family: 'llama', tied: true }],
    ['qwen2', { family: 'qwen2' }],
    ['qwen3', { family: 'qwen3' }],
    ['qwen35', { family: 'qwen35', ...WIDE, width: 96, feedForward: 160, mtp: true }],
    ["phi3 with long RoPE's short factors", { family: 'phi3' }],
    ["phi3 with long RoPE's long factors", { family: 'phi3', originalContext: 128 }],
    ['Llama 3 frequency factors', { family: 'llama', ropeScaling: 'llama3' }],
    ['linear scaling', { family: 'llama', ropeScaling: 'linear' }],
    ['YaRN', { family: 'qwen3', ropeScaling: 'yarn' }],
    ['gemma3', { family: 'gemma3', ropeScaling: 'linear' }],
    ['gemma4', { family: 'gemma4', blocks: 4 }],
    ['granite', { family: 'granite' }],
    ['lfm2', { family: 'lfm2', attending: [1] }],
    ['smollm3', { family: 'smollm3', blocks: 4 }],
    ['mistral3', { family: 'mistral3' }],
  ])('%s in F32', async (_, spec) => {
    const { worstLogprob } = await agreement(await generateModel({ blocks: 2, ...spec }), new ReferenceBackend());
    // llama.cpp looks GELU up in a table of 16-bit floats, which Gemma 4 does twice in a block.
    expect(worstLogprob).toBeLessThan(spec.family === 'gemma4' ? 0.01 : 0.005);
  });

  it.each(WEIGHT_TYPE_NAMES)("llama-quantize's %s decodes alike, and agrees on cpu", async (type) => {
    const source = await generateModel({ family: 'llama', ...WIDE });
    const flags = ['--pure', '--token-embedding-type', type, '--output-tensor-type', type];
    const path = await llamaQuantize(quantize, source, file(`${type}.gguf`), type, flags);
    const expanded = await llamaQuantize(quantize, path, file('expanded.gguf'), 'F32', ['--allow-requantize']);
    const [[ours, stored], [theirs]] = await Promise.all([path, expanded].map(decodedMatrix));
    expect(stored).toBe(type);
    assertWithin(
      ours,
      theirs,
      theirs.map(() => 1e-8),
    );
    await agreement(path, new CpuBackend());
  });

  it.each([
    ['qwen3', 'Q4_K_M', true],
    ['qwen35', 'Q4_K_M', false],
    ['phi3', 'Q4_K_M', false],
    ['qwen3', 'Q4_0', false],
    ['qwen35', 'Q8_0', true],
  ] as const)("a generated %s in %s has llama-quantize's types", async (family, mix, tied) => {
    const spec = { family, ...WIDE, blocks: 8, feedForward: 256, tied };
    const typesIn = async (path: string) =>
      Object.fromEntries([...(await readGguf(path)).tensors.values()].map(({ name, type }) => [name, type]));
    const theirs = await llamaQuantize(quantize, await generateModel({ ...spec, type: 'F16' }), file('mix.gguf'), mix);
    expect(await typesIn(await generateModel({ ...spec, mix }))).toEqual(await typesIn(theirs));
  });

  it("llama-gguf-split's parts give the logits of the whole file", async () => {
    const whole = await generateModel({ family: 'qwen35', type: 'Q8_0' });
    await runLlama(split, ['--split', '--split-max-tensors', '25', '--no-tensor-first-split', whole, file('part')]);
    const logitsOf = async (path: string) => modelLogits(new CpuBackend(), await openModel(path), randomTokens(8, 387));
    expect(await logitsOf(file('part-00002-of-00004.gguf'))).toEqual(await logitsOf(whole));
  });
});

async function decodedMatrix(path: string) {
  const tensor = (await readGguf(path)).tensors.get('blk.0.ffn_down.weight');
  if (!tensor) throw new Error(`${path} lacks the tensor`);
  const values = new Float32Array(tensor.shape[0] * tensor.shape[1]);
  dequantize(tensor.type, await readTensorBytes(tensor), values);
  return [values, tensor.type] as const;
}
