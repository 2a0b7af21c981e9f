/** A failure as messages carry it. */
import { z } from 'zod';
import { HexlingError, messageOf } from '../errors.js';

const MOST_CHARACTERS = 600;

export const problemSchema = z.object({ code: z.string(), message: z.string() });

export type Problem = z.output<typeof problemSchema>;

export function problemOf(error: unknown): Problem {
  const code = error instanceof HexlingError ? error.code : 'internal';
  return { code, message: messageOf(error).slice(0, MOST_CHARACTERS) };
}
