/** Reads a graph's weights from the model's file, to hash them and to write them beside the graph. */
import { createHash } from 'node:crypto';
import { closeSync, openSync, writeSync } from 'node:fs';
import { openFilesOf, readRows } from '../../../../agent/backend/cpu/weight-file.js';
import { HexlingError } from '../../../../agent/errors.js';
import type { Weight } from '../../../../agent/model/ops.js';
import { storedBytes } from '../../../../agent/model/weight-types.js';
import { bytesOf, type StoredWeight } from './onnx.js';

const SLAB_BYTES = 1 << 20;

/** The weight's blocks, a slab at a time, each valid until the next. */
export function* slabsOf(weight: Weight): Generator<Uint8Array> {
  const rowBytes = storedBytes(weight.type, weight.columns);
  const rows = Math.min(weight.rows, Math.ceil(SLAB_BYTES / rowBytes));
  const buffer = new Uint8Array(rows * rowBytes);
  openFilesOf(weight);
  for (let first = 0; first < weight.rows; first += rows) {
    const slab = buffer.subarray(0, Math.min(rows, weight.rows - first) * rowBytes);
    readRows(weight, first, slab);
    yield slab;
  }
}

const digests = new WeakMap<Weight, string>();

/** Of every byte, so that neither a file's name nor its date is trusted. */
export function digestOf(weight: Weight): string {
  if (!digests.has(weight)) {
    const hash = createHash('sha256');
    for (const slab of slabsOf(weight)) hash.update(slab);
    digests.set(weight, hash.digest('hex'));
  }
  return digests.get(weight) as string;
}

function writeWeight(file: number, { weight, packer, offsets }: StoredWeight): void {
  const hash = createHash('sha256');
  const ends = [...offsets];
  openFilesOf(weight);
  const pack = packer.start();
  for (const slab of slabsOf(weight)) {
    for (const [array, piece] of pack(slab).entries()) {
      writeAt(file, bytesOf(piece), ends[array]);
      ends[array] += piece.byteLength;
    }
    hash.update(slab);
  }
  // Or these bytes would be cached under the key of the old ones.
  if (hash.digest('hex') !== digestOf(weight)) {
    throw new HexlingError('invalid_model', `${weight.ranges[0].path} changed while in use; load the model again`);
  }
}

function writeAt(file: number, bytes: Uint8Array, position: number): void {
  for (let done = 0; done < bytes.length; ) done += writeSync(file, bytes, done, bytes.length - done, position + done);
}

export function writeWeights(path: string, weights: readonly StoredWeight[]): void {
  const file = openSync(path, 'w');
  try {
    for (const weight of weights) writeWeight(file, weight);
  } finally {
    closeSync(file);
  }
}
