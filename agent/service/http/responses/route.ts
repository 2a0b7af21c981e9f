/** `POST /v1/responses`: one prompt through the device's queue, answered whole or as server-sent events. */
import { NO_LIMIT } from '../../../engine/request.js';
import type { DoneMessage } from '../../../protocol/messages.js';
import type { PromptMessage } from '../../../protocol/prompt.js';
import { stringifyExactly } from '../../../util/exact-numbers.js';
import { readQuestion } from '../../tasks/question.js';
import { answerCall, type RouteCall, sendEvent } from '../call.js';
import { errorObjectOf, sendJson } from '../errors.js';
import { type Item, newId, Output } from './output.js';
import { promptOf, type ResponseRequest, readResponseRequest } from './request.js';

/** Items come back with ids, log-probabilities, and each thought twice. */
const BODY_SLACK = 4;

/** A response repeats its request. */
function settingsOf(request: ResponseRequest, prompt: PromptMessage): object {
  const settings = {
    instructions: request.instructions ?? null,
    max_output_tokens: prompt.max_tokens === NO_LIMIT ? null : (prompt.max_tokens ?? null),
    temperature: prompt.temperature ?? null,
    top_p: prompt.top_p ?? null,
    tools: request.tools,
    tool_choice: request.tool_choice,
    parallel_tool_calls: prompt.parallel_tool_calls ?? true,
    text: { format: request.text?.format ?? { type: 'text' } },
    reasoning: { effort: prompt.reasoning_effort ?? null, summary: null },
    truncation: request.truncation,
    metadata: request.metadata ?? {},
    previous_response_id: null,
    store: false,
  };
  return JSON.parse(stringifyExactly(settings));
}

function usageOf({ usage }: DoneMessage): object {
  return {
    input_tokens: usage.prompt_tokens,
    input_tokens_details: { cached_tokens: usage.prompt_tokens_details?.cached_tokens ?? 0, cache_write_tokens: 0 },
    output_tokens: usage.completion_tokens,
    output_tokens_details: { reasoning_tokens: usage.completion_tokens_details?.reasoning_tokens ?? 0 },
    total_tokens: usage.total_tokens,
  };
}

/** All that a later prompt needs of an item: a thought once, and a text without its log-probabilities. */
function toRemember({ summary, ...item }: Item): object {
  const parts = item.content as { type: string; text: string }[] | undefined;
  return { ...item, content: parts?.map(({ type, text }) => ({ type, text })) };
}

export async function createResponse(call: RouteCall): Promise<void> {
  const { agent, bodies, recentItems, response } = call;
  const { limits } = bodies;
  const { value } = await bodies.json('chat', call, BODY_SLACK);
  const request = readResponseRequest(value, recentItems, limits);
  const asked = readQuestion('chat', promptOf(request), Infinity, limits);
  const prompt = asked.question.prompt as PromptMessage;

  const heading = { id: newId('resp'), object: 'response', created_at: Math.floor(Date.now() / 1000) };
  const snapshot = (status: string, fields?: object): object => ({
    ...{ ...heading, status, error: null, incomplete_details: null, output: [], usage: null },
    ...{ ...settingsOf(request, prompt), ...fields },
  });
  let model: string | undefined;
  let sequence_number = 0;
  const send = (type: string, fields: object): void =>
    sendEvent(call, { type, sequence_number: sequence_number++, ...fields }, type);
  const emit = (type: string, fields: object): void => {
    if (!prompt.stream) return;
    if (sequence_number === 0) {
      model = agent.models.pick({ task: 'chat', name: prompt.model })?.name;
      for (const first of ['response.created', 'response.in_progress']) {
        send(first, { response: snapshot('in_progress', { model }) });
      }
    }
    send(type, fields);
  };

  const output = new Output(emit);
  let final: DoneMessage;
  try {
    final = await answerCall<DoneMessage>(call, heading.id, asked, {
      onText: (text, scores) => output.write('message', text, scores),
      onReasoning: (text) => output.write('reasoning', text),
    });
  } catch (failure) {
    if (!response.headersSent || call.gone.aborted) throw failure;
    const error = errorObjectOf(failure);
    // OpenAI documents the fields beside `type`, and its libraries throw on finding them under `error`.
    send('error', { code: error.code, message: error.message, param: null, error });
    send('response.failed', { response: snapshot('failed', { model, error, output: output.items }) });
    return void response.end();
  }

  const { text, tool_calls = [], finish_reason, timings, transcripts, truncated_messages } = final;
  if (text === '' && finish_reason === 'stop') output.write('message', '');
  for (const each of tool_calls) output.addCall(each);
  const status = finish_reason === 'stop' || finish_reason === 'tool_calls' ? 'completed' : 'incomplete';
  output.close(status);
  if (request.store) for (const item of output.items) recentItems.add(item.id, toRemember(item));
  const whole = snapshot(status, {
    ...{ model: final.model, output: output.items, usage: usageOf(final), timings, transcripts, truncated_messages },
    ...(finish_reason === 'length' && { incomplete_details: { reason: 'max_output_tokens' } }),
  });
  if (!prompt.stream) return sendJson(response, 200, whole);
  emit(`response.${status}`, { response: whole });
  response.end();
}
