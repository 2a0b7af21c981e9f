/**
 * A file over MQTT. A device asks for a range on `DEVICE/fetch` and gets it in chunks on `DEVICE/chunk`. Neither is
 * signed: the manifest's hash covers the bytes.
 */
import { z } from 'zod';
import { sha256Field } from './manifest.js';

/** A chunk starts with the first 8 bytes of the file's hash, then its offset as 8 bytes, big-endian. */
export const HEADER_BYTES = 16;
export const CHUNK_BYTES = 32_768;
/** 16 chunks: within every known broker's queue for one client. */
export const MOST_RANGE_BYTES = 16 * CHUNK_BYTES;
const TAG_BYTES = 8;

export const fetchSchema = z.object({
  sha256: sha256Field,
  offset: z.int().nonnegative(),
  length: z.int().positive().max(MOST_RANGE_BYTES),
});

export type FetchMessage = z.output<typeof fetchSchema>;

export function encodeChunk(sha256: string, offset: number, bytes: Uint8Array): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write(sha256, 0, TAG_BYTES, 'hex');
  header.writeBigUInt64BE(BigInt(offset), TAG_BYTES);
  return Buffer.concat([header, bytes]);
}

/** Undefined unless it is a chunk of this file. */
export function decodeChunk(sha256: string, payload: Buffer): { offset: number; bytes: Buffer } | undefined {
  if (payload.length <= HEADER_BYTES || !sha256.startsWith(payload.toString('hex', 0, TAG_BYTES))) return undefined;
  return { offset: Number(payload.readBigUInt64BE(TAG_BYTES)), bytes: payload.subarray(HEADER_BYTES) };
}
