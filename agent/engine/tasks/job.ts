/** A request that is no prompt, from its submission to its end, and the queue in which such requests take turns. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import { FairQueue } from '../fair-queue.js';
import type { JobRequest, JobTimings } from '../types.js';

export abstract class Job<Result> {
  /** Settles the moment the request ends, even if a step with its rows is still running. */
  readonly result: Promise<Result>;
  readonly sender?: string;
  ended = false;
  startedAt?: number;
  private readonly submittedAt = performance.now();
  private readonly watching = new AbortController();
  private resolve!: (result: Result) => void;
  private reject!: (error: unknown) => void;

  constructor({ sender, signal, timeoutMs }: JobRequest) {
    this.sender = sender;
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    const cancel = (): void => this.finish(this.cancelled());
    // Not at once, as a subclass has no fields yet.
    if (signal?.aborted) queueMicrotask(cancel);
    signal?.addEventListener('abort', cancel, { signal: this.watching.signal });
    if (timeoutMs === undefined) return;
    const timer = setTimeout(() => {
      const stage = this.startedAt === undefined ? 'in the queue' : this.progress();
      const remedy = 'raise timeout_ms or ask for less';
      this.fail(new HexlingError('timeout', `the request's ${timeoutMs} ms ran out ${stage}; ${remedy}`));
    }, timeoutMs);
    this.watching.signal.addEventListener('abort', () => clearTimeout(timer));
  }

  get timings(): JobTimings {
    const now = performance.now();
    return { queueMs: (this.startedAt ?? now) - this.submittedAt, totalMs: now - this.submittedAt };
  }

  finish(result: Result): void {
    this.end();
    this.resolve(result);
  }

  fail(error: unknown): void {
    this.end();
    this.reject(error);
  }

  /** The result if it is cancelled now. */
  protected abstract cancelled(): Result;

  /** How far it has come, such as "after 3 of 8 texts". */
  protected abstract progress(): string;

  private end(): void {
    this.ended = true;
    this.watching.abort();
  }
}

/** Gives the job whose turn it is, if `accepts` says so. Otherwise that job keeps its place. */
export type Take<Item> = (accepts?: (job: Item) => boolean) => Item | undefined;

type AnyJob = Pick<Job<unknown>, 'sender' | 'ended' | 'startedAt' | 'fail'>;

export class JobQueue<Item extends AnyJob> {
  private readonly waiting = new FairQueue<Item>();
  /** Those of the turn under way. */
  private readonly taken = new Set<Item>();
  private looping = false;

  /** `turn` does a piece of one or several jobs, which it gets from `take`. Those that have not ended then queue again. */
  constructor(
    private readonly closed: AbortSignal,
    private readonly turn: (take: Take<Item>) => Promise<void>,
  ) {
    closed.addEventListener('abort', () => {
      for (const job of this.unfinished) job.fail(closed.reason);
    });
  }

  get counts(): { running: number; queued: number } {
    const { unfinished } = this;
    const queued = unfinished.filter(({ startedAt }) => startedAt === undefined).length;
    return { running: unfinished.length - queued, queued };
  }

  add(job: Item): void {
    if (this.closed.aborted) job.fail(this.closed.reason);
    this.waiting.add(job);
    if (!this.looping) void this.loop();
  }

  private get unfinished(): Item[] {
    return [...this.taken, ...this.waiting.items].filter(({ ended }) => !ended);
  }

  private take(accepts?: (job: Item) => boolean): Item | undefined {
    const [job] = this.waiting.items;
    if (!job || accepts?.(job) === false) return undefined;
    this.waiting.take();
    job.startedAt ??= performance.now();
    this.taken.add(job);
    return job;
  }

  private async loop(): Promise<void> {
    this.looping = true;
    for (await nextTurn(); this.waiting.items.length > 0; await nextTurn()) {
      await this.turn((accepts) => this.take(accepts)).catch((error: unknown) => {
        for (const job of this.taken) job.fail(error);
      });
      for (const job of this.taken) if (!job.ended) this.waiting.add(job);
      this.taken.clear();
    }
    this.looping = false;
  }
}
