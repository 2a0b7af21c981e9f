import { expect, it } from 'vitest';
import { readTextFile } from '../../agent/cli/text-input.js';
import { measurePerplexity } from '../../agent/engine/perplexity.js';
import { packagePath } from '../../agent/package-path.js';
import { llamaPerplexity } from '../support/llama-perplexity.js';
import { realModel } from '../support/real-model.js';
import { llamaTool } from '../support/requirements.js';

const llama = llamaTool('llama-perplexity');

// The 4-bit kernels round their scales, which those of Q8_0 do not.
for (const type of ['Q8_0', 'Q4_0'] as const) {
  const modelPath = llama && (await realModel(type));

  it.skipIf(!modelPath)(`perplexity in ${type} is within 1% of llama-perplexity's`, async ({ annotate }) => {
    // Two int8 implementations differ by about 0.1 in each log-probability, so 1% needs about a thousand scored tokens.
    const text = await readTextFile(packagePath('test/fixtures/prose.txt'));
    const ours = await measurePerplexity({ modelPath, text, context: 128, threads: 1 });
    const theirs = await llamaPerplexity(llama, modelPath, text, ours.context, ours.windows);
    await annotate(`${ours.perplexity} against ${theirs.perplexity}`);
    expect(Math.abs(ours.perplexity / theirs.perplexity - 1)).toBeLessThan(0.01);
  });
}
