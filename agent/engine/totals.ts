/** An engine's running totals of tokens. */
import type { Scheduled } from './scheduled.js';
import type { TokenTotals } from './types.js';

/** The speed is of about this much of the latest time spent answering. */
const MEMORY_MS = 30_000;

export class Totals {
  readonly counts = { passes: 0, drafted: 0, accepted: 0, committed: 0, reused: 0 };
  private recentTokens = 0;
  private recentMs = 0;

  read(): TokenTotals {
    return { ...this.counts, committedTps: this.recentMs > 0 ? (1000 * this.recentTokens) / this.recentMs : 0 };
  }

  countStep(scheduled: readonly Scheduled[], drawn: readonly number[][]): void {
    this.counts.passes++;
    for (const [index, { draft }] of scheduled.entries()) {
      this.counts.drafted += draft.length;
      this.counts.accepted += drawn[index].filter((token, at) => token === draft[at]).length;
      this.counts.committed += drawn[index].length;
    }
  }

  /** Sets the time until the result is called against the tokens that are committed meanwhile. */
  startClock(): () => void {
    const [startedAt, before] = [performance.now(), this.counts.committed];
    return () => {
      const ms = performance.now() - startedAt;
      const kept = Math.exp(-ms / MEMORY_MS);
      this.recentTokens = kept * this.recentTokens + this.counts.committed - before;
      this.recentMs = kept * this.recentMs + ms;
    };
  }
}
