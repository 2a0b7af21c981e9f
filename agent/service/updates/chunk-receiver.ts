/** The device's side of a transfer over MQTT. It asks for one range at a time, and so sets the pace itself. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { PartialFile } from '../../model/hub/partial-file.js';
import { CHUNK_BYTES, decodeChunk, type FetchMessage, MOST_RANGE_BYTES } from '../../protocol/chunks.js';
import type { Link } from '../../protocol/mqtt/link.js';
import { atMost } from '../../util/at-most.js';

export interface ReceiveOptions {
  readonly link: Link;
  /** `hexling/devices/<device>` */
  readonly topic: string;
  readonly sha256: string;
  readonly size: number;
  /** 0: no limit. */
  readonly bytesPerSecond: number;
  readonly signal: AbortSignal;
  readonly onBytes: (bytes: number) => void;
  /** Nobody seems to send the file. It goes on asking, since a sender may start at any time. */
  readonly onSilence: () => void;
  /** The first wait for a chunk. It doubles with the first silences in a row. */
  readonly silenceMs?: number;
}

const MOST_DOUBLINGS = 3;
// Prompts share the link and queue behind a range, so its length follows the link's speed.
const RANGE_MS = 2000;

export async function receiveChunks(part: PartialFile, options: ReceiveOptions): Promise<void> {
  const { link, topic, sha256, size, bytesPerSecond, signal, silenceMs = 5000 } = options;
  // Some brokers keep no order.
  const arrived = new Map<number, Buffer>();
  let end = 0;
  let wake = (): void => {};
  const interrupt = (): void => wake();

  /** False if the range stopped coming. */
  async function receiveRange(length: number, patienceMs: number): Promise<boolean> {
    const { connections } = link;
    arrived.clear();
    end = part.size + length;
    const request: FetchMessage = { sha256, offset: part.size, length };
    void link.publish({ topic: `${topic}/fetch`, payload: JSON.stringify(request) });
    for (let heardAt = performance.now(); part.size < end; ) {
      signal.throwIfAborted();
      const bytes = arrived.get(part.size);
      if (bytes) {
        await part.append(bytes.subarray(0, end - part.size));
        options.onBytes(part.size);
        heardAt = performance.now();
        continue;
      }
      const leftMs = heardAt + patienceMs - performance.now();
      if (leftMs <= 0 || link.connections !== connections) return false;
      await atMost(leftMs, new Promise<void>((resolve) => (wake = resolve)));
    }
    return true;
  }

  const subscription = link.subscribe(`${topic}/chunk`, ({ payload }) => {
    const chunk = decodeChunk(sha256, payload);
    if (!chunk || chunk.offset < part.size || chunk.offset >= end) return;
    arrived.set(chunk.offset, chunk.bytes);
    wake();
  });
  link.on('online', interrupt);
  signal.addEventListener('abort', interrupt);
  try {
    await subscription.made;
    const longest = Math.ceil(Math.min(MOST_RANGE_BYTES, Math.max(1024, bytesPerSecond || MOST_RANGE_BYTES)));
    let length = Math.min(CHUNK_BYTES, longest);
    for (let silences = 0; part.size < size; ) {
      // Time without a broker is not the sender's failure.
      while (!link.online && !signal.aborted) await new Promise<void>((resolve) => (wake = resolve));
      const [from, began, connections] = [part.size, performance.now(), link.connections];
      const whole = await receiveRange(
        Math.min(length, size - from),
        silenceMs * 2 ** Math.min(silences, MOST_DOUBLINGS),
      );
      const tookMs = performance.now() - began;
      if (part.size > from) silences = 0;
      else if (link.online && link.connections === connections && ++silences > 1) options.onSilence();
      length = Math.min(longest, whole && tookMs < RANGE_MS ? 2 * length : Math.max(4096, length >> 1));
      const aheadMs = bytesPerSecond ? (1000 * (part.size - from)) / bytesPerSecond - tookMs : 0;
      if (aheadMs > 0) await sleep(aheadMs, undefined, { signal });
    }
  } finally {
    link.off('online', interrupt);
    signal.removeEventListener('abort', interrupt);
    void subscription.end();
  }
}
