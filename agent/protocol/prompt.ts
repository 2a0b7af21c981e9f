/** The `prompt` and `cancel` messages. A prompt has the field names of OpenAI's chat completions. */
import { z } from 'zod';
import { MAX_STOP_LENGTH, MAX_STOP_STRINGS, MOST_BIAS, NO_LIMIT, RANGES, type Range } from '../engine/request.js';
import { isRecord } from '../util/values.js';
import { sectionIn } from './dialect.js';
import { booleanField, choiceField, integerField, numberField, section, textField } from './fields.js';
import { MOST_TOP_LOGPROBS } from './logprobs.js';
import { mediaField } from './media.js';
import { MESSAGE_DIALECT, PROMPT_DIALECT, withArgumentsAsText, withMinusOneAs } from './prompt-dialects.js';
import { replyFields, toolCallSchema } from './tools.js';
import { nameField } from './topics.js';

export const requestId = z.preprocess((id) => (Number.isSafeInteger(id) ? String(id) : id), nameField());

/** LangChain passes on bare strings and the parts of the Responses API, and an answer may come back as a refusal. */
function asTextPart(part: unknown): unknown {
  if (typeof part === 'string') return { type: 'text', text: part };
  if (!isRecord(part)) return part;
  if (part.type === 'refusal') return { type: 'text', text: part.refusal };
  return part.type === 'input_text' || part.type === 'output_text' ? { type: 'text', text: part.text } : part;
}

/** OpenAI's libraries may send `[{"type": "text", "text": …}]` in place of a string. */
function joinTextParts(content: unknown): unknown {
  if (!Array.isArray(content)) return content;
  const parts = content.map(asTextPart);
  const isText = (part: unknown): part is { text: string } =>
    isRecord(part) && part.type === 'text' && typeof part.text === 'string';
  return parts.every(isText) ? parts.map(({ text }) => text).join('\n') : parts;
}

/** Its first bytes tell its format, so `format` is passed over. */
const inputAudio = z.object({ data: mediaField, format: textField().optional(), language: textField().optional() });

/** Its first bytes tell its format here too. Some clients give the URL alone. */
const imageUrl = z.preprocess(
  (image) => (typeof image === 'string' ? { url: image } : image),
  z.object({ url: mediaField, detail: choiceField(['auto', 'low', 'high', 'original']).nullish() }),
);

const contentPart = z.discriminatedUnion('type', [
  z.object({ type: z.literal('text'), text: z.string() }),
  z.object({ type: z.literal('input_audio'), input_audio: inputAudio }),
  z.object({ type: z.literal('image_url'), image_url: imageUrl }),
]);

/** `issue` is why the content is no list of parts. */
function faultOfContent({ path, message }: z.core.$ZodIssue): string {
  const [, ...field] = path;
  if (field.length > 1) return `has a part whose ${z.core.toDotPath(field)} ${message}`;
  return 'must be text, or a list of text, image_url and input_audio parts; files and videos are not supported';
}

const chatMessage = sectionIn(MESSAGE_DIALECT, {
  role: choiceField(['system', 'developer', 'user', 'assistant', 'tool']),
  content: z
    .preprocess(
      joinTextParts,
      z.union([z.string(), z.array(contentPart)], { error: ({ errors }) => faultOfContent(errors[1][0]) }),
    )
    .optional(),
  name: textField().optional(),
  reasoning_content: textField().optional(),
  tool_calls: z.array(z.preprocess(withArgumentsAsText, toolCallSchema), 'must be a list').optional(),
  tool_call_id: textField().optional(),
}).refine(({ role, content }) => content !== undefined || role === 'assistant' || role === 'tool', {
  path: ['content'],
  message: 'is missing',
});

const stopStrings = z.preprocess(
  (stop) => (stop === '' ? [] : typeof stop === 'string' ? [stop] : stop),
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

/** llama-server also takes pairs, in which `false` forbids a token. */
function biasesByToken(biases: unknown): unknown {
  if (!Array.isArray(biases) || !biases.every((pair) => Array.isArray(pair) && pair.length === 2)) return biases;
  return Object.fromEntries(biases.map(([token, bias]) => [token, bias === false ? -MOST_BIAS : bias]));
}

const logitBias = z.preprocess(
  biasesByToken,
  z.record(
    z.string().regex(/^(0|[1-9]\d{0,8})$/),
    numberField(-MOST_BIAS, MOST_BIAS),
    "must be an object of this model's token ids and their biases",
  ),
);

const maxTokens = withMinusOneAs(NO_LIMIT, within(RANGES.maxTokens));

// The order of the keys is part of a stored request's fingerprint, so a new key must not move the others.
export const promptSchema = sectionIn(PROMPT_DIALECT, {
  id: requestId.optional(),
  messages: z.array(chatMessage, 'must be a list of {"role", "content"}').min(1, 'must not be empty').optional(),
  prompt: textField().regex(/\S/, 'must not be empty').optional(),
  max_tokens: maxTokens,
  max_completion_tokens: maxTokens,
  temperature: within(RANGES.temperature),
  top_k: withMinusOneAs(0, within(RANGES.topK)),
  top_p: within(RANGES.topP),
  min_p: within(RANGES.minP),
  repeat_penalty: within(RANGES.repeatPenalty),
  repeat_last_n: within(RANGES.repeatLastN),
  presence_penalty: within(RANGES.presencePenalty),
  frequency_penalty: within(RANGES.frequencyPenalty),
  logit_bias: logitBias.optional(),
  seed: withMinusOneAs(undefined, within(RANGES.seed)),
  stop: stopStrings.optional(),
  ...replyFields,
  truncation: choiceField(['auto', 'disabled']).optional(),
  stream: booleanField().optional(),
  timeout_ms: within(RANGES.timeoutMs),
  reply_to: textField().optional(),
  acknowledge: booleanField().optional(),
  model: textField().optional(),
  user: textField().optional(),
  prompt_cache_key: textField().optional(),
  n: integerField(1, 1).optional(),
  logprobs: booleanField().optional(),
  top_logprobs: integerField(0, MOST_TOP_LOGPROBS).optional(),
  // Taken so that a body written for OpenAI passes. They change nothing.
  store: booleanField().optional(),
  metadata: z.unknown().optional(),
  stream_options: z.unknown().optional(),
  safety_identifier: textField().optional(),
  service_tier: textField().optional(),
  modalities: z.array(z.literal('text', 'must be "text", since no model here speaks'), 'must be a list').optional(),
  // vLLM's switches. Here the last message's role decides, and they must agree with it.
  continue_final_message: booleanField().optional(),
  add_generation_prompt: booleanField().optional(),
})
  .refine(
    ({ messages, prompt }) => (messages === undefined) !== (prompt === undefined),
    'must have either "messages" or "prompt"',
  )
  .refine(({ logprobs, top_logprobs }) => logprobs || !top_logprobs, 'has top_logprobs, which needs "logprobs": true')
  .refine(({ messages, continue_final_message, add_generation_prompt }) => {
    const continues = messages?.at(-1)?.role === 'assistant';
    return continue_final_message !== !continues && add_generation_prompt !== continues;
  }, "has a continue_final_message or add_generation_prompt that cannot be followed: the last message is continued if it is the assistant's, and answered otherwise");

export type PromptMessage = z.output<typeof promptSchema>;

/** In their order. */
export function audioPartsOf({ messages = [] }: PromptMessage): z.output<typeof inputAudio>[] {
  const parts = messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  return parts.flatMap((part) => (part.type === 'input_audio' ? part.input_audio : []));
}

export function imagePartsOf({ messages = [] }: PromptMessage): z.output<typeof imageUrl>[] {
  const parts = messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  return parts.flatMap((part) => (part.type === 'image_url' ? part.image_url : []));
}

export const cancelSchema = section({ id: requestId });
