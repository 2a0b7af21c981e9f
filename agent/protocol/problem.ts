/** A failure as messages carry it. */
import { z } from 'zod';
import { HexlingError, messageOf } from '../errors.js';

const MOST_CHARACTERS = 600;

export const problemSchema = z.object({ code: z.string(), message: z.string() });

export function problemOf(error: unknown): z.output<typeof problemSchema> {
  const code = error instanceof HexlingError ? error.code : 'internal';
  return { code, message: messageOf(error).slice(0, MOST_CHARACTERS) };
}
