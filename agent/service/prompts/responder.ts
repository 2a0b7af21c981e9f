/** Builds and publishes a device's response messages, each within the packet limit. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { DoneMessage, ErrorMessage, FinalMessage, ResponseMessage } from '../../protocol/messages.js';
import type { Link } from '../../protocol/mqtt/link.js';
import type { Outcome, Outgoing } from '../../protocol/mqtt/outbox.js';
import { inParts } from '../../protocol/parts.js';
import { splitText } from '../../protocol/payload.js';
import { problemOf } from '../../protocol/problem.js';
import { backoffMs } from '../../util/backoff.js';
import type { Answer } from '../models/generate.js';
import { toolCallMessageOf } from './reply-options.js';
import type { Route } from './request.js';

const MOST_DELIVERY_ROUNDS = 20;
// For a piece's other fields, beside its id and device.
const PIECE_FIELDS_BYTES = 110;

const tenths = (value: number): number => (Number.isFinite(value) ? Math.round(value * 10) / 10 : 0);

function envelopeOf({ topic, correlation }: Route): Omit<Outgoing, 'payload'> {
  return { topic, correlationData: correlation ? Buffer.from(correlation, 'base64') : undefined };
}

export class Responder {
  constructor(
    private readonly link: Link,
    readonly device: string,
  ) {}

  done(id: string, answer: Answer): DoneMessage {
    const { text, reasoning, toolCalls, finishReason, model, promptTokens, tokens, speculation, timings } = answer;
    return {
      id,
      type: 'done',
      text,
      ...(reasoning && { reasoning_content: reasoning }),
      ...(toolCalls && { tool_calls: toolCalls.map(toolCallMessageOf) }),
      finish_reason: finishReason,
      device: this.device,
      model,
      ...(answer.sha256 && { model_sha256: answer.sha256 }),
      usage: {
        prompt_tokens: promptTokens.length,
        completion_tokens: tokens.length,
        total_tokens: promptTokens.length + tokens.length,
        ...(answer.cachedTokens && { prompt_tokens_details: { cached_tokens: answer.cachedTokens } }),
        ...(speculation?.drafted && {
          completion_tokens_details: {
            accepted_prediction_tokens: speculation.accepted,
            rejected_prediction_tokens: speculation.drafted - speculation.accepted,
          },
        }),
      },
      timings: {
        queue_ms: tenths(timings.queueMs),
        first_token_ms: tenths(timings.firstTokenMs),
        prefill_tps: tenths(timings.prefillTps),
        decode_tps: tenths(timings.decodeTps),
        total_ms: tenths(timings.totalMs),
      },
    };
  }

  error(id: string, error: unknown, retryable = false): ErrorMessage {
    return { id, type: 'error', ...problemOf(error), retryable, device: this.device };
  }

  /** Once: the outbox may drop it. */
  send(route: Route, message: ResponseMessage): Promise<Outcome> {
    return this.link.publish({ ...envelopeOf(route), payload: JSON.stringify(message) });
  }

  /** `text` in pieces that each fit one message. */
  pieces(route: Route, id: string, text: string): string[] {
    const others = PIECE_FIELDS_BYTES + Buffer.byteLength(id + this.device);
    return splitText(text, Math.max(16, this.link.payloadLimit(envelopeOf(route)) - others));
  }

  /** Waits for the broker and tries again, until it has the message or has refused it. `dropped` if the link closes. */
  async deliver(route: Route, final: FinalMessage): Promise<Outcome> {
    const { link } = this;
    for (let round = 0; round < MOST_DELIVERY_ROUNDS; round++) {
      if (round > 0) await sleep(backoffMs(round, 250, 60_000), undefined, { signal: link.signal }).catch(() => {});
      await link.whenOnline();
      if (link.signal.aborted) return 'dropped';
      const outcomes = await Promise.all(this.fit(route, final).map((message) => this.send(route, message)));
      if (!outcomes.includes('dropped')) return outcomes.includes('refused') ? 'refused' : 'sent';
    }
    return 'refused';
  }

  private fit(route: Route, final: FinalMessage): ResponseMessage[] {
    const fits = Buffer.byteLength(JSON.stringify(final)) <= this.link.payloadLimit(envelopeOf(route));
    if (fits || final.type === 'error') return [final];
    return inParts(final, (text) => this.pieces(route, final.id, text));
  }
}
