/** What a device's journal holds of a prompt, and opening it. */
import { join } from 'node:path';
import { z } from 'zod';
import { Journal } from '../../store/journal.js';
import type { Config } from '../config/schema.js';
import type { FinalMessage } from '../protocol/messages.js';
import type { Request, Route } from './request.js';

export interface Result {
  readonly fingerprint: string;
  readonly route: Route;
  readonly final: FinalMessage;
}

export type PromptJournal = Journal<Request, Result>;

// Only what it takes to send an answer, so that the lines of other versions pass.
const addressed = z.object({
  fingerprint: z.string(),
  route: z.object({ topic: z.string(), correlation: z.string().optional() }),
});
const lineSchema = z.object({
  request: addressed.extend({ prompt: z.object({}), acceptedAt: z.number() }).nullish(),
  result: addressed.extend({ final: z.object({ id: z.string(), type: z.enum(['done', 'error']) }) }).optional(),
});

export function openPromptJournal(
  deviceFolder: string,
  { entries, size_mb }: Config['journal'],
): Promise<PromptJournal> {
  const isSound = (line: object): boolean => lineSchema.safeParse(line).success;
  return Journal.open(join(deviceFolder, 'journal.jsonl'), { entries, bytes: size_mb * 1e6 }, isSound);
}
