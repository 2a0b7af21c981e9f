import { expect, it } from 'vitest';
import { validate } from '../../agent/protocol/fields.js';
import { promptSchema } from '../../agent/protocol/prompt.js';

const user = { role: 'user', content: 'Hi' };
const read = (fields: object) => validate(promptSchema, { messages: [user], ...fields }, 'It', 'invalid_request');
const echo = (fields: object) => ({ messages: [user, { role: 'assistant', content: 'Yes', ...fields }, user] });
const schema = { type: 'object', required: ['a'] };
const format = { response_format: { type: 'json_schema', json_schema: { schema } } };

it.each([
  ['OpenAI', { audio: null, functions: [], function_call: 'none', verbosity: 'medium', web_search_options: null }],
  ['hints', { prediction: { type: 'content', content: 'Hi' }, prompt_cache_retention: '24h' }],
  ['a later library', { some_new_field: null }],
  ['vLLM', { best_of: 1, use_beam_search: false, length_penalty: 1, stop_token_ids: [], min_tokens: 0, echo: false }],
  ['vLLM, in quotes', { ignore_eos: 'False', skipSpecialTokens: true, priority: '0', request_id: 'r', seed: -1 }],
  ['llama-server', { cache_prompt: true, typical_p: 1, mirostat: 0, mirostat_tau: 5, n_probs: 0, grammar: '' }],
  ['older vLLM', { guided_decoding_backend: 'xgrammar', guided_whitespace_pattern: '', logits_processors: [] }],
  ['SGLang', { separate_reasoning: true, stream_reasoning: true }],
  ['Home Assistant', { provider: { require_parameters: true } }],
  ['LiteLLM', { extra_body: {}, extra_headers: {}, thinking: null, reasoning: {} }],
])('reads the neutral values of %s as absent', (_, fields) => {
  expect(read(fields)).toEqual(read({}));
});

it.each([
  [{ max_tokens: -1 }, { max_tokens: Number.MAX_SAFE_INTEGER }],
  [{ n_predict: 7, max_tokens: 7 }, { max_tokens: 7 }],
  [{ top_k: -1 }, { top_k: 0 }],
  [{ stop: '' }, { stop: [] }],
  [{ repetition_penalty: 1.1, repeat_penalty: null }, { repeat_penalty: 1.1 }],
  [{ cache_salt: 's' }, { prompt_cache_key: 's' }],
  [{ logit_bias: [[7, false]] }, { logit_bias: { 7: -100 } }],
  [{ logit_bias: [] }, { logit_bias: {} }],
  [{ response_format: { type: 'json_object', schema } }, format],
  [{ response_format: { type: 'json_schema', schema } }, format],
  [{ response_format: { type: 'json_object', schema: {} } }, { response_format: { type: 'json_object' } }],
  [{ response_format: {} }, { response_format: { type: 'text' } }],
  [{ guided_json: JSON.stringify(schema) }, format],
  [{ structured_outputs: { json: schema, regex: null } }, format],
  [{ reasoning: { enabled: false } }, { enable_thinking: false }],
  [{ reasoning: { effort: 'max' } }, { reasoning_effort: 'max' }],
  [{ thinking: { type: 'disabled' } }, { enable_thinking: false }],
  [{ think: false }, { enable_thinking: false }],
  [{ chat_template_kwargs: { thinking: false } }, { chat_template_kwargs: { enable_thinking: false } }],
  [echo({ reasoning: 'Hm' }), echo({ reasoning_content: 'Hm' })],
  [echo({ reasoning: 'Hm', reasoning_content: 'Hm', reasoning_details: [{}] }), echo({ reasoning_content: 'Hm' })],
  [echo({ provider_specific_fields: { refusal: null }, images: [], thinking_blocks: [], audio: null }), echo({})],
  [
    echo({ tool_calls: [{ type: null, function: { name: 'f', arguments: { a: [1] } } }] }),
    echo({ tool_calls: [{ id: '', type: 'function', function: { name: 'f', arguments: '{"a":[1]}' } }] }),
  ],
  [{ messages: [{ role: 'tool', content: null }] }, { messages: [{ role: 'tool' }] }],
  [echo({ prefix: false, is_error: false, extra_content: { google: {} } }), echo({})],
  [
    echo({ content: ['a', { type: 'output_text', text: 'b', annotations: [] }, { type: 'refusal', refusal: 'c' }] }),
    echo({ content: 'a\nb\nc' }),
  ],
  [echo({ content: null, refusal: null }), echo({ content: undefined })],
])('reads %j as %j, also after the client has read it', (fields, meant) => {
  expect(read(fields)).toEqual({ messages: [user], ...meant });
  expect(read(JSON.parse(JSON.stringify(read(fields))))).toEqual(read(fields));
});

it("takes vLLM's switches where they agree with the last message", () => {
  const begun = { messages: [user, { role: 'assistant', content: 'Well,' }] };
  const continuing = { continue_final_message: true, add_generation_prompt: false };
  const answering = { continue_final_message: false, add_generation_prompt: true };
  expect([read({ ...begun, ...continuing }), read(answering)]).toMatchObject([begun, { messages: [user] }]);
  expect(() => read(continuing)).toThrow('cannot be followed');
  expect(() => read({ ...begun, ...answering })).toThrow('cannot be followed');
});

it.each([
  [{ temprature: 1 }, 'nearest known one is "temperature"'],
  [{ chat_template_kwargs: { enable_thinkng: false } }, 'nearest known one is "enable_thinking"'],
  [{ max_token: null }, 'nearest known one is "max_tokens"'],
  [{ repetition_penality: 1 }, 'nearest known one is "repeat_penalty"'],
  [echo({ tool_call: [] }), 'nearest known one is "tool_calls"'],
  [{ max_tokens: 1, maxTokens: 2 }, 'has the key "max_tokens" twice'],
  [{ max_tokens: -2 }, 'max_tokens must be a whole number'],
  [{ typical_p: 0.9 }, 'typical_p is not supported unless it is 1'],
  [{ ignore_eos: true }, 'ignore_eos is not supported unless it is false'],
  [{ stop_token_ids: [2] }, 'stop_token_ids is not supported; use stop'],
  [{ audio: { voice: 'alloy' } }, 'audio is not supported'],
  [{ web_search_options: {} }, 'web_search_options'],
  [{ modalities: ['text', 'audio'] }, 'no model here speaks'],
  [{ repetition_penalty: 1.1, repeat_penalty: 1.2 }, 'repetition_penalty contradicts repeat_penalty'],
  [{ structured_outputs: { regex: 'a+' } }, 'structured_outputs is not supported with this value'],
  [{ reasoning: { max_tokens: 9 } }, 'reasoning is not supported with this value'],
  [{ response_format: { type: 'text', schema } }, 'unknown key "schema"'],
  [{ logit_bias: { yes: 1 } }, 'token ids'],
  [{ logit_bias: { 7: 101 } }, 'from -100 to 100'],
  [echo({ function_call: { name: 'f' } }), 'messages[1].function_call is not supported; use tool_calls'],
])('refuses %j', (fields, message) => {
  expect(() => read(fields)).toThrow(message);
});
