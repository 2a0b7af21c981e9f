// Granite 4.0 350M on its real weights, which are a download of 705 MB.
import { describe, expect, it } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { readGguf } from '../../../agent/model/gguf/reader.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { PLAIN, testEngine } from '../../support/engines.js';
import { realModel } from '../../support/real-model.js';
import { cases, worstError } from './expected.js';

const path = await realModel('BF16', 'granite-4.0-350m');
const expected = cases['real-granite'];

describe.skipIf(!path)('Granite, unquantized', () => {
  it('cuts text into the same tokens as transformers, with no BOS', async () => {
    const tokenizer = loadTokenizer((await readGguf(path)).metadata);
    expect(tokenizer.withBos(tokenizer.encode(expected.text))).toEqual(expected.tokens);
  });

  it('has its top five log-probabilities within 0.02 at every position', async ({ annotate }) => {
    const error = await worstError(new CpuBackend(), path, expected);
    await annotate(`largest difference ${error}`);
    expect(error).toBeLessThan(0.02);
  });

  it('answers, and ends its turn', async () => {
    const messages = [{ role: 'user', content: 'What is the capital of France?' }];
    const answer = await (await testEngine(path, PLAIN)).generate({
      prompt: { messages },
      temperature: 0,
      maxTokens: 30,
    });
    expect([answer.text, answer.finishReason]).toEqual([expect.stringContaining('Paris'), 'stop']);
  });
});
