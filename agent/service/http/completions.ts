/** `POST /v1/chat/completions`: one prompt through the device's queue, answered whole or as server-sent events. */
import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { type ErrorCode, HexlingError } from '../../errors.js';
import { validate } from '../../protocol/fields.js';
import type { DoneMessage } from '../../protocol/messages.js';
import { parseJson } from '../../protocol/payload.js';
import { promptSchema } from '../../protocol/prompt.js';
import { decodeText } from '../../util/text.js';
import { isRecord } from '../../util/values.js';
import type { Agent } from '../agent.js';
import { readBody } from './admission.js';
import { sendJson } from './errors.js';

const SUBJECT = 'The request';

function wholeChoice({ text, reasoning_content, tool_calls, finish_reason }: DoneMessage): object {
  const content = text === '' && tool_calls ? null : text;
  const message = { role: 'assistant', content, refusal: null, reasoning_content, tool_calls };
  return { index: 0, message, logprobs: null, finish_reason };
}

/** It begins with its first piece, so that a refusal before that still has a status. */
class ChunkStream {
  constructor(
    private readonly response: ServerResponse,
    private readonly heading: () => object,
  ) {}

  add(delta: object, finish_reason: string | null = null): void {
    if (!this.response.headersSent) {
      this.response.writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-cache' });
      this.add({ role: 'assistant', content: '' });
    }
    this.send({ choices: [{ index: 0, delta, logprobs: null, finish_reason }] });
  }

  end({ tool_calls, finish_reason, usage }: DoneMessage, withUsage: boolean): void {
    if (tool_calls) this.add({ tool_calls: tool_calls.map((call, index) => ({ index, ...call })) });
    this.add({}, finish_reason);
    if (withUsage) this.send({ choices: [], usage });
    this.response.end('data: [DONE]\n\n');
  }

  private send(fields: object): void {
    this.response.write(
      `data: ${JSON.stringify({ ...this.heading(), object: 'chat.completion.chunk', ...fields })}\n\n`,
    );
  }
}

export async function completeChat(agent: Agent, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const gone = new AbortController();
  response.on('close', () => gone.abort());
  const body = parseJson(decodeText(await readBody(request, agent.config.prompts.max_bytes), SUBJECT), SUBJECT);
  const prompt = validate(promptSchema, body, SUBJECT, 'invalid_request');

  const [id, created] = [`chatcmpl-${randomUUID()}`, Math.floor(Date.now() / 1000)];
  let model: string | undefined;
  const heading = (): object => {
    model ??= agent.models.pick({ task: 'chat', name: prompt.model })?.name;
    return { id, created, model };
  };
  const stream = prompt.stream ? new ChunkStream(response, heading) : undefined;
  const final = await agent.prompts.answerDirectly(id, prompt, `connection ${request.socket.remotePort}`, {
    signal: gone.signal,
    onText: (content) => stream?.add({ content }),
    onReasoning: (reasoning_content) => stream?.add({ reasoning_content }),
  });

  if (final.type === 'error') throw new HexlingError(final.code as ErrorCode, final.message);
  if (gone.signal.aborted) return;
  const { usage, timings } = final;
  if (stream) return stream.end(final, isRecord(prompt.stream_options) && prompt.stream_options.include_usage === true);
  const choices = [wholeChoice(final)];
  sendJson(response, 200, { id, object: 'chat.completion', created, model: final.model, choices, usage, timings });
}
