/** Builds and publishes a device's response messages, each within the packet limit. */

import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import type { ErrorMessage, FinalMessage, ResponseMessage } from '../../protocol/messages.js';
import type { Link } from '../../protocol/mqtt/link.js';
import type { Outcome, Outgoing } from '../../protocol/mqtt/outbox.js';
import { inParts } from '../../protocol/parts.js';
import { splitText } from '../../protocol/payload.js';
import { problemOf } from '../../protocol/problem.js';
import { backoffMs } from '../../util/backoff.js';
import type { Route } from './address.js';

const MOST_DELIVERY_ROUNDS = 20;
/** All of a long answer at once would overflow the outbox. */
const PARTS_AT_ONCE = 4;
// For a piece's other fields, beside its id and device.
const PIECE_FIELDS_BYTES = 110;

function envelopeOf({ topic, correlation }: Route): Omit<Outgoing, 'payload'> {
  return { topic, correlationData: correlation ? Buffer.from(correlation, 'base64') : undefined };
}

export class Responder {
  constructor(
    private readonly link: Link,
    readonly device: string,
  ) {}

  error(id: string, error: unknown, retryable = false): ErrorMessage {
    const counts = error instanceof HexlingError ? error.counts : undefined;
    return { id, type: 'error', ...problemOf(error), ...counts, retryable, device: this.device };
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
      const outcome = await this.sendAll(route, this.fit(route, final));
      if (outcome !== 'dropped') return outcome;
    }
    return 'refused';
  }

  private async sendAll(route: Route, messages: ResponseMessage[]): Promise<Outcome> {
    while (messages.length > 0) {
      const outcomes = await Promise.all(messages.splice(0, PARTS_AT_ONCE).map((each) => this.send(route, each)));
      if (outcomes.some((outcome) => outcome !== 'sent')) return outcomes.includes('dropped') ? 'dropped' : 'refused';
    }
    return 'sent';
  }

  private fit(route: Route, final: FinalMessage): ResponseMessage[] {
    const fits = Buffer.byteLength(JSON.stringify(final)) <= this.link.payloadLimit(envelopeOf(route));
    if (fits || final.type === 'error') return [final];
    return inParts(final, (text) => this.pieces(route, final.id, text));
  }
}
