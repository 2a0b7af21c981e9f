/** Sends an announced payload to one device at a time, as far ahead of what that device has confirmed as it allows. */
import { createHash } from 'node:crypto';
import { encodeChunk, HEADER_BYTES, MOST_RANGE_BYTES } from '../../protocol/chunks.js';
import type { FetchResponse } from '../../protocol/messages.js';
import type { Outcome } from '../../protocol/mqtt/outbox.js';
import { targetTopic } from '../../protocol/topics.js';
import { UPLOAD_TOPIC } from '../../protocol/upload.js';
import type { ClientLink } from './connect.js';

/** A broker need not keep chunks for a device that has gone. */
const EXPIRY_SECONDS = 60;

export class Upload {
  readonly sha256: string;
  private device?: string;
  private confirmed = 0;
  private sent = 0;
  private mayBeLost = false;

  constructor(
    private readonly client: ClientLink,
    readonly payload: Uint8Array,
  ) {
    this.sha256 = createHash('sha256').update(payload).digest('hex');
  }

  /** If the next `fetch` shows no progress either, what was in flight is sent again. On a slow link it does show some. */
  noteSilence(): void {
    this.mayBeLost = true;
  }

  serve({ device, offset, length }: FetchResponse): Promise<Outcome[]> {
    const { link, root } = this.client;
    const isBehind = offset < this.confirmed || (offset === this.confirmed && this.mayBeLost);
    this.sent = isBehind || device !== this.device ? offset : Math.max(this.sent, offset);
    [this.device, this.confirmed, this.mayBeLost] = [device, offset, false];
    const topic = `${targetTopic(root, { device })}/${UPLOAD_TOPIC}`;
    const chunkBytes = Math.max(1, link.payloadLimit({ topic }) - HEADER_BYTES);
    const end = Math.min(this.payload.length, offset + Math.min(length, MOST_RANGE_BYTES));
    const outcomes: Promise<Outcome>[] = [];
    while (this.sent < end) {
      const bytes = this.payload.subarray(this.sent, this.sent + chunkBytes);
      // The next fetch makes room for a whole one.
      if (this.sent + bytes.length > end) break;
      const payload = encodeChunk(this.sha256, this.sent, bytes);
      outcomes.push(link.publish({ topic, payload, expirySeconds: EXPIRY_SECONDS }));
      this.sent += bytes.length;
    }
    return Promise.all(outcomes);
  }
}
