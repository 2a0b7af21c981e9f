/** The operator's side of a transfer over MQTT: answers devices' requests in turn, in bounded memory. */
import { open } from 'node:fs/promises';
import { CHUNK_BYTES, encodeChunk, type FetchMessage, fetchSchema, HEADER_BYTES } from '../../protocol/chunks.js';
import { readMessage } from '../../protocol/payload.js';
import type { ClientLink } from '../client/connect.js';

// Together they hold half of what the outbox takes.
const DEVICES_AT_ONCE = 16;
const CHUNKS_AT_ONCE = 4;

export interface SentFile {
  readonly path: string;
  readonly sha256: string;
  readonly size: number;
}

/** Resolves, once it listens, with the function that ends it. */
export async function sendChunks(
  { link, root }: ClientLink,
  { path, sha256, size }: SentFile,
  onError: (error: unknown) => void,
): Promise<() => Promise<void>> {
  const file = await open(path);
  /** By chunk topic. A device that asks again keeps its place. */
  const waiting = new Map<string, FetchMessage>();
  const workers = new Set<Promise<void>>();

  async function sendRange(topic: string, { offset, length }: FetchMessage): Promise<void> {
    const step = Math.max(1, Math.min(CHUNK_BYTES, link.payloadLimit({ topic }) - HEADER_BYTES));
    const end = Math.min(size, offset + length);
    for (let at = offset; at < end && !waiting.has(topic); at += step * CHUNKS_AT_ONCE) {
      const bytes = Buffer.alloc(Math.min(step * CHUNKS_AT_ONCE, end - at));
      await file.read(bytes, 0, bytes.length, at);
      const sends = Array.from({ length: Math.ceil(bytes.length / step) }, (_, index) => {
        const payload = encodeChunk(sha256, at + index * step, bytes.subarray(index * step, (index + 1) * step));
        return link.publish({ topic, payload, expirySeconds: 120 });
      });
      if ((await Promise.all(sends)).some((outcome) => outcome !== 'sent')) return;
    }
  }

  async function work(): Promise<void> {
    for (const [topic, request] of waiting) {
      waiting.delete(topic);
      await sendRange(topic, request).catch(onError);
    }
  }

  function hire(): void {
    if (waiting.size === 0 || workers.size >= DEVICES_AT_ONCE) return;
    const worker = work().finally(() => {
      workers.delete(worker);
      hire();
    });
    workers.add(worker);
  }

  const subscription = link.subscribe(`${root}/devices/+/fetch`, ({ topic, payload }) => {
    const request = readMessage(fetchSchema, payload);
    if (request?.sha256 !== sha256) return;
    waiting.set(topic.replace(/fetch$/, 'chunk'), request);
    hire();
  });
  await subscription.made;
  return async () => {
    void subscription.end();
    waiting.clear();
    await file.close();
  };
}
