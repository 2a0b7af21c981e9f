/** The `prompt` and `cancel` messages. A prompt has the field names of OpenAI's chat completions. */
import { z } from 'zod';
import { MAX_STOP_LENGTH, MAX_STOP_STRINGS, RANGES, type Range } from '../engine/request.js';
import { isRecord } from '../util/values.js';
import { booleanField, choiceField, integerField, numberField, section, textField } from './fields.js';
import { mediaField } from './media.js';
import { replyFields, toolCallSchema } from './tools.js';
import { nameField } from './topics.js';

export const requestId = z.preprocess((id) => (Number.isSafeInteger(id) ? String(id) : id), nameField());

/** OpenAI's libraries may send `[{"type": "text", "text": …}]` in place of a string. */
function joinTextParts(content: unknown): unknown {
  const isText = (part: unknown): boolean => isRecord(part) && part.type === 'text' && typeof part.text === 'string';
  return Array.isArray(content) && content.every(isText) ? content.map((part) => part.text).join('') : content;
}

/** One of OpenAI's fields that passes only as null, which is how its libraries write what is absent. */
const unsupported = z.never('is not supported').optional();

/** Its first bytes tell its format, so `format` is passed over. */
const inputAudio = z.object({ data: mediaField, format: textField().optional(), language: textField().optional() });

const contentPart = z.discriminatedUnion('type', [
  z.object({ type: z.literal('text'), text: z.string() }),
  z.object({ type: z.literal('input_audio'), input_audio: inputAudio }),
]);

const chatMessage = section({
  role: choiceField(['system', 'developer', 'user', 'assistant', 'tool']),
  content: z
    .preprocess(
      joinTextParts,
      z.union(
        [z.string(), z.array(contentPart)],
        'must be text, or a list of text and input_audio parts; images and files are not supported',
      ),
    )
    .optional(),
  name: textField().optional(),
  reasoning_content: textField().optional(),
  tool_calls: z.array(toolCallSchema, 'must be a list').optional(),
  tool_call_id: textField().optional(),
  audio: unsupported,
  function_call: unsupported,
}).refine(
  ({ content, tool_calls, reasoning_content }) => content !== undefined || tool_calls?.length || reasoning_content,
  {
    path: ['content'],
    message: 'is missing',
  },
);

/** OpenAI's libraries send an answer back with what they have added to it. */
function withoutEchoes(message: unknown): unknown {
  if (!isRecord(message) || message.role !== 'assistant') return message;
  const { refusal, annotations, parsed, ...said } = message;
  return said;
}

const stopStrings = z.preprocess(
  (stop) => (typeof stop === 'string' ? [stop] : stop),
  z
    .array(
      textField().min(1, 'must not be empty').max(MAX_STOP_LENGTH, `must have at most ${MAX_STOP_LENGTH} characters`),
      'must be text or a list',
    )
    .max(MAX_STOP_STRINGS, `must have at most ${MAX_STOP_STRINGS} strings`),
);

export function within({ whole, min, max }: Range): z.ZodOptional<z.ZodType<number>> {
  return (whole ? integerField : numberField)(min, max).optional();
}

export const promptSchema = section({
  id: requestId.optional(),
  messages: z
    .array(z.preprocess(withoutEchoes, chatMessage), 'must be a list of {"role", "content"}')
    .min(1, 'must not be empty')
    .optional(),
  prompt: textField().regex(/\S/, 'must not be empty').optional(),
  max_tokens: within(RANGES.maxTokens),
  max_completion_tokens: within(RANGES.maxTokens),
  temperature: within(RANGES.temperature),
  top_k: within(RANGES.topK),
  top_p: within(RANGES.topP),
  min_p: within(RANGES.minP),
  repeat_penalty: within(RANGES.repeatPenalty),
  presence_penalty: within(RANGES.presencePenalty),
  frequency_penalty: within(RANGES.frequencyPenalty),
  seed: within(RANGES.seed),
  stop: stopStrings.optional(),
  ...replyFields,
  stream: booleanField().optional(),
  timeout_ms: within(RANGES.timeoutMs),
  reply_to: textField().optional(),
  acknowledge: booleanField().optional(),
  model: textField().optional(),
  user: textField().optional(),
  prompt_cache_key: textField().optional(),
  // Taken so that a body written for OpenAI passes. They change nothing.
  n: integerField(1, 1).optional(),
  logprobs: z.literal(false, 'is not supported').optional(),
  store: booleanField().optional(),
  metadata: z.unknown().optional(),
  stream_options: z.unknown().optional(),
  safety_identifier: textField().optional(),
  service_tier: textField().optional(),
  modalities: z.array(z.literal('text', 'must be "text", since no model here speaks'), 'must be a list').optional(),
  // Refused by name, where "the nearest known key" would mislead.
  logit_bias: unsupported,
  top_logprobs: unsupported,
  functions: unsupported,
  function_call: unsupported,
}).refine(
  ({ messages, prompt }) => (messages === undefined) !== (prompt === undefined),
  'must have either "messages" or "prompt"',
);

export type PromptMessage = z.output<typeof promptSchema>;

/** In their order. */
export function audioPartsOf({ messages = [] }: PromptMessage): z.output<typeof inputAudio>[] {
  const parts = messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  return parts.flatMap((part) => (part.type === 'input_audio' ? part.input_audio : []));
}

export const cancelSchema = section({ id: requestId });
