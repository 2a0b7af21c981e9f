/** What a device's journal holds of a prompt, and opening it. */
import { join } from 'node:path';
import { z } from 'zod';
import { doneSchema, errorSchema, type FinalMessage } from '../../protocol/messages.js';
import { Journal, type JournalEntry } from '../../store/journal.js';
import type { Config } from '../config/schema.js';
import { fingerprintOf, type Identity, type Request } from './request.js';

export interface Result extends Identity {
  readonly final: FinalMessage;
}

export type PromptJournal = Journal<Request, Result>;

const addressed = z.object({
  fingerprint: z.string(),
  route: z.strictObject({ topic: z.string(), correlation: z.string().optional() }),
});
const format1Schema = z.strictObject({
  id: z.string(),
  request: addressed.extend({ prompt: z.looseObject({}), acceptedAt: z.number() }).nullish(),
  result: addressed.extend({ final: z.union([doneSchema, errorSchema]) }).optional(),
  attempts: z.int().optional(),
  delivered: z.boolean().optional(),
});

/** Format 1 has no checksums, but a request's fingerprint is a hash of its id and what it asks. */
function isSoundInFormat1(record: object): boolean {
  if (!format1Schema.safeParse(record).success) return false;
  const { id, request, result } = record as JournalEntry<Request, Result>;
  if (request) return request.fingerprint === fingerprintOf(id, request.prompt);
  return result ? result.final.id === id : request === undefined;
}

export function openPromptJournal(
  deviceFolder: string,
  { entries, size_mb }: Config['journal'],
): Promise<PromptJournal> {
  return Journal.open(join(deviceFolder, 'journal.jsonl'), { entries, bytes: size_mb * 1e6 }, isSoundInFormat1);
}
