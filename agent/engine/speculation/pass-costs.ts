/**
 * What a pass of several rows costs here and now, in plain steps of one row. Ratios outlast what times do not: a
 * growing context, a hot chip, a busy neighbour.
 */
import { MOST_TENTATIVE_ROWS } from '../../backend/backend.js';

/** The kernels are tuned for passes of up to this many rows. */
export const MOST_ROWS = 1 + MOST_TENTATIVE_ROWS;

/** The guess for each further row, until one is measured. */
const ROW_COST = 0.2;
const SAMPLES = 5;
const PLAIN_SAMPLES_TO_START = 2;
/** After this many passes without a plain step, one is due, to keep the unit true. */
const PLAIN_EVERY = 64;
/** A cost that nothing has confirmed for this many passes is forgotten, and so gets another try. */
const FORGET_AFTER = 512;

/** The lower median of the latest values: a stall or a kernel's first compilation does not move it. */
export class Typical {
  private readonly values: number[];

  constructor(...guesses: number[]) {
    this.values = guesses;
  }

  get count(): number {
    return this.values.length;
  }

  get value(): number {
    return this.values.toSorted((a, b) => a - b)[(this.values.length - 1) >> 1];
  }

  add(value: number): void {
    if (this.values.push(value) > SAMPLES) this.values.shift();
  }
}

export class PassCosts {
  private readonly plainMs = new Typical();
  private readonly measured = new Map<number, { cost: Typical; at: number }>();
  private passes = 0;
  private lastPlainAt = 0;

  get needsPlainStep(): boolean {
    return this.plainMs.count < PLAIN_SAMPLES_TO_START || this.passes - this.lastPlainAt >= PLAIN_EVERY;
  }

  /** Undefined before the first plain step. */
  inSteps(ms: number): number | undefined {
    return this.plainMs.count > 0 ? ms / this.plainMs.value : undefined;
  }

  record(rows: number, ms: number): void {
    this.passes++;
    for (const [each, { at }] of this.measured) if (this.passes - at > FORGET_AFTER) this.measured.delete(each);
    if (rows === 1) {
      this.plainMs.add(ms);
      this.lastPlainAt = this.passes;
      return;
    }
    const steps = this.inSteps(ms);
    if (steps === undefined) return;
    const cost = this.measured.get(rows)?.cost ?? new Typical(this.of(rows));
    cost.add(Math.max(1, steps));
    this.measured.set(rows, { cost, at: this.passes });
  }

  /** Measured, or else on the line between the measured neighbours. */
  of(rows: number): number {
    const at = (count: number): number => this.measured.get(count)?.cost.value ?? 1;
    const known = [...this.measured.keys()];
    const below = Math.max(1, ...known.filter((count) => count <= rows));
    const above = Math.min(...known.filter((count) => count > rows));
    if (above < Infinity) return at(below) + ((rows - below) * (at(above) - at(below))) / (above - below);
    // A second row is the dearest, as it changes the kernel; what it cost says little about a third.
    const slope = below > 1 ? Math.min(ROW_COST, (at(below) - 1) / (below - 1)) : ROW_COST;
    return at(below) + (rows - below) * slope;
  }
}
