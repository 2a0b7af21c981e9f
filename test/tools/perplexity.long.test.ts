import { join } from 'node:path';
import { expect, it } from 'vitest';
import { readTextFile } from '../../agent/cli/text-input.js';
import { measurePerplexity } from '../../agent/tools/perplexity.js';
import { packagePath } from '../../agent/util/package-path.js';
import { scratchFolder } from '../support/cli.js';
import { llamaQuantize } from '../support/llama-cpp.js';
import { llamaPerplexity } from '../support/llama-perplexity.js';
import { realModel } from '../support/real-model.js';
import { llamaTool } from '../support/requirements.js';

const llama = llamaTool('llama-perplexity');
const quantize = llamaTool('llama-quantize');

/** At this model's width, the mix has Q4_K and Q6_K for `ffn_down`, and Q5_0 and Q8_0 for the rest. */
async function mixed(): Promise<string> {
  return llamaQuantize(quantize, await realModel('BF16'), join(scratchFolder(), 'mix.gguf'), 'Q4_K_M');
}

const ready = llama && quantize && (await realModel());

it.skipIf(!ready).for([
  ['Q8_0', () => realModel('Q8_0')],
  ['Q4_0', () => realModel('Q4_0')],
  ['Q4_K_M', mixed],
] as const)("perplexity in %s is within 1 percent of llama-perplexity's", async ([, model], { annotate }) => {
  const modelPath = await model();
  // Two int8 implementations differ by about 0.1 in each log-probability, so 1% needs about a thousand scored tokens.
  const text = await readTextFile(packagePath('test/fixtures/prose.txt'));
  const ours = await measurePerplexity({ modelPath, text, context: 128, threads: 1 });
  const theirs = await llamaPerplexity(llama, modelPath, text, ours.context, ours.windows);
  await annotate(`${ours.perplexity} against ${theirs.perplexity}`);
  expect(Math.abs(ours.perplexity / theirs.perplexity - 1)).toBeLessThan(0.01);
});
