/** The operator's side of a transfer over MQTT: answers devices' requests in turn, in bounded memory. */
import { type FileHandle, open } from 'node:fs/promises';
import { messageOf } from '../../errors.js';
import { CHUNK_BYTES, encodeChunk, type FetchMessage, fetchSchema, HEADER_BYTES } from '../../protocol/chunks.js';
import { readMessage } from '../../protocol/payload.js';
import type { ClientLink } from '../client/connect.js';

// Together they hold half of what the outbox takes.
const DEVICES_AT_ONCE = 16;
const CHUNKS_AT_ONCE = 4;

export interface SentFile {
  readonly path: string;
  /** Its bytes follow those of `path`. */
  readonly mmprojPath?: string;
  readonly sha256: string;
  readonly size: number;
}

export interface SenderListeners {
  readonly onError: (error: unknown) => void;
  readonly onRequest?: (device: string, file: SentFile) => void;
}

/** Reads files as if they were one. */
async function readJoined(handles: readonly FileHandle[], into: Buffer, position: number): Promise<void> {
  let done = 0;
  let start = 0;
  for (const handle of handles) {
    if (done < into.length)
      done += (await handle.read(into, done, into.length - done, position + done - start)).bytesRead;
    start += (await handle.stat()).size;
  }
}

async function openAll({ path, mmprojPath }: SentFile): Promise<FileHandle[]> {
  return Promise.all([path, mmprojPath ?? []].flat().map((each) => open(each)));
}

/** Resolves, once it listens, with the function that ends it. */
export async function sendChunks(
  { link, root }: ClientLink,
  files: readonly SentFile[],
  { onError, onRequest }: SenderListeners,
): Promise<() => Promise<void>> {
  const opened = new Map(
    await Promise.all(files.map(async (file) => [file.sha256, { ...file, handles: await openAll(file) }] as const)),
  );
  /** By chunk topic and hash. A device that asks again keeps its place. */
  const waiting = new Map<string, FetchMessage>();
  const workers = new Set<Promise<void>>();

  async function sendRange(key: string, { sha256, offset, length }: FetchMessage): Promise<void> {
    const file = opened.get(sha256);
    if (!file) return;
    const topic = key.slice(0, key.lastIndexOf(' '));
    const step = Math.max(1, Math.min(CHUNK_BYTES, link.payloadLimit({ topic }) - HEADER_BYTES));
    const end = Math.min(file.size, offset + length);
    for (let at = offset; at < end && !waiting.has(key); at += step * CHUNKS_AT_ONCE) {
      const bytes = Buffer.alloc(Math.min(step * CHUNKS_AT_ONCE, end - at));
      await readJoined(file.handles, bytes, at).catch((error: unknown) => {
        throw new Error(`Cannot read ${file.path}: ${messageOf(error)}`);
      });
      const sends = Array.from({ length: Math.ceil(bytes.length / step) }, (_, index) => {
        const payload = encodeChunk(sha256, at + index * step, bytes.subarray(index * step, (index + 1) * step));
        return link.publish({ topic, payload, expirySeconds: 120 });
      });
      if ((await Promise.all(sends)).some((outcome) => outcome !== 'sent')) return;
    }
  }

  async function work(): Promise<void> {
    for (const [key, request] of waiting) {
      waiting.delete(key);
      await sendRange(key, request).catch(onError);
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
    const file = request && opened.get(request.sha256);
    if (!file) return;
    onRequest?.(topic.split('/').at(-2) as string, file);
    waiting.set(`${topic.replace(/fetch$/, 'chunk')} ${file.sha256}`, request);
    hire();
  });
  await subscription.made;
  return async () => {
    void subscription.end();
    waiting.clear();
    for (const handle of [...opened.values()].flatMap(({ handles }) => handles)) await handle.close();
  };
}
