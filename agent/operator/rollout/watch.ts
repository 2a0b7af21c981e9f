/** Follows the devices that a rollout has touched, and says of each whether it is well. */
import type { Baseline, RolloutKind } from '../../protocol/rollout.js';
import { isOnline, type Member } from '../fleet/roster.js';
import { declineOf, pauseOf } from './health.js';
import { type Progress, progressOf } from './kinds.js';

export interface Verdict {
  readonly device: string;
  /** `offline`: it went away before the change could have harmed it. `soaking`: it has the change, and must be heard again. */
  readonly state: Progress['state'] | 'offline' | 'soaking';
  readonly message?: string;
}

export interface WatchOptions {
  readonly kind: RolloutKind;
  readonly scope: string;
  readonly token: string;
  readonly graceMs: number;
  /** A percentage. */
  readonly mostSlowdown: number;
}

export class Watch {
  /** When every device was last asked for fresh figures, if the present soak has come to that. */
  calledAt?: number;
  /**
   * Which devices count as offline if they are away and have not reported the change. It might have killed them first:
   * any that a stage names, and until a stage has passed, any that has been online.
   */
  excused: 'none' | 'never online' | 'all' = 'none';
  private readonly seenOnline = new Set<string>();
  private readonly quietSince = new Map<string, number>();
  private readonly pendingSince = new Map<string, number>();
  /** The boot in which each was first seen with the change in force. */
  private readonly boots = new Map<string, string | undefined>();
  private readonly failures = new Map<string, string>();

  constructor(private readonly options: WatchOptions) {}

  /** While our own link is down, silence says nothing of the devices. */
  forgiveSilence(): void {
    this.quietSince.clear();
    this.pendingSince.clear();
    this.calledAt = undefined;
  }

  fail(device: string, message: string): void {
    this.failures.set(device, message);
  }

  /** A failure stands, also if the device recovers. */
  judge(member: Member, before: Baseline = {}): Verdict {
    const { id: device } = member;
    const failure = this.failures.get(device);
    const verdict =
      failure === undefined ? this.examine(member, before) : ({ state: 'failed', message: failure } as const);
    if (verdict.state === 'failed') this.failures.set(device, verdict.message ?? 'it gave no reason');
    return { device, ...verdict };
  }

  private examine(member: Member, before: Baseline): Omit<Verdict, 'device'> {
    const { kind, scope, token, graceMs, mostSlowdown } = this.options;
    const { id } = member;
    const { isStuck = false, ...progress } = progressOf(kind, member, scope, token);
    const { state } = progress;
    const failed = (message: string) => ({ state: 'failed', message }) as const;
    const hasLasted = (since: Map<string, number>, holds: boolean): boolean => {
      if (!holds) since.delete(id);
      else if (!since.has(id)) since.set(id, performance.now());
      return performance.now() - (since.get(id) ?? Number.POSITIVE_INFINITY) >= graceMs;
    };
    const silent = failed(`it has been silent for ${graceMs / 1000} s`);
    const isAway = !isOnline(member);
    const isSilent = hasLasted(this.quietSince, isAway);
    const isIgnoring = hasLasted(this.pendingSince, (state === 'pending' || isStuck) && !isAway);

    if (!isAway) this.seenOnline.add(id);
    const isExcused = this.excused === 'all' || (this.excused === 'never online' && !this.seenOnline.has(id));
    // Policies and settings are overridden key by key, so the rest of one may still do harm.
    const hasIt = state === 'active' || (state === 'overridden' && (kind === 'policy' || kind === 'config'));

    if (state === 'failed' || state === 'unsupported' || (state === 'overridden' && !hasIt)) return progress;
    if (isAway && (state === 'fetching' || (state === 'pending' && isExcused))) return { state: 'offline' };
    if (isSilent) return silent;
    const cause = progress.message ?? "Check the broker's access rules.";
    if (isIgnoring) return failed(`it has not taken the change in ${graceMs / 1000} s. ${cause}`);
    if (!hasIt || isAway) {
      return this.boots.has(id) && !isAway
        ? failed('it restarted, or left the change')
        : { ...progress, state: hasIt ? 'soaking' : state };
    }
    // Its report comes before its status, which may still be that of the run before.
    if (member.state === 'ready' && member.figuresAt !== undefined && !this.boots.has(id))
      this.boots.set(id, member.bootId);
    if (this.boots.has(id) && this.boots.get(id) !== member.bootId) return failed('it restarted');
    const pause = before.paused ? undefined : pauseOf(member);
    if (pause) return failed(`it paused: ${pause}`);

    const { calledAt } = this;
    if (calledAt === undefined) return progress;
    if ((member.figuresAt ?? 0) < calledAt)
      return performance.now() - calledAt >= graceMs ? silent : { state: 'soaking' };
    const decline = declineOf(member, before, mostSlowdown);
    return decline ? failed(decline) : progress;
  }
}
