/**
 * Divides a run among threads without a leader. All walk the same list of jobs and draw tasks from one counter, so a
 * slow core simply does fewer. A task starts once every task of the earlier jobs is done.
 */
import type { Claims } from './claims.js';

export interface Job {
  readonly tasks: number;
  /** Bytes of weights and state that the job reads, for pacing. */
  readonly bytes: number;
  /** Most consecutive tasks that one call takes. Without it, `count` is always 1. */
  readonly joins?: number;
  run(task: number, count: number): void;
}

export interface Pace {
  readonly bytesPerSecond: number;
  /** `clock()` when the run began. Each thread has its own copy, and moves it on after a stall. */
  start: number;
}

// Each on its own cache line.
const NEXT = 0;
const DONE = 32;
const SLEEPERS = 64;
const ABORTED = 65;

/** Some tens of microseconds: longer than a decode stage's tail, and shorter than going to sleep and waking. */
const SPINS = 4000;
/** Sleeping for less costs more in wake-ups than it evens out. */
const SHORTEST_PAUSE_MS = 6;
/** Making up for more lost time than this would be a burst. */
const MOST_CREDIT_MS = 4;

/** Milliseconds on a clock that all threads share. */
export function clock(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

export function createCounters(): Int32Array {
  return new Int32Array(new SharedArrayBuffer(4 * 96));
}

/** Lets every thread leave the current run. */
export function abort(counters: Int32Array): void {
  Atomics.store(counters, ABORTED, 1);
  Atomics.notify(counters, ABORTED);
  Atomics.store(counters, DONE, 2 ** 30);
  Atomics.notify(counters, DONE);
}

function waitForTasks(counters: Int32Array, count: number): void {
  for (let spin = 0; spin < SPINS; spin++) if (Atomics.load(counters, DONE) >= count) return;
  Atomics.add(counters, SLEEPERS, 1);
  for (let done = Atomics.load(counters, DONE); done < count; done = Atomics.load(counters, DONE)) {
    Atomics.wait(counters, DONE, done);
  }
  Atomics.sub(counters, SLEEPERS, 1);
}

function pause(counters: Int32Array, pace: Pace, bytesRead: number, shortest: number): void {
  const early = pace.start + (1000 * bytesRead) / pace.bytesPerSecond - clock();
  if (early > shortest) Atomics.wait(counters, ABORTED, 0, early);
  else if (early < -MOST_CREDIT_MS) pace.start -= early + MOST_CREDIT_MS;
}

/** Does this thread's part. The counters must be zero when the first thread begins. */
export function work(counters: Int32Array, claims: Claims, jobs: readonly Job[], pace?: Pace): void {
  let first = 0;
  let bytesRead = 0;
  for (const job of jobs) {
    const end = first + job.tasks;
    let done = 0;
    for (let ticket = Atomics.load(counters, NEXT); ticket < end; ticket = Atomics.load(counters, NEXT)) {
      // A task is left to others only while one of them is at work, and so sure to come by.
      const count = claims.claim(end - ticket, job.joins) || Number(Atomics.load(counters, DONE) >= ticket);
      if (count > 0 && Atomics.compareExchange(counters, NEXT, ticket, ticket + count) !== ticket) continue;
      if (done === 0 || count === 0) waitForTasks(counters, count > 0 ? first : end);
      if (count === 0) break;
      if (pace) pause(counters, pace, bytesRead + (job.bytes * (ticket - first)) / job.tasks, SHORTEST_PAUSE_MS);
      if (counters[ABORTED]) return;
      job.run(ticket - first, count);
      done += count;
      const last = Atomics.add(counters, DONE, count) + count === end;
      if (last && Atomics.load(counters, SLEEPERS) > 0) Atomics.notify(counters, DONE);
    }
    if (counters[ABORTED]) return;
    if (job.joins) claims.learn(done, job.tasks);
    first = end;
    bytesRead += job.bytes;
  }
  if (pace) pause(counters, pace, bytesRead, 0);
}
