/**
 * A layer's keys and values, in the layout of saved state: [position][kvHead][dimension]. Graphs of every context
 * length read the start of these same buffers, so nothing is copied when a sequence outgrows a graph.
 */
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { HexlingError } from '../../../agent/errors.js';
import { opStateBytes } from '../../../agent/model/layer.js';
import { floatToHalf, halfToFloat } from '../../../agent/model/quant/half.js';
import { type Coding, decoderFor, elementsOf, encoderFor, isWithin } from './graph/coding.js';
import type { RangedLayer } from './graph/ranges.js';
import type { Memory, NativeBuffer } from './ort/memory.js';

/** The keys, or the values, of one attention op. */
export interface CachePart extends Coding {
  readonly positionBytes: number;
  readonly slots: readonly NativeBuffer[];
}

export class KvCache {
  /** Keys, then values, for each attention op that has a cache. */
  readonly parts: readonly CachePart[];

  constructor(
    private readonly layer: RangedLayer,
    type: 'f16' | 'u16',
    { slots, context }: SessionOptions,
    private readonly memory: Memory,
  ) {
    this.parts = layer.ops.flatMap((op, index) => {
      if (op.op !== 'attention' || op.cache !== 'own') return [];
      const positionBytes = opStateBytes(op, 1) / 2;
      return [op.key, op.value].map((name) => {
        const coding = { type, range: layer.ranges[index].before[name] };
        const buffers = Array.from({ length: slots }, () => memory.allocate(context * positionBytes));
        for (const { bytes } of buffers) elementsOf(coding, bytes).fill(encoderFor(coding)(0));
        return { ...coding, positionBytes, slots: buffers };
      });
    });
  }

  copy(from: number, to: number, length: number): void {
    for (const { slots, positionBytes } of this.parts) {
      slots[to].bytes.set(slots[from].bytes.subarray(0, length * positionBytes));
    }
  }

  /** For each attention op, its keys and then its values, as 16-bit floats. */
  save(slot: number, length: number): Uint8Array[] {
    const halves = this.parts.map((part) => {
      const held = new Uint16Array(part.slots[slot].bytes.buffer, 0, (length * part.positionBytes) / 2);
      const decode = decoderFor(part);
      const saved = part.type === 'f16' ? held : held.map((code) => floatToHalf(decode(code)));
      return new Uint8Array(saved.buffer, 0, saved.byteLength);
    });
    return Array.from({ length: halves.length / 2 }, (_, op) => Buffer.concat(halves.slice(2 * op, 2 * op + 2)));
  }

  restore(slot: number, length: number, saved: readonly Uint8Array[]): void {
    for (const [index, part] of this.parts.entries()) {
      const size = length * part.positionBytes;
      const { bytes } = part.slots[slot];
      bytes.set(saved[index >> 1].subarray((index % 2) * size, (1 + (index % 2)) * size));
      if (part.type === 'u16') this.encodeHalves(part, new Uint16Array(bytes.buffer, 0, size / 2));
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
