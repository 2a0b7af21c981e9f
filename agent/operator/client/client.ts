/** The client with which an application asks a device or a group, and streams the answer. */

import { randomUUID } from 'node:crypto';
import { PassThrough } from 'node:stream';
import { HexlingError } from '../../errors.js';
import { integerField, section, validate } from '../../protocol/fields.js';
import { type DoneMessage, responseSchema } from '../../protocol/messages.js';
import { readMessage } from '../../protocol/payload.js';
import { type PromptMessage, promptSchema } from '../../protocol/prompt.js';
import { EVERY_DEVICE, type Target, targetName } from '../../protocol/topics.js';
import { type ClientLink, type ConnectOptions, connectLink } from './connect.js';
import { Exchange, type Listeners } from './exchange.js';
import type { Unanswered } from './model-route.js';

/** Text is one user message. */
export type Prompt = string | Omit<PromptMessage, 'reply_to' | 'acknowledge'>;

export interface AskOptions extends Listeners {
  readonly device?: string;
  /** The default is `all`. */
  readonly group?: string;
  /** Aborting cancels on the device, and the answer ends with `finish_reason: "cancelled"`. */
  readonly signal?: AbortSignal;
  /** Gives up if no device has taken the prompt by then. The default is 60,000. */
  readonly waitMs?: number;
  /** Sends again after this much silence. The default is 3,000. */
  readonly resendMs?: number;
}

export interface AnswerStream extends AsyncIterable<string> {
  readonly done: Promise<DoneMessage>;
}

const askSchema = section({
  device: targetName.optional(),
  group: targetName.optional(),
  waitMs: integerField(1, 86_400_000).default(60_000),
  resendMs: integerField(1, 3_600_000).default(3000),
}).refine(({ device, group }) => !(device && group), 'name both a device and a group; give one');

export const cancelledElsewhere = (): HexlingError =>
  new HexlingError('interrupted', 'The answer is cut short, because the prompt was cancelled. Ask under a new id.');

export class HexlingClient {
  private readonly exchanges = new Map<string, Exchange>();
  private readonly unanswered: Unanswered = new Map();

  private constructor(private readonly connection: ClientLink) {}

  /** Rejects if the broker cannot be reached now. Later it reconnects by itself. */
  static async connect(options?: ConnectOptions): Promise<HexlingClient> {
    const client = new HexlingClient(await connectLink(options));
    const { link, replyTopic } = client.connection;
    // Answers that were published while we were away are gone, and the devices have kept them.
    link.on('online', () => {
      for (const exchange of client.exchanges.values()) exchange.send();
    });
    await link.subscribe(replyTopic, ({ payload }) => client.receive(payload)).made;
    return client;
  }

  /** Resolves with the `done` message, or rejects with a `HexlingError` that has the device's code. */
  async ask(
    prompt: Prompt,
    { onText, onReasoning, onRestart, signal, ...options }: AskOptions = {},
  ): Promise<DoneMessage> {
    const { device, group = EVERY_DEVICE, ...times } = validate(askSchema, options, 'The options', 'usage');
    const body = validate(
      promptSchema,
      typeof prompt === 'string' ? { prompt } : prompt,
      'The prompt',
      'invalid_request',
    );
    const { id = randomUUID() } = body;
    const { link, replyTopic } = this.connection;
    signal?.throwIfAborted();
    if (link.signal.aborted) throw new HexlingError('usage', 'The client is closed. Connect a new one.');
    if (this.exchanges.has(id))
      throw new HexlingError('id_conflict', `The id ${id} is in use. Give this prompt another.`);

    // First, where a device finds it even in a prompt that is too large to be read.
    const address = { id, reply_to: replyTopic };
    const payload = JSON.stringify({ ...address, ...body, ...address, acknowledge: true });
    const target: Target = device ? { device } : { group };
    const route = { target, model: body.model, unanswered: this.unanswered };
    const exchange = new Exchange(this.connection, { id, payload, ...route, onText, onReasoning, onRestart, ...times });
    const cancel = (): void => exchange.cancel();
    this.exchanges.set(id, exchange);
    signal?.addEventListener('abort', cancel);
    try {
      return await exchange.result;
    } finally {
      this.exchanges.delete(id);
      signal?.removeEventListener('abort', cancel);
    }
  }

  /** As `ask`, for `for await`. Leaving the loop early cancels the prompt. */
  stream(prompt: Prompt, options: Omit<AskOptions, 'onText' | 'onRestart'> = {}): AnswerStream {
    const pieces = new PassThrough({ objectMode: true });
    const left = new AbortController();
    const signal = options.signal ? AbortSignal.any([options.signal, left.signal]) : left.signal;
    const onText = (text: string): unknown => pieces.destroyed || pieces.write(text);
    const done = this.ask(prompt, { ...options, signal, onText, onRestart: undefined });
    const end = (): void => void pieces.end();
    done.then(end, end);
    return {
      done,
      async *[Symbol.asyncIterator]() {
        try {
          yield* pieces;
          if ((await done).finish_reason === 'cancelled' && !signal.aborted) throw cancelledElsewhere();
        } finally {
          left.abort();
        }
      },
    };
  }

  /** Unfinished prompts are cancelled, and reject. */
  async close(): Promise<void> {
    for (const exchange of this.exchanges.values()) {
      exchange.cancel();
      exchange.fail(new HexlingError('unavailable', 'The client was closed before the answer came.'));
    }
    await this.connection.link.close();
  }

  private receive(payload: Buffer): void {
    const message = readMessage(responseSchema, payload);
    const exchange = message && this.exchanges.get(message.id);
    try {
      if (message) exchange?.receive(message);
    } catch (error) {
      // The application's listener threw, or the answer changed.
      exchange?.cancel();
      exchange?.fail(error);
    }
  }
}
