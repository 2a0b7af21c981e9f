/** `POST /v1/chat/completions`: one prompt through the device's queue, answered whole or as server-sent events. */
import { randomUUID } from 'node:crypto';
import type { TextLogprob } from '../../engine/types.js';
import { logprobsOf } from '../../protocol/logprobs.js';
import type { DoneMessage } from '../../protocol/messages.js';
import type { PromptMessage } from '../../protocol/prompt.js';
import { isRecord } from '../../util/values.js';
import { answerCall, type RouteCall, sendEvent } from './call.js';
import { sendJson } from './errors.js';

function wholeChoice({ text, reasoning_content, tool_calls, logprobs, finish_reason }: DoneMessage): object {
  const content = text === '' && tool_calls ? null : text;
  const message = { role: 'assistant', content, refusal: null, reasoning_content, tool_calls };
  return { index: 0, message, logprobs: logprobs ? { ...logprobs, refusal: null } : null, finish_reason };
}

class ChunkStream {
  constructor(
    private readonly call: RouteCall,
    private readonly heading: () => object,
  ) {}

  add(delta: object, scores?: readonly TextLogprob[]): void {
    this.begin();
    this.sendChoice({ delta, ...(scores && { logprobs: { ...logprobsOf(scores), refusal: null } }) });
  }

  end({ tool_calls = [], finish_reason, usage, truncated_messages }: DoneMessage, withUsage: boolean): void {
    this.begin();
    // Some clients read only the first call of a chunk.
    for (const [index, call] of tool_calls.entries()) this.add({ tool_calls: [{ index, ...call }] });
    this.sendChoice({ delta: {}, finish_reason }, { truncated_messages });
    if (withUsage) this.send({ choices: [], usage, truncated_messages });
    this.call.response.end('data: [DONE]\n\n');
  }

  private begin(): void {
    if (!this.call.response.headersSent) this.sendChoice({ delta: { role: 'assistant', content: '' } });
  }

  private sendChoice(choice: object, fields?: object): void {
    this.send({ choices: [{ index: 0, logprobs: null, finish_reason: null, ...choice }], ...fields });
  }

  private send(fields: object): void {
    sendEvent(this.call, { ...this.heading(), object: 'chat.completion.chunk', ...fields });
  }
}

export async function completeChat(call: RouteCall): Promise<void> {
  const { agent, response } = call;
  const asked = await call.bodies.question('chat', call);
  const prompt = asked.question.prompt as PromptMessage;

  const [id, created] = [`chatcmpl-${randomUUID()}`, Math.floor(Date.now() / 1000)];
  let model: string | undefined;
  const heading = (): object => {
    model ??= agent.models.pick({ task: 'chat', name: prompt.model })?.name;
    return { id, created, model };
  };
  const stream = prompt.stream ? new ChunkStream(call, heading) : undefined;
  const final = await answerCall<DoneMessage>(call, id, asked, {
    onText: (content, scores) => stream?.add({ content }, scores),
    onReasoning: (reasoning_content) => stream?.add({ reasoning_content }),
  });

  const { usage, timings, transcripts, truncated_messages } = final;
  if (stream) return stream.end(final, isRecord(prompt.stream_options) && prompt.stream_options.include_usage === true);
  const choices = [wholeChoice(final)];
  sendJson(response, 200, {
    id,
    object: 'chat.completion',
    created,
    model: final.model,
    choices,
    usage,
    timings,
    transcripts,
    truncated_messages,
  });
}
