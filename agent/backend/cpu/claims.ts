/**
 * How much one thread takes on at once. Big and little cores differ severalfold, and threads move between them, so
 * each thread follows the part of the recent work that it did itself. That needs no clock, and the parts add up to 1.
 */

/** Of its part of what is left, a thread claims this much: long slices stream best, but the part is only a guess. */
const CAUTION = 0.7;
/** The weight of the latest job. */
const LEARNING = 1 / 8;

export class Claims {
  private part: number;

  constructor(private readonly threads: number) {
    this.part = 1 / threads;
  }

  /**
   * How many of a job's `left` tasks to claim, where at most `most` can be joined. 0 leaves tasks that cannot be joined
   * to faster threads, when they would finish them all before this one finished one. The fastest never gets 0.
   */
  claim(left: number, most: number | undefined): number {
    const { part, threads } = this;
    if (most === undefined) return part * threads < 0.6 && left * part < 1 - part ? 0 : 1;
    return Math.max(1, Math.min(most, threads === 1 ? left : Math.floor(left * part * CAUTION)));
  }

  /** After a job whose tasks can be joined. */
  learn(done: number, tasks: number): void {
    this.part += LEARNING * (done / tasks - this.part);
  }
}
