/** The compute threads, as the event loop sees them: one command at a time, and a promise for its end. */
import { Worker } from 'node:worker_threads';
import { liveness } from '../../device/liveness.js';
import { HexlingError, messageOf } from '../../errors.js';
import { packagePath } from '../../util/package-path.js';
import type { SessionOptions } from '../backend.js';
import { COMPILE_MS } from '../plugin/deadline.js';
import { abort, createCounters } from './jobs.js';
import type { Command, Reply, ThreadSetup } from './thread.js';

/** A thread makes only short-lived objects, so a small young generation saves memory and costs no time. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 3 };

const usualMs = (): number => COMPILE_MS;

export class ThreadPool {
  private readonly counters = createCounters();
  private readonly workers: Worker[] = [];
  private readonly waiting = new Map<Worker, (reply: Reply) => void>();
  private failure: string | undefined;

  constructor(session: SessionOptions) {
    try {
      for (let thread = 0; thread < session.threads; thread++) this.start({ thread, counters: this.counters, session });
    } catch (cause) {
      void this.close();
      const remedy = 'use fewer threads, or raise the limit on tasks (TasksMax, ulimit -u)';
      throw new HexlingError(
        'backend_failed',
        `cpu: cannot start ${session.threads} threads (${messageOf(cause)}); ${remedy}`,
        { cause },
      );
    }
  }

  async onAll(command: Command, allowedMs = usualMs): Promise<void> {
    await liveness.during(this.send(this.workers, command), allowedMs);
  }

  async onFirst<Result>(command: Command): Promise<Result> {
    return (await liveness.during(this.send(this.workers.slice(0, 1), command), usualMs)) as Result;
  }

  async close(): Promise<void> {
    this.fail('it is closed');
    await Promise.all(this.workers.map((worker) => worker.terminate()));
  }

  private start(workerData: ThreadSetup): void {
    const script = packagePath('dist/agent/backend/cpu/thread.js');
    const worker = new Worker(script, { workerData, execArgv: [], resourceLimits: RESOURCE_LIMITS });
    worker.on('message', (reply: Reply) => this.waiting.get(worker)?.(reply));
    worker.on('error', (error) => this.fail(`a thread failed: ${error.message}`));
    worker.on('exit', () => this.fail('a thread ended'));
    this.workers.push(worker);
  }

  private async send(workers: readonly Worker[], command: Command): Promise<unknown> {
    if (this.waiting.size > 0) throw new HexlingError('internal', 'cpu: called while another call is running');
    if (this.failure) throw new HexlingError('backend_failed', this.failure);
    this.counters.fill(0);
    const ask = (worker: Worker): Promise<Reply> =>
      new Promise((resolve) => {
        this.waiting.set(worker, resolve);
        worker.postMessage(command);
      });
    // Every reply is awaited, even after an error: the counters may be reset only when all threads are idle.
    const replies = await Promise.all(workers.map(ask)).finally(() => this.waiting.clear());
    for (const reply of replies) if ('code' in reply) throw new HexlingError(reply.code, reply.message);
    return 'value' in replies[0] ? replies[0].value : undefined;
  }

  private fail(reason: string): void {
    this.failure ??= `cpu: ${reason}`;
    abort(this.counters);
    for (const resolve of this.waiting.values()) resolve({ code: 'backend_failed', message: this.failure });
  }
}
