/** `POST /v1/chat/completions`: one prompt through the device's queue, answered whole or as server-sent events. */
import { randomUUID } from 'node:crypto';
import type { DoneMessage } from '../../protocol/messages.js';
import type { PromptMessage } from '../../protocol/prompt.js';
import { isRecord } from '../../util/values.js';
import { answerCall, type RouteCall, sendEvent } from './call.js';
import { sendJson } from './errors.js';

function wholeChoice({ text, reasoning_content, tool_calls, finish_reason }: DoneMessage): object {
  const content = text === '' && tool_calls ? null : text;
  const message = { role: 'assistant', content, refusal: null, reasoning_content, tool_calls };
  return { index: 0, message, logprobs: null, finish_reason };
}

class ChunkStream {
  constructor(
    private readonly call: RouteCall,
    private readonly heading: () => object,
  ) {}

  add(delta: object, finish_reason: string | null = null): void {
    if (!this.call.response.headersSent) this.sendDelta({ role: 'assistant', content: '' }, null);
    this.sendDelta(delta, finish_reason);
  }

  end({ tool_calls, finish_reason, usage }: DoneMessage, withUsage: boolean): void {
    if (tool_calls) this.add({ tool_calls: tool_calls.map((call, index) => ({ index, ...call })) });
    this.add({}, finish_reason);
    if (withUsage) this.send({ choices: [], usage });
    this.call.response.end('data: [DONE]\n\n');
  }

  private sendDelta(delta: object, finish_reason: string | null): void {
    this.send({ choices: [{ index: 0, delta, logprobs: null, finish_reason }] });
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
    onText: (content) => stream?.add({ content }),
    onReasoning: (reasoning_content) => stream?.add({ reasoning_content }),
  });

  const { usage, timings, transcripts } = final;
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
  });
}
