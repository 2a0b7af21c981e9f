/** Reads rows of weights from a model's files. A thread's descriptors close when it ends. */
import { fstatSync, openSync, readSync, statSync } from 'node:fs';
import { HexlingError, messageOf } from '../../errors.js';
import type { Weight } from '../../model/ops.js';
import { storedBytes } from '../../model/weight-types.js';

interface OpenFile {
  readonly descriptor: number;
  readonly samples: Buffer;
  modified: number;
}

const SAMPLES = 32;
const SAMPLE_BYTES = 256;

const files = new Map<string, OpenFile>();

function sample(descriptor: number): Buffer {
  const { size } = fstatSync(descriptor);
  const samples = Buffer.alloc(SAMPLES * SAMPLE_BYTES);
  for (let n = 0; n < SAMPLES; n++) {
    readSync(descriptor, samples, n * SAMPLE_BYTES, SAMPLE_BYTES, Math.floor((n * size) / SAMPLES));
  }
  return samples;
}

/** Copying a new model over the one in use would mix the two. A mere `touch` must not stop the agent. */
function isUnchanged(file: OpenFile): boolean {
  const { mtimeMs } = fstatSync(file.descriptor);
  if (mtimeMs !== file.modified && !sample(file.descriptor).equals(file.samples)) return false;
  file.modified = mtimeMs;
  return true;
}

function changed(path: string): HexlingError {
  return new HexlingError('invalid_model', `${path} was changed while in use; restart to load it again`);
}

/** An open file stays readable after an update has renamed another over it, or removed it. */
function fileAt(path: string): OpenFile {
  const known = files.get(path);
  if (known) return known;
  try {
    const descriptor = openSync(path, 'r');
    const file = { descriptor, samples: sample(descriptor), modified: fstatSync(descriptor).mtimeMs };
    files.set(path, file);
    return file;
  } catch (cause) {
    throw new HexlingError('io_failed', `cannot open the model: ${messageOf(cause)}`, { cause });
  }
}

export function openFilesOf(weight: Weight): void {
  for (const { path } of weight.ranges) fileAt(path);
}

/** Before another thread opens the weight's files: it must find those that this one has open. */
export function requireSameFiles(weight: Weight): void {
  for (const { path } of weight.ranges) {
    const file = fileAt(path);
    const isSame = statSync(path, { throwIfNoEntry: false })?.ino === fstatSync(file.descriptor).ino;
    if (!isSame || !isUnchanged(file)) throw changed(path);
  }
}

function readFully(path: string, position: number, target: Uint8Array): void {
  const file = fileAt(path);
  let intact = isUnchanged(file);
  for (let filled = 0; intact && filled < target.length; ) {
    const count = readSync(file.descriptor, target, filled, target.length - filled, position + filled);
    intact = count > 0;
    filled += count;
  }
  if (!intact) throw changed(path);
}

/** Fills `target` with consecutive rows from `firstRow` on, and with zeros past the last. */
export function readRows(weight: Weight, firstRow: number, target: Uint8Array): void {
  const rowBytes = storedBytes(weight.type, weight.columns);
  let skip = firstRow;
  let filled = 0;
  for (const { path, offset, rows, stride } of weight.ranges) {
    for (let row = skip; row < rows && filled < target.length; ) {
      const count = stride === rowBytes ? Math.min(rows - row, (target.length - filled) / rowBytes) : 1;
      readFully(path, offset + row * stride, target.subarray(filled, filled + count * rowBytes));
      filled += count * rowBytes;
      row += count;
    }
    skip = Math.max(0, skip - rows);
  }
  target.fill(0, filled);
}
