/**
 * Reuses the memory of logits. A row can be a megabyte, and a fresh one for every token costs page faults and full
 * garbage collections: about a twentieth of a small model's decode time.
 */

/** Anything smaller is cheap to allocate, and would only keep the spare from the logits. */
const REUSED_BYTES = 2 ** 17;

const lent = new WeakSet<ArrayBufferLike>();
let spare: ArrayBuffer | undefined;

/** At least `bytes`, with arbitrary contents. Batches differ in their number of rows, so a larger one serves too. */
export function takeBuffer(bytes: number): ArrayBuffer {
  if (bytes < REUSED_BYTES) return new ArrayBuffer(bytes);
  const buffer = spare && spare.byteLength >= bytes ? spare : new ArrayBuffer(bytes);
  spare = undefined;
  lent.add(buffer);
  return buffer;
}

export function takeOutput(length: number): Float32Array {
  return new Float32Array(takeBuffer(4 * length), 0, length);
}

/** Optional, and only for the owner of a run's output who keeps no view of it. */
export function recycleOutput({ buffer }: Float32Array): void {
  if (lent.delete(buffer)) spare = buffer as ArrayBuffer;
}
