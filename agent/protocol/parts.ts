/** An answer that is too long for one `done` message, as `part` messages and back. */
import { parseOrNothing } from '../util/values.js';
import { type DoneMessage, doneSchema, type PartMessage, type ResponseMessage } from './messages.js';

/** `split` cuts a text into pieces that each fit a message. */
export function inParts(whole: DoneMessage, split: (text: string) => string[]): ResponseMessage[] {
  const { text, reasoning_content, tool_calls, ...done } = whole;
  const { id, device } = done;
  const piecesOf = (field: PartMessage['field'], value = ''): Pick<PartMessage, 'field' | 'text'>[] =>
    value === '' ? [] : split(value).map((text) => ({ field, text }));
  const parts = [
    ...piecesOf('reasoning_content', reasoning_content),
    ...piecesOf(undefined, text),
    ...piecesOf('tool_calls', JSON.stringify(tool_calls)),
  ].map((piece, index) => ({ id, type: 'part' as const, device, index, ...piece }));
  return [...parts, { ...done, text: '', parts: parts.length }];
}

/** The parts are all there, in order. */
export function joinParts(parts: readonly PartMessage[]): Partial<DoneMessage> {
  const joined = (field: PartMessage['field']): string =>
    parts.map((part) => (part.field === field ? part.text : '')).join('');
  const reasoning_content = joined('reasoning_content');
  const tool_calls = doneSchema.shape.tool_calls.parse(parseOrNothing(joined('tool_calls')));
  return {
    text: joined(undefined),
    ...(reasoning_content && { reasoning_content }),
    ...(tool_calls && { tool_calls }),
  };
}
