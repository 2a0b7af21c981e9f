/**
 * A convolution's last inputs, in the layout of saved state: [oldest first][channel]. They are few, so they stay in 32-bit
 * floats and are converted for each execution. One that does not fit a graph then costs a step on the CPU, and is not lost.
 */
import type { ConvOp } from '../../../agent/model/ops.js';

export class ConvHistory {
  readonly channels: number;
  readonly slots: readonly Float32Array[];
  private readonly zeros: Float32Array;

  constructor({ kernel, taps }: ConvOp, slots: number) {
    this.channels = kernel.length / taps;
    this.zeros = new Float32Array((taps - 1) * this.channels);
    this.slots = Array.from({ length: slots }, () => this.zeros.slice());
  }

  /** What a row at `position` looks back on. */
  before(slot: number, position: number): Float32Array {
    return position === 0 ? this.zeros : this.slots[slot];
  }

  /** `rows` start at `position`, and are read through `decode`. */
  append(slot: number, position: number, rows: ArrayLike<number>, decode: (element: number) => number): void {
    const held = this.slots[slot];
    const kept = Math.max(0, held.length - rows.length);
    held.set(this.before(slot, position).subarray(held.length - kept));
    for (let at = kept; at < held.length; at++) held[at] = decode(rows[rows.length - held.length + at]);
  }
}
