// Our side of the comparison of embeddings: from texts to vectors, tokenizer included.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { openEngine } from '../../../dist/agent/engine/engine.js';
import { timeTexts } from './texts.mjs';

const { modelPath, threads } = JSON.parse(process.argv[2]);
const engine = await openEngine({ modelPath, threads, placement: 'cpu' });

export const run = await timeTexts(async (texts) => (await engine.embed({ texts })).vectors);
