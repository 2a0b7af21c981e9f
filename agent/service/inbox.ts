/** Judges the signed messages of one kind in turn, and keeps those that it refuses, to report and to judge again. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../errors.js';
import { claimsOf } from '../protocol/manifest.js';
import type { Refusal } from '../protocol/model-report.js';
import { problemOf } from '../protocol/problem.js';
import { SUBJECTS } from '../protocol/signing/signed.js';
import type { Role } from '../protocol/trust-list.js';
import type { Floor } from '../store/version-floors.js';
import { Mutex } from '../util/mutex.js';
import type { Agent, TargetMessage } from './agent.js';

// A refusal may not last: the clock is corrected, or the disk has room again.
const RECONSIDER_MS = 60_000;
const MOST_REFUSALS = 32;

export class Inbox {
  private readonly refused = new Map<string, { readonly message: TargetMessage; readonly refusal: Refusal }>();
  private readonly judging = new Mutex();

  constructor(
    private readonly agent: Agent,
    /** Also its section of `reported`. */
    private readonly kind: 'model' | 'trust' | 'config' | 'agent',
    private readonly admit: (message: TargetMessage) => Promise<void>,
  ) {
    const reconsider = (): Promise<void> =>
      this.judging.take(async () => {
        for (const { message } of [...this.refused.values()]) await this.consider(message);
      });
    agent.clock.on('set', reconsider);
    const timer = setInterval(reconsider, RECONSIDER_MS).unref();
    agent.events.once('stopping', () => clearInterval(timer));
    agent.onStop(() => this.judging.idle());
  }

  receive(message: TargetMessage): Promise<void> {
    return this.judging.take(() => this.consider(message));
  }

  private async consider(message: TargetMessage): Promise<void> {
    const { agent, kind, refused } = this;
    // It is retained, so the next start gets it.
    if (agent.signal.aborted) return;
    const { target, payload } = message;
    const earlier = refused.get(target)?.refusal;
    refused.delete(target);
    try {
      // An empty payload only clears the broker. It is not signed, so it withdraws nothing.
      if (payload.length > 0) await this.admit(message);
    } catch (error) {
      const { version, sha256 } = claimsOf(payload);
      const refusal = { target, version, sha256, ...problemOf(error) };
      if (refused.size >= MOST_REFUSALS) refused.delete([...refused.keys()][0]);
      refused.set(target, { message, refusal });
      if (!isDeepStrictEqual(refusal, earlier)) agent.emit({ type: `${kind}_refused`, ...refusal });
    }
    const refusals = [...refused.values()].map(({ refusal }) => refusal);
    agent.report(kind, { refused: refusals.length > 0 ? refusals : undefined });
  }
}

/** `floor` is what a lost record had accepted. Its own version passes: that is the retained message, which rebuilds it. */
export function requireNewer(agent: Agent, kind: Role, version: number, known?: Floor, floor?: Floor): void {
  const highest = known ?? floor;
  // A key that is no longer trusted must not have used up the versions.
  const binds = highest && (!highest.signed_by || agent.trust.allows(kind, highest.signed_by));
  if (!binds || (version >= highest.version && version !== known?.version)) return;
  const reason = `has version ${version}, and this device has accepted ${highest.version}`;
  const remedy = kind === 'model' ? 'Push a higher one, or use model rollback.' : 'Push a higher one.';
  throw new HexlingError('invalid_request', `The ${SUBJECTS[kind]} ${reason}. ${remedy}`);
}

export function requireUnexpired({ clock }: Agent, kind: Role, expires: string): void {
  if (Date.parse(expires) >= clock.now()) return;
  const remedy = "Run `hexling resign`; if this device's clock is wrong, send it the command clock.";
  throw new HexlingError('expired', `The ${SUBJECTS[kind]} expired at ${expires}. ${remedy}`);
}
