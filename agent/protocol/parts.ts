/** An answer that is too long for one `done` message, as `part` messages and back. */
import { parseOrNothing } from '../util/values.js';
import { type AnyDone, anyDoneSchema, PART_FIELDS, type PartMessage, type ResponseMessage } from './messages.js';

type Field = PartMessage['field'];

const FIELDS: readonly Field[] = [...PART_FIELDS, undefined];
/** These stay in `done`, empty. */
const REQUIRED: Record<string, unknown> = { text: '', segments: [], embeddings: [] };

const isText = (field: Field): boolean => field === undefined || field === 'reasoning_content';

/** `split` cuts a text into pieces that each fit a message. */
export function inParts(whole: AnyDone, split: (text: string) => string[]): ResponseMessage[] {
  const { id, device } = whole;
  const done = { ...whole };
  const parts: PartMessage[] = [];
  for (const field of FIELDS) {
    const key = field ?? 'text';
    const value = whole[key];
    if (!value) continue;
    for (const text of split(isText(field) ? String(value) : JSON.stringify(value))) {
      parts.push({ id, type: 'part', device, index: parts.length, field, text });
    }
    Object.assign(done, { [key]: REQUIRED[key] });
  }
  return [...parts, { ...done, parts: parts.length }];
}

/** The parts are all there, in order. */
export function joinParts({ parts: _, ...done }: AnyDone, parts: readonly PartMessage[]): AnyDone {
  for (const field of FIELDS) {
    const text = parts.map((part) => (part.field === field ? part.text : '')).join('');
    if (text) Object.assign(done, { [field ?? 'text']: isText(field) ? text : (parseOrNothing(text) ?? null) });
  }
  return anyDoneSchema.parse(done);
}
