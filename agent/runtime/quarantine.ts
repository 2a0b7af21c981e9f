/** Which back ends are out of use after a failure, and when each is tried again. */
import type { BackendFault } from '../backend/fault.js';
import type { QuarantineStatus } from './status.js';

export interface QuarantinePolicy {
  /** After the first fault. Each further fault doubles it. */
  readonly backoffMs: number;
  /** Past this many, the back end stays out until its quarantine is cleared. A stuck process may pile up with each. */
  readonly restarts: number;
  /** A back end that lasts this long starts with a clean record. */
  readonly forgetMs: number;
}

const DEFAULT_POLICY: QuarantinePolicy = { backoffMs: 30_000, restarts: 5, forgetMs: 3_600_000 };

/** What is out: a whole back end after a `fault`, or else only one use of it, such as profiling a model. */
export interface Subject {
  readonly backend: string;
  readonly fault?: BackendFault;
  /** Tries it again, and then calls `release` or `add`. */
  retry(): void;
}

interface FaultRecord {
  faults: number;
  dueAt: number;
  out?: Subject;
  timer?: NodeJS.Timeout;
}

export class Quarantine {
  private readonly records = new Map<string, FaultRecord>();
  private readonly policy: QuarantinePolicy;

  constructor(policy: Partial<QuarantinePolicy> = {}) {
    this.policy = { ...DEFAULT_POLICY, ...policy };
  }

  /** Of whole back ends. */
  list(): QuarantineStatus[] {
    return [...this.records.values()].flatMap(({ out, faults }) => {
      if (!out?.fault) return [];
      const { backend, kind: cause, message: reason } = out.fault;
      return { backend, cause, reason, faults, permanent: faults > this.policy.restarts };
    });
  }

  of(backend: string): QuarantineStatus | undefined {
    return this.list().find((each) => each.backend === backend);
  }

  /** `retryInSeconds` is null once the restarts are used up. */
  add(key: string, subject: Subject): { faults: number; retryInSeconds: number | null } {
    const { backoffMs, restarts, forgetMs } = this.policy;
    const [now, before] = [performance.now(), this.records.get(key)];
    const faults = before && now - before.dueAt <= forgetMs ? before.faults + 1 : 1;
    const waitMs = backoffMs * 2 ** (faults - 1);
    clearTimeout(before?.timer);
    const timer = faults > restarts ? undefined : setTimeout(subject.retry, waitMs).unref();
    this.records.set(key, { faults, dueAt: now + waitMs, out: subject, timer });
    return { faults, retryInSeconds: timer ? waitMs / 1000 : null };
  }

  /** Keeps it out with no further try, until it is cleared. */
  hold(key: string, subject: Subject): void {
    this.records.set(key, { faults: 0, dueAt: 0, out: subject });
  }

  /** It is back in use. Its faults still count against it for a while. */
  release(key: string): void {
    const record = this.records.get(key);
    clearTimeout(record?.timer);
    if (record) record.out = undefined;
  }

  forget(key: string): void {
    this.release(key);
    this.records.delete(key);
  }

  /** Forgets a back end's faults, or everybody's, and tries it again at once. Returns those that were out. */
  clear(backend?: string): string[] {
    const cleared = new Set<string>();
    for (const record of [...this.records.values()]) {
      const { out, timer } = record;
      if (backend !== undefined && out?.backend !== backend) continue;
      clearTimeout(timer);
      record.faults = 0;
      if (out) cleared.add(out.backend);
      out?.retry();
    }
    return [...cleared];
  }
}
