/**
 * Holds the limits on bytes and tokens per second, and the governor's duty. Both limits become the time that a run
 * must take, which the back end spreads over its layers; what it does not sleep off is slept off here.
 */
import { liveness } from '../device/liveness.js';
import type { EngineSettings } from './settings.js';

export type Limits = Pick<EngineSettings, 'bytesPerSecond' | 'tokensPerSecond'>;

export interface Work {
  /** Of weights and state. */
  readonly bytes: number;
  /** Its share of the tokens that the step generates. */
  readonly tokens: number;
}

/** Time lost between runs is made up for, but only this much and this quickly: more would be a burst. */
const MOST_CREDIT_MS = 10;
const SHORTEST_SHARE = 0.8;
/** A back end cannot be woken, so this bounds the wait for a new limit. */
const LONGEST_RUN_MS = 900;
const LONGEST_TIMER_MS = 60_000;

export function looserOf(a: Limits, b: Limits): Limits {
  const looser = (key: keyof Limits): number | undefined => a[key] && b[key] && Math.max(a[key], b[key]);
  return { bytesPerSecond: looser('bytesPerSecond'), tokensPerSecond: looser('tokensPerSecond') };
}

export class RateLimiter {
  limits: Limits = {};
  private duty = 1;
  /** When the work so far is paid for. */
  private due = 0;
  private readonly sleepers = new Set<() => void>();

  get isLimited(): boolean {
    return Boolean(this.limits.bytesPerSecond || this.limits.tokensPerSecond);
  }

  setLimits({ bytesPerSecond, tokensPerSecond }: Limits): void {
    if (bytesPerSecond === this.limits.bytesPerSecond && tokensPerSecond === this.limits.tokensPerSecond) return;
    this.limits = { bytesPerSecond, tokensPerSecond };
    this.forgiveDebt();
  }

  setDuty(duty: number): void {
    const rises = duty > this.duty;
    this.duty = Math.min(1, Math.max(0, duty));
    if (rises) this.forgiveDebt();
  }

  /** For tokens that took no step of their own. */
  charge(tokens: number): void {
    this.due += this.leastMs({ bytes: 0, tokens });
  }

  leastMs({ bytes, tokens }: Work): number {
    const { bytesPerSecond, tokensPerSecond } = this.limits;
    return 1000 * Math.max(bytesPerSecond ? bytes / bytesPerSecond : 0, tokensPerSecond ? tokens / tokensPerSecond : 0);
  }

  /** Resolves when a step may begin. Every wait ends, and rejects, when `closed` aborts. */
  async ready(closed?: AbortSignal): Promise<void> {
    do await (this.duty === 0 ? this.sleep(LONGEST_TIMER_MS, closed) : this.payDebt(closed));
    while (this.duty === 0);
  }

  /** Gives the byte rate for a run. `fixedRate` is for a back end that compiles for each rate: it gets the limit itself. */
  async begin(work: Work, fixedRate: boolean, closed?: AbortSignal): Promise<number | undefined> {
    await this.payDebt(closed);
    const [start, leastMs] = [performance.now(), this.leastMs(work)];
    this.due = Math.max(this.due, start - MOST_CREDIT_MS) + leastMs;
    const ms = Math.min(Math.max(this.due - start, SHORTEST_SHARE * leastMs), LONGEST_RUN_MS);
    if (fixedRate) return this.limits.bytesPerSecond;
    return leastMs > 0 ? Math.ceil((1000 * work.bytes) / ms) : undefined;
  }

  /** For a run that has just taken `busyMs`. */
  end(busyMs: number): void {
    if (this.duty === 0 || this.duty === 1) return;
    this.due = Math.max(this.due, Math.min(this.due, performance.now() - busyMs) + busyMs / this.duty);
  }

  private forgiveDebt(): void {
    this.due = performance.now();
    for (const wake of this.sleepers) wake();
  }

  private async payDebt(closed?: AbortSignal): Promise<void> {
    for (let ms = this.due - performance.now(); ms >= 1; ms = this.due - performance.now()) {
      await this.sleep(Math.min(ms, LONGEST_TIMER_MS), closed);
    }
  }

  private async sleep(ms: number, closed?: AbortSignal): Promise<void> {
    closed?.throwIfAborted();
    const slept = new Promise<void>((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.sleepers.delete(wake);
        closed?.removeEventListener('abort', wake);
        resolve();
      };
      const timer = setTimeout(wake, ms);
      this.sleepers.add(wake);
      closed?.addEventListener('abort', wake);
    });
    await liveness.during(slept);
    closed?.throwIfAborted();
  }
}
