import { describe, expect, it } from 'vitest';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { openModel } from '../../agent/model/model.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import { measurePerplexity } from '../../agent/tools/perplexity.js';
import { ReferenceBackend } from '../reference/reference-backend.js';
import { modelAgreement, modelLogits } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import { randomText } from '../support/llama-cpp.js';
import { llamaPerplexity } from '../support/llama-perplexity.js';
import { llamaTool } from '../support/requirements.js';

const modelPath = await generateModel({ family: 'llama' });
const options = { modelPath, text: randomText(200), context: 75, maxWindows: 3, threads: 1 };
const llama = llamaTool('llama-perplexity');

it.skipIf(!llama).each([false, true])('matches llama-perplexity, with add_bos_token %s', async (addBos) => {
  const path = await generateModel({
    family: 'llama',
    metadata: { 'tokenizer.ggml.add_bos_token': ggufValue.bool(addBos) },
  });
  const ours = await measurePerplexity({ ...options, modelPath: path });
  const theirs = await llamaPerplexity(llama, path, options.text, options.context, options.maxWindows);
  expect(ours.scoredTokens).toBe(3 * 37);
  expect(ours.perplexity / theirs.perplexity).toBeCloseTo(1, 3);
  expect(ours.standardError / theirs.standardError).toBeCloseTo(1, 2);
});

describe('against another file', () => {
  it('finds no distance from itself', async () => {
    const { perplexity, against } = await measurePerplexity({ ...options, againstPath: modelPath });
    expect(against).toEqual({ perplexity, klDivergence: 0, top1Agreement: 1 });
  });

  it('finds the divergence that the scalar reference does', async () => {
    const againstPath = await generateModel({ family: 'llama', types: { 'blk.3.ffn_down': 'Q8_0' } });
    const { against } = await measurePerplexity({ ...options, maxWindows: 1, againstPath, activations: 'f32' });
    const rows = [];
    for (const path of [modelPath, againstPath]) {
      const model = await openModel(path);
      const tokens = loadTokenizer(model.gguf.metadata).encode(options.text).slice(0, 74);
      const logits = await modelLogits(new ReferenceBackend(), model, tokens, { activations: 'f32' });
      rows.push(logits.subarray(37 * model.vocabSize));
    }
    const expected = modelAgreement(rows[0], rows[1], 387);
    expect(against.klDivergence / expected.klDivergence).toBeCloseTo(1, 2);
    // Rounding may settle a near tie the other way.
    expect(Math.abs(against.top1Agreement - expected.topMatch)).toBeLessThan(2.5 / 37);
  });

  it('refuses another vocabulary', async () => {
    const againstPath = await generateModel({ family: 'llama', vocabSize: 300 });
    await expect(measurePerplexity({ ...options, againstPath })).rejects.toThrow(/another vocabulary/);
  });
});

it('refuses a text or a window that is too short', async () => {
  await expect(measurePerplexity({ modelPath, text: '123' })).rejects.toThrow(/3 tokens, fewer than one window of 512/);
  await expect(measurePerplexity({ ...options, context: 2 })).rejects.toThrow(/scores no token/);
});
