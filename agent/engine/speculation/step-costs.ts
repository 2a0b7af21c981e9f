/**
 * What a step of several rows costs here and now, in plain steps of one row. Ratios outlast what times do not: a
 * growing context, a hot chip, a busy neighbour.
 */
import { MAX_SPECULATIVE_ROWS } from '../../backend/backend.js';
import { CostCurve, Typical } from './cost-curve.js';

/** The kernels are tuned for steps of up to this many rows. */
export const MOST_ROWS = 1 + MAX_SPECULATIVE_ROWS;

/** The guess for each further row, until one is measured. */
const ROW_COST = 0.2;
const PLAIN_SAMPLES_TO_START = 2;
/** After this many steps without a plain step, one is due, to keep the unit true. */
const PLAIN_EVERY = 64;

export class StepCosts {
  private readonly plainMs = new Typical();
  private readonly curve = new CostCurve(1, ROW_COST);
  private steps = 0;
  private lastPlainAt = 0;

  get needsPlainStep(): boolean {
    return this.plainMs.count < PLAIN_SAMPLES_TO_START || this.steps - this.lastPlainAt >= PLAIN_EVERY;
  }

  /** Undefined before the first plain step. */
  inSteps(ms: number): number | undefined {
    return this.plainMs.count > 0 ? ms / this.plainMs.value : undefined;
  }

  record(rows: number, ms: number): void {
    this.steps++;
    this.curve.countStep();
    if (rows === 1) {
      this.plainMs.add(ms);
      this.lastPlainAt = this.steps;
      return;
    }
    const cost = this.inSteps(ms);
    if (cost !== undefined) this.curve.add(rows, cost);
  }

  of(rows: number): number {
    return this.curve.of(rows);
  }
}
