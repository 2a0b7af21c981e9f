/** The items of a response's `input`, as the messages of a prompt. */
import { z } from 'zod';
import type { Fields } from '../../../protocol/dialect.js';
import { choiceField, textField } from '../../../protocol/fields.js';
import { isRecord } from '../../../util/values.js';

const asText = (text: string): Fields => ({ type: 'text', text });

const part = z.discriminatedUnion(
  'type',
  [
    z
      .object({ type: z.literal(['input_text', 'output_text', 'text']), text: textField() })
      .transform(({ text }) => asText(text)),
    z.object({ type: z.literal('refusal'), refusal: textField() }).transform(({ refusal }) => asText(refusal)),
    z
      .object({
        type: z.literal('input_image'),
        image_url: z.string('must be a data: URL, since the device stores no files'),
        detail: z.string().nullish(),
      })
      .transform(({ image_url: url, detail }) => ({
        type: 'image_url',
        image_url: { url, detail: detail === 'original' ? 'high' : (detail ?? undefined) },
      })),
    z.looseObject({ type: z.literal('input_audio') }),
  ],
  'must be input_text, output_text, input_image or input_audio',
);

const content = z.preprocess(
  (given) => (typeof given === 'string' ? [asText(given)] : given),
  z.array(part, 'must be text or a list of parts'),
);

const texts = z.array(z.object({ text: textField() })).nullish();

/** Clients send an item back with its `id`, its `status` and keys of their own, so other keys are passed over. */
const item = z.preprocess(
  (given) => (isRecord(given) ? { ...given, type: given.type ?? 'message' } : given),
  z.discriminatedUnion(
    'type',
    [
      z.object({
        type: z.literal('message'),
        role: choiceField(['system', 'developer', 'user', 'assistant']),
        content,
      }),
      z.object({ type: z.literal('reasoning'), content: texts, summary: texts }),
      z.object({ type: z.literal('function_call'), call_id: textField(), name: textField(), arguments: textField() }),
      z.object({ type: z.literal('function_call_output'), call_id: textField(), output: content }),
    ],
    'must be message, reasoning, function_call, function_call_output or item_reference',
  ),
);

export const inputField = z.preprocess(
  (input) => (typeof input === 'string' ? [{ role: 'user', content: input }] : input),
  z.array(item, 'must be text or a list of items').min(1, 'must not be empty'),
);

export function isReference(given: unknown): given is { id: string } {
  if (!isRecord(given) || typeof given.id !== 'string') return false;
  return (given.type ?? (given.role ? 'message' : 'item_reference')) === 'item_reference';
}

interface Message {
  readonly role: string;
  readonly content: Fields[];
  readonly tool_call_id?: string;
  reasoning_content?: string;
  tool_calls?: Fields[];
}

/** An assistant's turn is several items in a row, and one message. */
export function messagesOf(items: z.output<typeof inputField>): Message[] {
  const messages: Message[] = [];
  const turn = (): Message => {
    if (messages.at(-1)?.role !== 'assistant') messages.push({ role: 'assistant', content: [] });
    return messages[messages.length - 1];
  };
  for (const each of items) {
    if (each.type === 'function_call_output') {
      messages.push({ role: 'tool', tool_call_id: each.call_id, content: each.output });
    } else if (each.type === 'function_call') {
      const message = turn();
      message.tool_calls ??= [];
      message.tool_calls.push({ id: each.call_id, function: { name: each.name, arguments: each.arguments } });
    } else if (each.type === 'reasoning') {
      const thought = (each.content?.length ? each.content : (each.summary ?? [])).map(({ text }) => text).join('\n');
      if (thought) turn().reasoning_content = [turn().reasoning_content ?? [], thought].flat().join('\n');
    } else if (each.role === 'assistant') {
      turn().content.push(...each.content.filter(({ text }: Fields) => text !== ''));
    } else {
      messages.push({ role: each.role, content: each.content });
    }
  }
  return messages;
}
