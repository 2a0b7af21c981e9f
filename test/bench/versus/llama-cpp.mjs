// The rival's side: node-llama-cpp's prebuilt library on the same tokens, greedy like ours.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { benchTokens } from '../../../dist/agent/tools/bench/trial.js';

const {
  modelPath,
  threads,
  context,
  prefill,
  decode,
  depth,
  rivalFolder,
  flashAttention = true,
} = JSON.parse(process.argv[2]);
const { getLlama } = await import(join(rivalFolder, 'node_modules/node-llama-cpp/dist/index.js'));
const llama = await getLlama({ gpu: false, build: 'never', maxThreads: threads, logLevel: 'error' });
const timesStart = process.argv[3] === 'first-token';
// Mapping the file is its default. But the mapped pages stay resident beside the repacked weights, and would count twice.
const model = await llama.loadModel({ modelPath, useMmap: timesStart });
const sequence = (
  await model.createContext({ contextSize: context, threads, flashAttention, batchSize: 512 })
).getSequence();

if (timesStart) {
  for await (const token of sequence.evaluate(benchTokens(prefill, 100_000), { temperature: 0, yieldEogToken: true })) {
    console.log(token);
    process.exit();
  }
}

/** It tries each of its builds, and keeps the best for this processor loaded. */
const [, library] = /libggml-cpu-(.+)\.so/.exec(readFileSync('/proc/self/maps', 'utf8'));
const vocabSize = model.fileInfo.metadata.tokenizer.ggml.tokens.length;
const tokens = benchTokens(depth + Math.max(prefill, 1), vocabSize);

/** Tokens a second for `timed` tokens: `prompt` is read, then `generated` are sampled. */
async function rate(timed, prompt, generated) {
  if (timed === 0) return 0;
  if (depth === 0) await sequence.clearHistory();
  else if (sequence.nextTokenIndex === 0) await sequence.evaluateWithoutGeneratingNewTokens(tokens.slice(0, depth));
  else await sequence.eraseContextTokenRanges([{ start: depth, end: sequence.nextTokenIndex }]);
  let count = 0;
  const start = performance.now();
  for await (const _ of sequence.evaluate(tokens.slice(depth, depth + prompt), {
    temperature: 0,
    yieldEogToken: true,
  })) {
    if (++count === generated) break;
  }
  return (1000 * timed) / (performance.now() - start);
}

export async function run({ prefill, decode }) {
  return { prefill_tps: await rate(prefill, prefill, 1), decode_tps: await rate(decode, 1, decode), library };
}

await run({ prefill: Math.min(prefill, 8), decode: Math.min(decode, 4) });
