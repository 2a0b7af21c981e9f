/** Reads requests' bodies, each within its limit and the large ones within one limit together. */
import type { IncomingMessage, ServerResponse } from 'node:http';
import { HexlingError } from '../../errors.js';
import type { Task } from '../../model/task.js';
import { checkPlainText } from '../../protocol/payload.js';
import type { Config } from '../config/schema.js';
import {
  type Asked,
  checkPayloadSize,
  jsonOf,
  type Limits,
  mostPayloadBytes,
  readQuestion,
  textOf,
} from '../tasks/question.js';
import { HttpRefusal } from './errors.js';

/** Of the largest size, at once. A body stays in memory until it is answered. */
const MOST_LARGE_BODIES = 3;

export interface Call {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
}

function requireType({ headers }: IncomingMessage, type: string): void {
  if (headers['content-type']?.split(';')[0].trim().toLowerCase() === type) return;
  throw new HttpRefusal(415, 'invalid_request', `The body must be ${type}. Send it with that Content-Type.`);
}

export class Bodies {
  private heldBytes = 0;

  constructor(private readonly config: Config) {}

  get limits(): Limits {
    const { prompts, http } = this.config;
    const media = { mediaBytes: http.max_media_bytes, mediaKey: 'http.max_media_bytes' };
    return { textBytes: prompts.max_bytes, ...media, subject: 'The request' };
  }

  /** `slack` multiplies the limit on text, for a body that is longer than the prompt that it stands for. */
  async json(task: Task, call: Call, slack = 1): Promise<{ value: unknown; bytes: number }> {
    const limits = { ...this.limits, textBytes: slack * this.limits.textBytes };
    requireType(call.request, 'application/json');
    const body = await this.read(task, call);
    const text = textOf(task, body, limits);
    checkPlainText(text.trim(), limits.subject);
    return { value: jsonOf(task, text, limits), bytes: body.length };
  }

  async question(task: Task, call: Call): Promise<Asked> {
    const { value, bytes } = await this.json(task, call);
    return readQuestion(task, value, bytes, this.limits);
  }

  async form(task: Task, call: Call): Promise<FormData> {
    requireType(call.request, 'multipart/form-data');
    const headers = { 'content-type': call.request.headers['content-type'] ?? '' };
    return new Response(await this.read(task, call), { headers }).formData().catch(() => {
      throw new HexlingError('invalid_request', 'The body is not a whole multipart form. Check its boundary.');
    });
  }

  private async read(task: Task, { request, response }: Call): Promise<Buffer<ArrayBuffer>> {
    const { limits } = this;
    checkPayloadSize(task, Number(request.headers['content-length'] ?? 0), limits);
    const chunks: Buffer[] = [];
    let [bytes, held] = [0, 0];
    response.once('close', () => {
      this.heldBytes -= held;
    });
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      bytes += chunk.length;
      checkPayloadSize(task, bytes, limits);
      if (bytes > limits.textBytes && !response.closed) {
        if (this.heldBytes + chunk.length > MOST_LARGE_BODIES * mostPayloadBytes(limits)) {
          throw new HexlingError('queue_full', 'The device holds other large requests. Send this one again later.');
        }
        this.heldBytes += chunk.length;
        held += chunk.length;
      }
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }
}
