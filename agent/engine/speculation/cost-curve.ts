/** What some work costs by its size, such as a step by its rows: measured where it was tried, and estimated elsewhere. */

const SAMPLES = 5;
/** A cost that nothing has confirmed for this many steps is forgotten, and so gets another try. */
const FORGET_AFTER = 512;
/** A cost of this many steps for each row or token is taken for a kernel's compilation, the first few times. */
const IMPLAUSIBLE = 3;
const EXCUSES = 8;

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

export class CostCurve {
  private readonly measured = new Map<number, { samples: Typical; cost: number; age: number }>();
  /** Choosing one draft's length asks dozens of times. */
  private readonly estimates = new Map<number, number>();
  private excusesLeft = EXCUSES;

  constructor(
    /** The smallest size, which is also its cost. */
    private readonly origin: number,
    /** The most that one more is expected to cost, past all that was measured. A wrong guess costs one try. */
    private readonly guessedSlope: number,
  ) {}

  countStep(): void {
    this.estimates.clear();
    for (const [size, entry] of this.measured) if (++entry.age > FORGET_AFTER) this.measured.delete(size);
  }

  add(size: number, cost: number): void {
    if (cost > IMPLAUSIBLE * size && this.excusesLeft-- > 0) return;
    const samples = this.measured.get(size)?.samples ?? new Typical(this.of(size));
    samples.add(Math.max(this.origin, cost));
    this.measured.set(size, { samples, cost: samples.value, age: 0 });
    this.estimates.clear();
  }

  of(size: number): number {
    const cost = this.estimates.get(size) ?? this.estimate(size);
    this.estimates.set(size, cost);
    return cost;
  }

  /** Measured, or else on the line between the measured neighbours. */
  private estimate(size: number): number {
    const at = (each: number): number => this.measured.get(each)?.cost ?? this.origin;
    const slope = (from: number, to: number): number => (at(to) - at(from)) / (to - from);
    const known = [...this.measured.keys()];
    const below = Math.max(this.origin, ...known.filter((each) => each <= size));
    const above = Math.min(...known.filter((each) => each > size));
    if (above < Infinity) return at(below) + (size - below) * slope(below, above);
    // The first step from the origin is the dearest, as it takes a call or changes the kernel. Later ones say more.
    const from = known.length > 1 ? Math.min(...known) : this.origin;
    const seen = below > from ? Math.max(0, slope(from, below)) : Infinity;
    return at(below) + (size - below) * Math.min(this.guessedSlope, seen);
  }
}
