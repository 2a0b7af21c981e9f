/** The prompts that a device has taken and not yet answered, and whether it takes another. */
import { HexlingError } from '../../errors.js';
import type { Route } from './address.js';

export interface Job {
  readonly sender?: string;
  readonly cancel: AbortController;
  /** Of resends that came while it ran. */
  readonly otherRoutes: Map<string, Route>;
  ended?: Promise<void>;
  /** To the other members of its group. */
  handover?: 'offered' | 'taken';
}

export class PromptQueue {
  /** Why the device takes no prompt just now. The sender is invited to retry. */
  readonly pauses = new Set<HexlingError>();
  private readonly jobs = new Map<string, Job>();

  /** `limit` counts those beyond the first. */
  constructor(
    private readonly limit: number,
    private readonly onEmpty: () => void,
  ) {}

  get size(): number {
    return this.jobs.size;
  }

  reasonToRefuse(sender?: string): HexlingError | undefined {
    const [pause] = this.pauses;
    if (pause || this.size <= this.limit || this.isCrowdedOut(sender)) return pause;
    return new HexlingError('queue_full', `The queue is full, with ${this.size} prompts. Send this one again later.`);
  }

  add(id: string, sender?: string): Job {
    const job = { sender, cancel: new AbortController(), otherRoutes: new Map() };
    this.jobs.set(id, job);
    return job;
  }

  get(id: string): Job | undefined {
    return this.jobs.get(id);
  }

  remove(id: string): void {
    this.jobs.delete(id);
    if (this.size === 0) this.onEmpty();
  }

  async whenIdle(): Promise<void> {
    while (this.size > 0) await Promise.all([...this.jobs.values()].map((job) => job.ended));
  }

  /** One sender must not shut the others out by filling the queue, so they may fill it once more. */
  private isCrowdedOut(sender?: string): boolean {
    const counts = new Map<string | undefined, number>();
    for (const job of this.jobs.values()) counts.set(job.sender, 1 + (counts.get(job.sender) ?? 0));
    return this.size <= 2 * this.limit && 2 * (1 + (counts.get(sender) ?? 0)) <= Math.max(...counts.values());
  }
}
