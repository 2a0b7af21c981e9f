// The planner against llama-quantize's Q4_K_M of the default model, at the same size: npx tsx test/bench/precision-planner.ts [TEXT]
import { mkdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { measurePerplexity } from '../../agent/tools/perplexity.js';
import { fitToBudget } from '../../agent/tools/precision/fit-budget.js';
import { packagePath } from '../../agent/util/package-path.js';
import { runLlama } from '../support/llama-cpp.js';
import { realModel } from '../support/real-model.js';
import { CACHE, llamaTool } from '../support/requirements.js';

const [original, quantizer, runner] = [await realModel('BF16'), llamaTool('llama-quantize'), llamaTool('llama-simple')];
if (!original || !quantizer || !runner) process.exit(1);

const folder = join(CACHE, 'precision-planner');
const [theirs, ours] = ['q4_k_m.gguf', 'planned.gguf'].map((name) => join(folder, name));
mkdirSync(folder, { recursive: true });
await runLlama(quantizer, [original, theirs, 'Q4_K_M', '1']);
const before = process.cpuUsage();
const plan = await fitToBudget(original, ours, statSync(theirs).size, { threads: 1 });
console.log(
  `planned in ${(process.cpuUsage(before).user / 1e6).toFixed(0)} CPU-seconds; estimate ${plan.estimatedKlDivergence}`,
);

// Not the calibration text.
const text = readFileSync(process.argv[2] ?? packagePath('test/fixtures/prose.txt'), 'utf8');
const divergences: number[] = [];
for (const modelPath of [theirs, ours]) {
  const result = await measurePerplexity({ modelPath, againstPath: original, text, context: 256, threads: 1 });
  console.log(modelPath, statSync(modelPath).size, JSON.stringify(result));
  divergences.push(result.against?.klDivergence ?? Number.NaN);
}
const answer = await runLlama(runner, ['-m', ours, '-n', '4', 'The capital of France is']);
console.log(`llama.cpp on the planned file: ${/The capital of France is.*/.exec(answer)?.[0]}`);
process.exitCode = divergences[1] < divergences[0] ? 0 : 1;
