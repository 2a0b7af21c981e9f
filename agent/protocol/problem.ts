/** A failure as messages carry it. */
import { z } from 'zod';
import { type ErrorCode, HexlingError, messageOf } from '../errors.js';
import type { ErrorMessage } from './messages.js';

const MOST_CHARACTERS = 600;

export const problemSchema = z.object({ code: z.string(), message: z.string() });

export type Problem = z.output<typeof problemSchema>;

export function problemOf(error: unknown): Problem {
  const code = error instanceof HexlingError ? error.code : 'internal';
  return { code, message: messageOf(error).slice(0, MOST_CHARACTERS) };
}

/** The failure that a device has reported. */
export function errorOf({ code, message, prompt_tokens, context_tokens }: ErrorMessage): HexlingError {
  const counts = prompt_tokens && context_tokens ? { prompt_tokens, context_tokens } : undefined;
  return new HexlingError(code as ErrorCode, message, { counts });
}
