/**
 * A layer that moves is read from the model's file again, perhaps months after that was verified. This notices if its
 * bytes are no longer those that were first loaded, through damage or because another file has taken the name.
 */
import { open } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import type { RunRequest, RunResult } from '../backend/backend.js';
import { HexlingError } from '../errors.js';
import { weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { storedBytes } from '../model/weight-types.js';
import { Mutex } from '../util/mutex.js';
import { RowWatch } from './row-watch.js';
import type { EventListener } from './status.js';

const CHUNK_BYTES = 1 << 20;

/** Undefined if the file cannot be read. The back end then says why, or still has it open. */
async function checksumOf(layer: Layer, signal: AbortSignal): Promise<number | undefined> {
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let checksum = 0;
  try {
    for (const { type, columns, ranges } of weightsOf(layer)) {
      for (const { path, offset, rows, stride } of ranges) {
        const end = offset + (rows - 1) * stride + storedBytes(type, columns);
        const file = await open(path);
        try {
          for (let at = offset; at < end; at += CHUNK_BYTES) {
            signal.throwIfAborted();
            const { bytesRead } = await file.read(chunk, 0, Math.min(CHUNK_BYTES, end - at), at);
            checksum = crc32(chunk.subarray(0, bytesRead), checksum);
          }
        } finally {
          await file.close();
        }
      }
    }
    return checksum;
  } catch {
    return undefined;
  }
}

function describeChange(layer: Layer): string {
  const { path } = weightsOf(layer)[0].ranges[0];
  return `Layer ${layer.name} of ${path} has changed since it was loaded, so the model must be loaded again.`;
}

export class WeightWatch {
  private readonly first = new WeakMap<Layer, Promise<number | undefined>>();
  private readonly reads = new Mutex();
  private readonly rows: RowWatch;

  constructor(
    private readonly closed: AbortSignal,
    private readonly onEvent?: EventListener,
  ) {
    this.rows = new RowWatch(closed);
  }

  /** Call it after a load, while the bytes are in the page cache. Nothing waits for the reading. */
  remember(layer: Layer, isOnCpu: boolean): void {
    if (isOnCpu) this.rows.remember(layer);
    if (this.first.has(layer)) return;
    const checksum = this.reads.take(() => checksumOf(layer, this.closed));
    this.first.set(layer, checksum);
  }

  async requireUnchanged(layer: Layer): Promise<void> {
    const due = await this.first.get(layer);
    if (due === undefined || ((await checksumOf(layer, this.closed)) ?? due) === due) return;
    this.refuse(describeChange(layer));
  }

  /** The result of a run on the CPU, unless it has read from a file that has changed. */
  async checked(run: Promise<RunResult>, layers: readonly Layer[], request: RunRequest): Promise<RunResult> {
    const result = await run.catch((error: unknown) => {
      // The CPU notices by itself when another model is copied over this one.
      if (error instanceof HexlingError && error.code === 'invalid_model') this.refuse(error.message);
      throw error;
    });
    const changed = await this.rows.changedIn(layers, request);
    return changed ? this.refuse(describeChange(changed)) : result;
  }

  private refuse(message: string): never {
    this.onEvent?.({ type: 'model_changed', message });
    throw new HexlingError('unavailable', message);
  }
}
