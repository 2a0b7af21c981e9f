/** Log-probabilities in OpenAI's shape. */
import { z } from 'zod';
import type { SpeltLogprob, TextLogprob } from '../engine/types.js';

export const MOST_TOP_LOGPROBS = 20;
/** The logits are 32-bit floats, so more digits would only make messages longer. */
const DIGITS = 7;

const scored = z.looseObject({
  token: z.string(),
  logprob: z.number(),
  /** Of UTF-8, which may be part of a character. Empty for a control token. */
  bytes: z.array(z.int()),
});

export const logprobsSchema = z.looseObject({ content: z.array(scored.extend({ top_logprobs: z.array(scored) })) });

export type Logprobs = z.output<typeof logprobsSchema>;

export function logprobsOf(scores: readonly TextLogprob[]): Logprobs {
  const written = ({ token, logprob, bytes }: SpeltLogprob): z.output<typeof scored> => ({
    token,
    logprob: Number(logprob.toPrecision(DIGITS)),
    bytes: [...bytes],
  });
  return { content: scores.map((score) => ({ ...written(score), top_logprobs: score.alternatives.map(written) })) };
}
