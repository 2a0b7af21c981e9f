/** The body of `POST /v1/responses`, as that of a prompt. */
import { z } from 'zod';
import { NO_LIMIT, RANGES } from '../../../engine/request.js';
import { type Fields, sectionIn } from '../../../protocol/dialect.js';
import { booleanField, choiceField, listField, textField, validate } from '../../../protocol/fields.js';
import { within } from '../../../protocol/prompt.js';
import { PROMPT_DIALECT, withMinusOneAs } from '../../../protocol/prompt-dialects.js';
import { isRecord } from '../../../util/values.js';
import { checkTextSize, type Limits } from '../../tasks/question.js';
import { inputField, isReference, messagesOf } from './input.js';
import type { RecentItems } from './recent-items.js';

/** These mean what they do in a prompt, whose schema checks them. */
const SHARED = [
  ...['model', 'user', 'prompt_cache_key', 'stream', 'timeout_ms', 'top_logprobs', 'logit_bias'],
  ...['temperature', 'top_k', 'top_p', 'min_p', 'repeat_penalty', 'repeat_last_n', 'presence_penalty'],
  ...['frequency_penalty', 'seed', 'stop', 'parallel_tool_calls', 'enable_thinking', 'chat_template_kwargs'],
];

const STATELESS = 'the device keeps no conversations, so send all the items in input';
const LOGPROBS = 'message.output_text.logprobs';

const functionType = z.literal('function', 'must be "function", since the device has no tools of its own');
const namedFunction = z.object({ type: functionType, name: textField() });
const choices = choiceField(['auto', 'none', 'required']);

const tool = z.looseObject({ type: functionType }, 'must be an object').pipe(
  sectionIn(
    { ignored: ['output_schema', 'allowed_callers'], neutral: { defer_loading: [false], async: [false] } },
    {
      type: functionType,
      name: textField(),
      description: textField().optional(),
      parameters: z.unknown().optional(),
      strict: booleanField().optional(),
    },
  ) as z.ZodType<{ type: 'function'; name: string }, { type: 'function' }>,
);

const requestSchema = sectionIn(
  {
    // `max_tool_calls` counts only a server's own tools.
    ignored: [...PROMPT_DIALECT.ignored, 'safety_identifier', 'service_tier', 'stream_options', 'max_tool_calls'],
    neutral: {
      ...PROMPT_DIALECT.neutral,
      ...{ background: [false], previous_response_id: [], conversation: [], prompt: [], context_management: [] },
    },
    renamed: { repetition_penalty: PROMPT_DIALECT.renamed.repetition_penalty },
    remedies: { previous_response_id: STATELESS, conversation: STATELESS, context_management: 'use truncation' },
  },
  {
    ...(Object.fromEntries(SHARED.map((key) => [key, z.unknown().optional()])) as object),
    input: inputField,
    instructions: textField().optional(),
    max_output_tokens: withMinusOneAs(NO_LIMIT, within(RANGES.maxTokens)),
    tools: z.array(tool, 'must be a list').default([]),
    tool_choice: z
      .union(
        [
          choices,
          namedFunction,
          z.object({ type: z.literal('allowed_tools'), mode: choices, tools: z.array(namedFunction) }),
        ],
        'must be auto, none, required, {"type": "function", "name"} or allowed_tools',
      )
      .default('auto'),
    text: sectionIn(
      { neutral: { verbosity: ['medium'] } },
      { format: z.looseObject({ type: choiceField(['text', 'json_object', 'json_schema']) }).optional() },
    ).optional(),
    reasoning: sectionIn(
      { ignored: ['summary', 'generate_summary'], neutral: { mode: ['standard'], context: ['auto'] } },
      { effort: textField().optional() },
    ).optional(),
    truncation: choiceField(['auto', 'disabled']).default('disabled'),
    include: listField(textField()).default([]),
    store: booleanField().default(true),
    metadata: z.unknown().optional(),
  },
);

export type ResponseRequest = z.output<typeof requestSchema>;

/** What references stand for counts toward the limit on text, as if it had been sent. */
export function readResponseRequest(body: unknown, recent: RecentItems, limits: Limits): ResponseRequest {
  let bytes = 0;
  const resolve = (item: unknown): unknown => {
    if (!isReference(item)) return item;
    const json = recent.get(item.id);
    bytes += Buffer.byteLength(json);
    checkTextSize(bytes, limits);
    return JSON.parse(json);
  };
  const whole = isRecord(body) && Array.isArray(body.input) ? { ...body, input: body.input.map(resolve) } : body;
  return validate(requestSchema, whole, limits.subject, 'invalid_request');
}

function toolFieldsOf({ tools, tool_choice: choice }: ResponseRequest): Fields {
  const nested = ({ type, ...described }: { type: string }): Fields => ({ type, function: described });
  if (typeof choice === 'string') return { tools: tools.map(nested), tool_choice: choice };
  if (choice.type === 'function') return { tools: tools.map(nested), tool_choice: nested(choice) };
  const allowed = new Set(choice.tools.map(({ name }) => name));
  return { tools: tools.filter(({ name }) => allowed.has(name)).map(nested), tool_choice: choice.mode };
}

export function promptOf(request: ResponseRequest): Fields {
  const { instructions, input, text, reasoning, include } = request;
  const shared = Object.fromEntries(Object.entries(request).filter(([key]) => SHARED.includes(key)));
  return {
    ...shared,
    messages: [...(instructions ? [{ role: 'system', content: instructions }] : []), ...messagesOf(input)],
    max_tokens: request.max_output_tokens,
    ...toolFieldsOf(request),
    ...(request.truncation === 'auto' && { truncation: 'auto' }),
    response_format: text?.format,
    reasoning_effort: reasoning?.effort,
    logprobs: include.includes(LOGPROBS) || Number(shared.top_logprobs) > 0,
  };
}
