import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import type { Engine } from '../../../../agent/engine/types.js';
import { showing } from '../../../support/vision-models.js';
import { CASES } from './cases.js';

interface Expected {
  readonly tokens: number[];
  readonly steps: { ids: number[]; logprobs: number[] }[];
}

const EXPECTED: Record<string, Expected> = JSON.parse(
  readFileSync(new URL('../expected/transformers.json', import.meta.url), 'utf8'),
).cases;

/** The largest difference in transformers' top five log-probabilities, over an answer that must be the same. */
export async function distanceFromTransformers(engine: Engine, name: string): Promise<number> {
  const { tokens, steps } = EXPECTED[name];
  const prompt = { messages: [showing(...CASES[name].pieces())] };
  const answer = await engine.generate({ prompt, temperature: 0, maxTokens: steps.length, logprobs: 50 });
  expect(answer.promptTokens).toEqual(tokens);
  expect(answer.tokens).toEqual(steps.map(({ ids }) => ids[0]));
  const ours = (step: number, token: number) =>
    answer.logprobs?.[step].find(({ id }) => id === token)?.logprob ?? -Infinity;
  return Math.max(
    ...steps.flatMap(({ ids, logprobs }, step) => ids.map((id, at) => Math.abs(ours(step, id) - logprobs[at]))),
  );
}
