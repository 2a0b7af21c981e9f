// The rival's side of the comparison of embeddings: node-llama-cpp's prebuilt library, which takes a text at a time.
import { join } from 'node:path';
import { timeTexts } from './texts.mjs';

const { modelPath, threads, rivalFolder, flashAttention = true } = JSON.parse(process.argv[2]);
const { getLlama } = await import(join(rivalFolder, 'node_modules/node-llama-cpp/dist/index.js'));
const llama = await getLlama({ gpu: false, build: 'never', maxThreads: threads, logLevel: 'error' });
const model = await llama.loadModel({ modelPath, useMmap: false, defaultContextFlashAttention: flashAttention });
const context = await model.createEmbeddingContext({ contextSize: 512, batchSize: 512, threads });

export const run = await timeTexts(async (texts) => {
  const vectors = [];
  for (const text of texts) vectors.push((await context.getEmbeddingFor(text)).vector);
  return vectors;
});
