/**
 * A layer's keys and values, in the layout of saved state: [position][kvHead][dimension]. Graphs of every context
 * length read the start of these same buffers, so nothing is copied when a sequence outgrows a graph. Under a window
 * they are rings, which a graph reads in any order.
 */
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { HexlingError } from '../../../agent/errors.js';
import { savedPositions } from '../../../agent/model/layer.js';
import type { CausalAttentionOp } from '../../../agent/model/ops.js';
import { floatToHalf, halfToFloat } from '../../../agent/model/quant/half.js';
import { type Coding, decoderFor, encoderFor, isWithin } from './graph/coding.js';
import { bytesOf } from './graph/onnx.js';
import { cacheRanges, type RangedLayer } from './graph/ranges.js';
import { capacityOf } from './graph/shapes.js';
import type { Memory, NativeBuffer } from './ort/memory.js';

/** The keys, or the values, of one attention op. Position p is at p mod `capacity`. */
export class CachePart {
  readonly slots: readonly NativeBuffer[];
  /** Elements of a position. */
  readonly width: number;
  private readonly capacity: number;

  constructor(
    readonly op: CausalAttentionOp,
    readonly coding: Coding,
    session: SessionOptions,
    memory: Memory,
  ) {
    [this.width, this.capacity] = [op.kvHeads * op.headSize, capacityOf(op, session)];
    this.slots = Array.from({ length: session.slots }, () => memory.allocate(2 * this.capacity * this.width));
    for (const slot of this.slots.keys()) this.elements(slot).fill(encoderFor(coding)(0));
  }

  /** At most `capacity` positions. */
  read(slot: number, position: number, count: number): Uint16Array {
    const [ring, start] = [this.elements(slot), (position % this.capacity) * this.width];
    const rows = new Uint16Array(count * this.width);
    const first = ring.subarray(start, start + rows.length);
    rows.set(first);
    rows.set(ring.subarray(0, rows.length - first.length), first.length);
    return rows;
  }

  write(slot: number, position: number, rows: Uint16Array): void {
    const [ring, start] = [this.elements(slot), (position % this.capacity) * this.width];
    ring.set(rows.subarray(0, ring.length - start), start);
    ring.set(rows.subarray(ring.length - start));
  }

  copy(from: number, to: number, length: number): void {
    this.elements(to).set(this.elements(from).subarray(0, length * this.width));
  }

  private elements(slot: number): Uint16Array {
    return new Uint16Array(this.slots[slot].bytes.buffer);
  }
}

export class KvCache {
  /** Keys, then values, for each attention op that has a cache. */
  readonly parts: readonly CachePart[];

  constructor(
    private readonly layer: RangedLayer,
    type: 'f16' | 'u16',
    session: SessionOptions,
    private readonly memory: Memory,
  ) {
    const ops = layer.ops.filter((op) => op.op === 'attention' && op.cache === 'own');
    this.parts = cacheRanges(layer).map(
      (range, part) => new CachePart(ops[part >> 1], { type, range }, session, memory),
    );
  }

  copy(from: number, to: number, length: number): void {
    for (const part of this.parts) part.copy(from, to, length);
  }

  /** For each attention op, its keys and then its values, as 16-bit floats. */
  save(slot: number, length: number): Uint8Array[] {
    const halves = this.parts.map((part) => {
      const count = savedPositions(part.op, length);
      const [held, decode] = [part.read(slot, length - count, count), decoderFor(part.coding)];
      return bytesOf(part.coding.type === 'f16' ? held : held.map((code) => floatToHalf(decode(code))));
    });
    return Array.from({ length: halves.length / 2 }, (_, op) => Buffer.concat(halves.slice(2 * op, 2 * op + 2)));
  }

  /** Leaves the positions before a window as they are. */
  restore(slot: number, length: number, saved: readonly Uint8Array[]): void {
    for (const [index, part] of this.parts.entries()) {
      const count = savedPositions(part.op, length);
      const rows = new Uint16Array(count * part.width);
      const start = (index % 2) * rows.byteLength;
      bytesOf(rows).set(saved[index >> 1].subarray(start, start + rows.byteLength));
      if (part.coding.type === 'u16') this.encodeHalves(part.coding, rows);
      part.write(slot, length - count, rows);
    }
  }

  release(): void {
    for (const { slots } of this.parts) for (const buffer of slots) this.memory.free(buffer);
  }

  /** A key that does not fit would spoil every later step of its sequence, so that is a fault. */
  private encodeHalves(coding: Coding, elements: Uint16Array): void {
    const encode = encoderFor(coding);
    for (let at = 0; at < elements.length; at++) {
      const value = halfToFloat(elements[at]);
      elements[at] = encode(value);
      if (isWithin(coding, value)) continue;
      const message = `a key or value of layer ${this.layer.name} is outside its calibrated range; place it elsewhere`;
      throw new HexlingError('backend_failed', message);
    }
  }
}
