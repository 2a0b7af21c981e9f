/** What prompts hold that were written for OpenAI, vLLM, llama-server, Ollama, OpenRouter or LiteLLM. */
import { z } from 'zod';
import { stringifyExactly, wrapNumbers } from '../util/exact-numbers.js';
import { isRecord, parseOrNothing } from '../util/values.js';
import { type Dialect, type Fields, isEmpty } from './dialect.js';

/** Those under which a schema or a call's arguments stand, in any dialect. */
export const EXACT_KEYS = ['parameters', 'arguments', 'schema', 'json_schema', 'guided_json', 'json'];

/** The object, if nothing is set in it but these keys. */
function only(value: unknown, ...keys: string[]): Fields | undefined {
  const fits = isRecord(value) && Object.entries(value).every(([key, item]) => keys.includes(key) || !item);
  return fits ? value : undefined;
}

function formatOf(schema: unknown): Fields {
  const json_schema = { schema: typeof schema === 'string' ? parseOrNothing(wrapNumbers(schema)) : schema };
  return { response_format: { type: 'json_schema', json_schema } };
}

const USE_FORMAT = 'use response_format with a JSON Schema';

export const PROMPT_DIALECT = {
  ignored: [
    ...['prediction', 'prompt_cache_options', 'prompt_cache_retention'],
    ...['request_id', 'session_id', 'stream_interval', 'spaces_between_special_tokens', 'truncation_side'],
    ...['cache_prompt', 'id_slot', 'n_keep', 'timings_per_token', 'return_progress', 'keep_alive', 'provider', 'usage'],
    ...['guided_decoding_backend', 'backend_sampling', 'client_metadata'],
    // The settings of samplers that have to be off.
    ...['mirostat_tau', 'mirostat_eta', 'xtc_threshold', 'dynatemp_exponent', 'early_stopping'],
    ...['dry_base', 'dry_allowed_length', 'dry_penalty_last_n', 'dry_sequence_breakers'],
  ],
  neutral: {
    // OpenAI
    ...{ audio: [], functions: [], function_call: ['none', 'auto'], moderation: [], verbosity: ['medium'] },
    // vLLM
    ...{ best_of: [1], use_beam_search: [false], length_penalty: [1], min_tokens: [0], ignore_eos: [false] },
    ...{ stop_token_ids: [], allowed_token_ids: [], bad_words: [], include_stop_str_in_output: [false] },
    ...{ skip_special_tokens: [true], add_special_tokens: [false], echo: [false], include_reasoning: [true] },
    ...{ return_token_ids: [false], return_tokens_as_token_ids: [false], prompt_logprobs: [], priority: [0] },
    ...{ truncate_prompt_tokens: [], thinking_token_budget: [-1], documents: [], chat_template: [] },
    ...{ guided_choice: [], guided_regex: [], guided_grammar: [], mm_processor_kwargs: [], vllm_xargs: [] },
    ...{ guided_whitespace_pattern: [], logits_processors: [], kv_transfer_params: [] },
    // llama-server
    ...{ typical_p: [1], tfs_z: [1], top_n_sigma: [-1, 0], mirostat: [0], dynatemp_range: [0], min_keep: [0, 1] },
    ...{ xtc_probability: [0], dry_multiplier: [0], n_probs: [0], post_sampling_probs: [false], grammar: [] },
    ...{ reasoning_format: ['auto', 'deepseek'], reasoning_budget: [-1], samplers: [], lora: [] },
    ...{ penalize_nl: [false], return_tokens: [false], parse_tool_calls: [true], n_cmpl: [1] },
    // SGLang
    ...{ separate_reasoning: [true], stream_reasoning: [true] },
    // Ollama, OpenRouter and LiteLLM
    ...{ options: [], top_a: [0], transforms: [], plugins: [], extra_body: [], extra_headers: [], extra_query: [] },
  },
  renamed: {
    repetition_penalty: (repeat_penalty) => ({ repeat_penalty }),
    n_predict: (max_tokens) => ({ max_tokens }),
    cache_salt: (prompt_cache_key) => ({ prompt_cache_key }),
    json_schema: formatOf,
    guided_json: formatOf,
    structured_outputs: (value) => (only(value, 'json')?.json ? formatOf((value as Fields).json) : undefined),
    think: (value) => (typeof value === 'string' ? { reasoning_effort: value } : { enable_thinking: value }),
    thinking(value) {
      const type = only(value, 'type')?.type;
      return type === 'enabled' || type === 'disabled' ? { enable_thinking: type === 'enabled' } : undefined;
    },
    reasoning(value) {
      const reasoning = only(value, 'effort', 'enabled', 'summary');
      return reasoning && { reasoning_effort: reasoning.effort, enable_thinking: reasoning.enabled };
    },
  },
  remedies: {
    functions: 'use tools',
    function_call: 'use tool_choice',
    stop_token_ids: 'use stop',
    n_probs: 'use logprobs and top_logprobs',
    truncate_prompt_tokens: 'use truncation',
    options: 'give each option as a field of its own',
    extra_body: 'give its fields beside the others',
    ...{ thinking: 'use enable_thinking', reasoning: 'use reasoning_effort' },
    ...{ grammar: USE_FORMAT, guided_grammar: USE_FORMAT, guided_regex: USE_FORMAT, guided_choice: USE_FORMAT },
    structured_outputs: USE_FORMAT,
  },
} satisfies Dialect;

/** Libraries send an answer back with what they, or the server that gave it, have added. */
export const MESSAGE_DIALECT = {
  ignored: [
    ...['refusal', 'annotations', 'parsed', 'id', 'index', 'status', 'cache_control', 'provider_specific_fields'],
    // Mistral's mark on a message that is to be continued, as a last one is here anyway.
    'prefix',
    // Other forms of the thought, which only the server that made them can read.
    ...['reasoning_details', 'reasoning_items', 'thinking_blocks', 'extra_content'],
  ],
  neutral: { audio: [], function_call: [], images: [], is_error: [false] },
  renamed: {
    reasoning: (reasoning_content) => ({ reasoning_content }),
    thinking: (reasoning_content) => ({ reasoning_content }),
    tool_name: (name) => ({ name }),
  },
  remedies: { function_call: 'use tool_calls', images: 'give each as an image_url part of content' },
} satisfies Dialect;

/** Ollama and transformers write an earlier call with no id, and with its arguments as an object. */
export function withArgumentsAsText(call: unknown): unknown {
  if (!isRecord(call) || !isRecord(call.function)) return call;
  const given = call.function.arguments ?? {};
  const written = isRecord(given) ? stringifyExactly(given) : given;
  return { ...call, id: call.id ?? '', function: { ...call.function, arguments: written } };
}

/** llama-server and the Responses API take the schema beside `type`. */
export function withSchemaInPlace(format: unknown): unknown {
  if (!isRecord(format)) return format;
  const { type, schema, json_schema, ...described } = format;
  if (isEmpty(format)) return { type: 'text' };
  const isMoved = type === 'json_schema' ? isRecord(schema) : type === 'json_object' && !isEmpty(schema);
  if (isMoved && isEmpty(json_schema)) return { type: 'json_schema', json_schema: { ...described, schema } };
  return isEmpty(schema) ? { type, json_schema, ...described } : format;
}

/** Other servers write -1 for "no limit" or "unset". */
export function withMinusOneAs<T>(meant: number | undefined, field: z.ZodType<T>): z.ZodOptional<z.ZodType<T>> {
  return z.preprocess((value) => (value === -1 || value === '-1' ? meant : value), field).optional();
}
