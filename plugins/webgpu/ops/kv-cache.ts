/** Keys and values in half floats. A record is one KV head of one slot, as [position][dimension]. */
import type { OpState } from '../../../agent/backend/backend.js';
import { savedPositions } from '../../../agent/model/layer.js';
import type { AttentionOp, SharedAttentionOp } from '../../../agent/model/ops.js';
import { Banks } from '../banks.js';
import { type Extent, type Gpu, roundUp } from '../gpu.js';
import type { Step } from '../step.js';
import type { Loading, State } from './op.js';

/** Half floats that a position takes: whole vectors of 16 bytes, filled up with zeros. */
export const pitchOf = ({ headSize }: AttentionOp): number => roundUp(headSize, 8);

/** The keys and values of some records. A kernel skips the work of all others. */
export interface CacheBank {
  readonly keys: GPUBuffer;
  readonly values: GPUBuffer;
  readonly integers: { readonly firstRecord: number; readonly records: number; readonly capacity: number };
}

export interface Cache {
  banks(): CacheBank[];
}

/** For attention that keeps nothing: a record for each KV head, with a position for each row of the step. */
export function passingCache(op: AttentionOp, { gpu, scratch, session }: Loading): Cache {
  const recordBytes = 2 * session.maxRows * pitchOf(op);
  const records = Math.min(op.kvHeads, Math.max(1, Math.floor(gpu.bindingBytes / recordBytes)));
  const names = Array.from({ length: Math.ceil(op.kvHeads / records) }, (_, bank) => [
    `keys ${bank}`,
    `values ${bank}`,
  ]);
  for (const name of names.flat()) scratch.reserve(name, records * recordBytes);
  return {
    banks: () =>
      names.map(([keys, values], bank) => ({
        keys: scratch.get(keys),
        values: scratch.get(values),
        integers: { firstRecord: bank * records, records, capacity: session.maxRows },
      })),
  };
}

export class KvCache implements Cache, State {
  private readonly gpu: Gpu;
  /** Positions in a record. Position p is at p mod this, which matters only under a window. */
  private readonly capacity: number;
  private readonly positionBytes: number;
  private readonly keysAndValues: readonly Banks[];

  constructor(
    private readonly op: AttentionOp,
    loading: Loading,
  ) {
    const { context, maxRows, slots } = loading.session;
    const ring = op.cache === 'own' && op.window ? op.window + maxRows : context;
    this.gpu = loading.gpu;
    this.capacity = op.cache === 'cross' ? op.length : Math.min(context, ring);
    this.positionBytes = 2 * pitchOf(op);
    this.keysAndValues = ['keys', 'values'].map(
      (what) => new Banks(loading, slots * op.kvHeads, this.capacity * this.positionBytes, `one head's ${what}`),
    );
  }

  suits({ kvHeads, headSize, window }: SharedAttentionOp): boolean {
    const { op } = this;
    return op.cache === 'own' && op.kvHeads === kvHeads && op.headSize === headSize && op.window === window;
  }

  banks(): CacheBank[] {
    const [keys, values] = this.keysAndValues;
    return keys.all.map(({ buffer, firstRecord, records }, index) => ({
      keys: buffer,
      values: values.all[index].buffer,
      integers: { firstRecord, records, capacity: this.capacity },
    }));
  }

  copy(step: Step, from: number, to: number, length: number): void {
    const { kvHeads, cache } = this.op;
    const bytes = (cache === 'cross' ? this.capacity : Math.min(length, this.capacity)) * this.positionBytes;
    for (const banks of this.keysAndValues) {
      for (let head = 0; head < kvHeads; head++) banks.copy(step, from * kvHeads + head, to * kvHeads + head, bytes);
    }
  }

  async save(slot: number, length: number): Promise<OpState> {
    const count = savedPositions(this.op, length);
    const held = await this.gpu.download(this.extents(slot, length));
    const bytes = new Uint8Array(4 * count * this.op.kvHeads * this.op.headSize);
    this.eachHead(count, (heldAt, savedAt, size) => bytes.set(held.subarray(heldAt, heldAt + size), savedAt));
    return { elementType: 'f16', bytes };
  }

  restore(slot: number, length: number, saved: Uint8Array): void {
    const count = savedPositions(this.op, length);
    const held = new Uint8Array(2 * this.op.kvHeads * count * this.positionBytes);
    this.eachHead(count, (heldAt, savedAt, size) => held.set(saved.subarray(savedAt, savedAt + size), heldAt));
    let at = 0;
    for (const { buffer, offset, bytes } of this.extents(slot, length)) {
      this.gpu.write(buffer, offset, held.subarray(at, at + bytes));
      at += bytes;
    }
  }

  /** The saved positions of each record in turn. A window's may go round the ring. */
  private extents(slot: number, length: number): Extent[] {
    const { op, capacity, positionBytes } = this;
    const count = savedPositions(op, length);
    const start = op.cache === 'cross' ? 0 : (length - count) % capacity;
    const beforeTurn = Math.min(count, capacity - start);
    const records = Array.from({ length: op.kvHeads }, (_, head) => slot * op.kvHeads + head);
    return this.keysAndValues.flatMap((banks) =>
      records.flatMap((record) => [
        banks.extent(record, start * positionBytes, beforeTurn * positionBytes),
        banks.extent(record, 0, (count - beforeTurn) * positionBytes),
      ]),
    );
  }

  /** Pairs the bytes of `extents`, which are by head, with those of a saved state, which are by position. */
  private eachHead(count: number, visit: (heldAt: number, savedAt: number, size: number) => void): void {
    const { kvHeads, headSize } = this.op;
    for (let record = 0; record < 2 * kvHeads; record++) {
      const first = Math.floor(record / kvHeads) * count * kvHeads + (record % kvHeads);
      for (let at = 0; at < count; at++) {
        visit((record * count + at) * this.positionBytes, (first + at * kvHeads) * 2 * headSize, 2 * headSize);
      }
    }
  }
}
