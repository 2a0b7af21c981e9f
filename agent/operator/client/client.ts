/** The client with which an application asks a device or a group, and streams the answer. */

import { randomUUID } from 'node:crypto';
import { PassThrough } from 'node:stream';
import { HexlingError } from '../../errors.js';
import type { Task } from '../../model/task.js';
import { integerField, quoted, section, validate } from '../../protocol/fields.js';
import {
  type AnyDone,
  type DoneMessage,
  type EmbeddingsMessage,
  responseSchema,
  type TranscriptMessage,
} from '../../protocol/messages.js';
import { isAnyModel } from '../../protocol/model-name.js';
import { PORTABLE_PAYLOAD_BYTES } from '../../protocol/mqtt/sender.js';
import { readMessage } from '../../protocol/payload.js';
import { audioPartsOf, imagePartsOf, type PromptMessage, promptSchema } from '../../protocol/prompt.js';
import { type EmbedMessage, embedSchema, type TranscribeMessage, transcribeSchema } from '../../protocol/tasks.js';
import { EVERY_DEVICE, MOST_TOPIC_BYTES, type Target, targetName } from '../../protocol/topics.js';
import { decodeVector } from '../../protocol/vectors.js';
import { stringifyExactly } from '../../util/exact-numbers.js';
import { type ClientLink, type ConnectOptions, connectLink } from './connect.js';
import { Exchange } from './exchange.js';
import type { Unanswered } from './model-route.js';
import type { Listeners } from './reader.js';
import { Upload } from './upload.js';

/** Text is one user message. */
export type Prompt = string | Omit<PromptMessage, 'reply_to' | 'acknowledge'>;

type SetByClient = 'reply_to' | 'acknowledge' | 'stream';

export type Texts = string | string[] | Omit<EmbedMessage, SetByClient | 'encoding_format'>;

/** The bytes of an audio file. */
export type Recording = Uint8Array | (Omit<TranscribeMessage, SetByClient | 'audio'> & { audio: Uint8Array });

export type Embeddings = { embeddings: number[][] } & EmbeddingsMessage;

export interface RequestOptions extends Pick<Listeners, 'onUpload'> {
  readonly device?: string;
  /** The default is `all`. */
  readonly group?: string;
  /** Aborting cancels on the device, and the answer ends with `finish_reason: "cancelled"`. */
  readonly signal?: AbortSignal;
  /** Gives up if no device has taken the request by then. The default is 60,000. */
  readonly waitMs?: number;
  /** Sends again after this much silence. The default is 3,000. */
  readonly resendMs?: number;
}

export type AskOptions = RequestOptions & Pick<Listeners, 'onText' | 'onReasoning' | 'onRestart'>;
export type EmbedOptions = RequestOptions & Pick<Listeners, 'onProgress'>;
export type TranscribeOptions = RequestOptions & Pick<Listeners, 'onSegment' | 'onProgress' | 'onRestart'>;

interface Request {
  readonly task: Task;
  /** What an announcement carries too. */
  readonly fields: { readonly id?: string; readonly model?: string; readonly user?: string };
  /** The rest, as fields, for a request that may fit a packet. */
  readonly inline?: object;
  /** The rest, as a payload, for one that may be uploaded. */
  readonly bulk?: () => Uint8Array;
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

const jsonBytes = (value: object): Buffer => Buffer.from(stringifyExactly(value));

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
  async ask(prompt: Prompt, options: AskOptions = {}): Promise<DoneMessage> {
    const body = validate(
      promptSchema,
      typeof prompt === 'string' ? { prompt } : prompt,
      'The prompt',
      'invalid_request',
    );
    const { id, model, user, ...inline } = body;
    // A device that knows no uploads takes a long text in one packet.
    const bulk = audioPartsOf(body).length + imagePartsOf(body).length > 0 ? () => jsonBytes(inline) : undefined;
    return this.request({ task: 'chat', fields: { id, model, user }, inline, bulk }, options);
  }

  /** A vector for each text, in their order. A `model` must be one that a device has: another's vectors would spoil an index. */
  async embed(texts: Texts, options: EmbedOptions = {}): Promise<Embeddings> {
    const given = typeof texts === 'string' || Array.isArray(texts) ? { input: texts } : texts;
    const { input, ...rest } = validate(embedSchema, given, 'The request', 'invalid_request');
    const fields = { ...rest, encoding_format: 'base64', stream: options.onProgress !== undefined };
    const request = { task: 'embed', fields, inline: { input }, bulk: () => jsonBytes({ input }) } as const;
    const done = await this.request<EmbeddingsMessage>(request, options);
    if (!isAnyModel(rest.model) && done.model !== rest.model && done.embeddings.length > 0) {
      const cause = `No device answered with the model ${quoted(rest.model ?? '')}; ${done.device} has ${quoted(done.model)}`;
      throw new HexlingError('model_not_found', `${cause}. Name that one, or ask again later.`);
    }
    return { ...done, embeddings: done.embeddings.map(decodeVector) };
  }

  async transcribe(recording: Recording, options: TranscribeOptions = {}): Promise<TranscriptMessage> {
    const { audio, ...given } = recording instanceof Uint8Array ? { audio: recording } : recording;
    if (!(audio instanceof Uint8Array)) {
      throw new HexlingError('invalid_request', 'The audio must be the bytes of a file, as from readFile.');
    }
    const { audio: _, ...rest } = validate(transcribeSchema, { ...given, audio: '' }, 'The request', 'invalid_request');
    const fields = { ...rest, stream: Boolean(options.onSegment ?? options.onProgress) };
    const inline = audio.length < PORTABLE_PAYLOAD_BYTES ? { audio: Buffer.from(audio).toString('base64') } : undefined;
    return this.request({ task: 'transcribe', fields, inline, bulk: () => audio }, options);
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

  private async request<Done extends AnyDone>(request: Request, options: RequestOptions & Listeners): Promise<Done> {
    const { onText, onReasoning, onSegment, onProgress, onUpload, onRestart, signal, ...others } = options;
    const { device, group = EVERY_DEVICE, ...times } = validate(askSchema, others, 'The options', 'usage');
    const { task, fields } = request;
    const { id = randomUUID(), model } = fields;
    signal?.throwIfAborted();
    if (this.connection.link.signal.aborted)
      throw new HexlingError('usage', 'The client is closed. Connect a new one.');
    if (this.exchanges.has(id))
      throw new HexlingError('id_conflict', `The id ${id} is in use. Give this prompt another.`);

    const target: Target = device ? { device } : { group };
    // A missing embedding model has no stand-in, so its topic is tried anew each time.
    const exchange = new Exchange(this.connection, {
      ...{ id, task, ...this.payloadOf(id, request) },
      ...{ target, model, unanswered: task === 'embed' ? new Map() : this.unanswered, ...times },
      ...{ onText, onReasoning, onSegment, onProgress, onUpload, onRestart },
    });
    const cancel = (): void => exchange.cancel();
    this.exchanges.set(id, exchange);
    signal?.addEventListener('abort', cancel);
    try {
      return (await exchange.result) as Done;
    } finally {
      this.exchanges.delete(id);
      signal?.removeEventListener('abort', cancel);
    }
  }

  private payloadOf(id: string, { fields, inline, bulk }: Request): { payload: string; upload?: Upload } {
    const { link, replyTopic } = this.connection;
    // First, where a device finds it even in a request that is too large to be read.
    const address = { id, reply_to: replyTopic };
    const messageWith = (rest?: object): string =>
      stringifyExactly({ ...address, ...fields, ...rest, ...address, acknowledge: true });
    const whole = messageWith(inline);
    const room = link.payloadLimit({ topic: '' }) - MOST_TOPIC_BYTES;
    if (!bulk || (inline && Buffer.byteLength(whole) <= room)) return { payload: whole };
    const upload = new Upload(this.connection, bulk());
    return { payload: messageWith({ upload: { sha256: upload.sha256, size: upload.payload.length } }), upload };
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
