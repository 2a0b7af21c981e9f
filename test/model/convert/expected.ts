// What transformers computed in float32 (see oracle/), and how far a converted model is from it.
import { readFileSync } from 'node:fs';
import type { Backend } from '../../../agent/backend/backend.js';
import { argmax, logSumExp } from '../../../agent/engine/logits.js';
import { openModel } from '../../../agent/model/model.js';
import { modelLogits } from '../../support/agreement.js';

interface Case {
  text: string;
  tokens: number[];
  rows: { row: number; ids: number[]; logprobs: number[] }[];
}

export const cases: Record<string, Case> = JSON.parse(
  readFileSync(new URL('expected/transformers.json', import.meta.url), 'utf8'),
).cases;

export async function worstError(backend: Backend, path: string, { tokens, rows }: Case): Promise<number> {
  const model = await openModel(path, { context: tokens.length });
  // Shorter than a window, so that its ring goes round.
  const logits = await modelLogits(backend, model, tokens, { maxRows: 7 });
  const errors = rows.flatMap(({ row, ids, logprobs }) => {
    const ours = logits.subarray(row * model.vocabSize, (row + 1) * model.vocabSize);
    const normalizer = logSumExp(ours, ours[argmax(ours)]);
    return ids.map((id, rank) => Math.abs(ours[id] - normalizer - logprobs[rank]));
  });
  return Math.max(...errors);
}
