/** Tells of a back end that could not be measured, and has it tried again as a quarantined one would be. */
import { FaultRecord } from '../../backend/quarantine.js';
import type { Ground } from './demands.js';

export class ProfileRetries {
  private readonly records = new Map<string, FaultRecord>();
  /** The kinds that are left out, each with the timer of its next try if it gets one. */
  private readonly waiting = new Map<string, NodeJS.Timeout | undefined>();

  constructor(
    private readonly ground: Pick<Ground, 'pool' | 'options'>,
    private readonly retry: (kind: string) => void,
  ) {}

  /** Only a service tries again: a command would have the measuring in the middle of its own work. */
  failed(kind: string, reason: string): void {
    const { pool, options } = this.ground;
    if (pool.closed) return;
    const record = this.records.get(kind) ?? new FaultRecord(pool.quarantinePolicy);
    this.records.set(kind, record);
    const waitMs = options.prepareInBackground ? record.add().waitMs : undefined;
    clearTimeout(this.waiting.get(kind));
    this.waiting.set(kind, waitMs === undefined ? undefined : pool.later(waitMs, () => this.release(kind)));
    const seconds = waitMs === undefined ? null : waitMs / 1000;
    const outlook = seconds === null ? '' : ` Next try in ${seconds} s.`;
    const message = `${kind} could not be measured, so the planner does without it: ${reason}.${outlook}`;
    options.onEvent?.({ type: 'profiling_failed', message, backend: kind, reason, retry_in_seconds: seconds });
  }

  /** Forgets a kind's failures, or everybody's, and tries it again at once. Returns those that were left out. */
  clear(kind?: string): string[] {
    if (kind === undefined) this.records.clear();
    else this.records.delete(kind);
    const cleared = [...this.waiting.keys()].filter((each) => kind === undefined || each === kind);
    for (const each of cleared) this.release(each);
    return cleared;
  }

  private release(kind: string): void {
    clearTimeout(this.waiting.get(kind));
    this.waiting.delete(kind);
    this.retry(kind);
  }
}
