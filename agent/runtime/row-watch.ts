/**
 * The CPU leaves an embedding table in its file, and reads a row for each token, perhaps months after the file was
 * verified. This keeps a checksum of each row, and compares those that a run has used.
 */
import { readSync } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import type { RunRequest } from '../backend/backend.js';
import type { Layer, Weight } from '../model/ops.js';
import { storedBytes } from '../model/weight-types.js';

const CHUNK_BYTES = 1 << 20;

/** Consecutive rows in one file. That stays open, as the CPU's does, so another may take its name. */
interface Part {
  readonly file: FileHandle;
  readonly range: Weight['ranges'][number];
  readonly checksums: Uint32Array;
}

const tablesOf = (layer: Layer) => layer.ops.flatMap((op) => (op.op === 'embed' ? [op] : []));

async function checksumsOf(file: FileHandle, { offset, rows, stride }: Part['range'], rowBytes: number) {
  const checksums = new Uint32Array(rows);
  const step = Math.ceil(CHUNK_BYTES / stride);
  const chunk = Buffer.alloc(step * stride);
  for (let row = 0; row < rows; row++) {
    const at = (row % step) * stride;
    if (at === 0) await file.read(chunk, 0, chunk.length, offset + row * stride);
    checksums[row] = crc32(chunk.subarray(at, at + rowBytes));
  }
  return checksums;
}

function isIntact(parts: readonly Part[], row: number, bytes: Buffer): boolean {
  const [{ file, range, checksums }, ...rest] = parts;
  if (row >= range.rows) return isIntact(rest, row - range.rows, bytes);
  // The CPU has just read it, so it is in the page cache.
  const count = readSync(file.fd, bytes, 0, bytes.length, range.offset + row * range.stride);
  return count === bytes.length && crc32(bytes) === checksums[row];
}

export class RowWatch {
  private readonly tables = new WeakMap<Weight, Promise<Part[] | undefined>>();

  constructor(private readonly closed: AbortSignal) {}

  /** Call it after a load on the CPU. Only the first run waits for the reading. */
  remember(layer: Layer): void {
    for (const { weight } of tablesOf(layer).filter((op) => !this.tables.has(op.weight))) {
      const parts = Promise.all(weight.ranges.map((range) => this.read(weight, range)));
      // The CPU says why a file cannot be read, or still has it open.
      this.tables.set(
        weight,
        parts.catch(() => undefined),
      );
    }
  }

  /** Call it after a run on the CPU. The first of its layers that has read a changed row, if any. */
  async changedIn(layers: readonly Layer[], { tokens, positions }: RunRequest): Promise<Layer | undefined> {
    for (const layer of layers) {
      for (const { weight, byPosition } of tablesOf(layer)) {
        const parts = await this.tables.get(weight);
        this.closed.throwIfAborted();
        const bytes = Buffer.allocUnsafe(storedBytes(weight.type, weight.columns));
        if (parts && !(byPosition ? positions : tokens).every((row) => isIntact(parts, row, bytes))) return layer;
      }
    }
    return undefined;
  }

  private async read({ type, columns }: Weight, range: Part['range']): Promise<Part> {
    const file = await open(range.path);
    const close = (): void => void file.close().catch(() => {});
    if (this.closed.aborted) close();
    else this.closed.addEventListener('abort', close);
    return { file, range, checksums: await checksumsOf(file, range, storedBytes(type, columns)) };
  }
}
