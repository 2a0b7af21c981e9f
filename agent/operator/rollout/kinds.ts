/** What a rollout needs to know of each kind of change: its versions, how to revert it, and how far a device has come. */
import { HexlingError } from '../../errors.js';
import { manifestSchema } from '../../protocol/manifest.js';
import { parseScope } from '../../protocol/model-name.js';
import { digestOf } from '../../protocol/policy/payload.js';
import { policySchema } from '../../protocol/policy/schema.js';
import { updatesOf } from '../../protocol/reported.js';
import type { RolloutKind } from '../../protocol/rollout.js';
import type { Key } from '../../protocol/signing/keys.js';
import { readUnverified } from '../../protocol/signing/signed.js';
import type { Member } from '../fleet/roster.js';
import { progressOf as modelProgressOf } from '../push/follow.js';
import { outcomeOf } from '../push/policy.js';
import { MOST_CLAIMED_VERSION } from '../push/versioned-push.js';

export type Body = Record<string, unknown>;

export interface Progress {
  /** `fetching` cannot have done a device any harm yet, and `switching` can. */
  readonly state: 'pending' | 'fetching' | 'switching' | 'active' | 'overridden' | 'unsupported' | 'failed';
  readonly message?: string;
  /** It is fetching, and the message says why nothing comes. */
  readonly isStuck?: boolean;
}

/** An agent that knows stages reports this section. */
export const takesStages = ({ reported }: Member): boolean => reported.trust !== undefined;

/** False only if devices tell their roles, and none gives the key this one. */
export function mayBeTrusted({ id }: Key, role: string, members: readonly Member[]): boolean {
  const rolesOf = ({ reported }: Member): readonly string[] | undefined =>
    reported.trust?.roles?.[id] ?? (!reported.trust && reported.trusted_keys?.includes(id) ? [role] : undefined);
  // A device with no key at all takes any policy.
  const takesAny = ({ reported }: Member): boolean =>
    role === 'policy' && !reported.trusted_keys?.length && !reported.trust?.root;
  return members.length === 0 || members.some((member) => rolesOf(member)?.includes(role) || takesAny(member));
}

export function versionsAccepted(kind: RolloutKind, members: readonly Member[], scope: string): number[] {
  const { name } = parseScope(scope);
  const versions = members.flatMap(({ reported }) => {
    if (kind === 'model') return updatesOf(reported, name).accepted?.[scope] ?? [];
    return (kind === 'policy' ? reported.policy?.accepted : reported[kind]?.targets)?.[scope]?.version ?? [];
  });
  return versions.filter((version) => version < MOST_CLAIMED_VERSION);
}

/** The body, without a version or an expiry, that brings back what `present` says, or what holds without it. */
export function undoOf(kind: RolloutKind, change: Body, present: Body | undefined): Body {
  const { version, expires, trial, ...kept } = present ?? {};
  if (kind === 'policy') return kept;
  if (kind === 'config') return { settings: {}, ...kept };
  if (!present || present.withdrawn) return { withdrawn: true, ...(kind === 'model' && { undo: change.sha256 }) };
  if (kind === 'agent') return { ...kept, rollback: true };
  if (Number(present.rollout ?? 100) === 100) return kept;
  const cause = `The present manifest is for ${present.rollout}% of the devices, so a revert could not reach them all`;
  throw new HexlingError('usage', `${cause}. Push it to all of them, or withdraw it.`);
}

function modelProgress(member: Member, scope: string, body: unknown): Progress {
  const manifest = manifestSchema.parse(body);
  const model = updatesOf(member.reported, parseScope(scope).name);
  // What it last said counts, online or not.
  const { state, message, percent, by } = modelProgressOf(
    { ...member, state: 'ready', heardAt: performance.now() },
    scope,
    manifest,
  );
  if (state === 'withdrawn') {
    const isLeaving = model.target === scope || (model.update && !['active', 'held'].includes(model.update.state));
    return { state: isLeaving ? 'switching' : 'active' };
  }
  if (state === 'overridden') return by ? { state, message: `by ${by}` } : { state: 'active' };
  if (['failed', 'rolled_back', 'refused', 'superseded'].includes(state))
    return { state: 'failed', message: message ?? state };
  if (['loading', 'trial', 'switching'].includes(state)) return { state: 'switching' };
  if (state === 'active' || state === 'pending') return { state };
  return {
    state: 'fetching',
    isStuck: message !== undefined,
    message: message ?? (percent === undefined ? undefined : `${10 * Math.floor(percent / 10)}%`),
  };
}

function policyProgress(member: Member, scope: string, body: unknown, token: string): Progress {
  const { state, message, by } = outcomeOf(member, scope, digestOf(token), policySchema.parse(body));
  if (state === 'refused') return { state: 'failed', message };
  if (state === 'overridden') return { state, message: `${message}, by ${by}` };
  return { state: state === 'applied' ? 'active' : 'pending' };
}

export function progressOf(kind: RolloutKind, member: Member, scope: string, token: string): Progress {
  const body = readUnverified(Buffer.from(token)) as Body;
  if (kind === 'model') return modelProgress(member, scope, body);
  if (kind === 'policy') return policyProgress(member, scope, body, token);
  if (!takesStages(member)) return { state: 'unsupported', message: 'Its agent must first be upgraded by hand.' };
  const { targets, refused } = member.reported[kind] ?? {};
  const refusal = refused?.find(({ target, version }) => target === scope && version === body.version);
  if (refusal) return { state: 'failed', message: refusal.message };
  const standing = targets?.[scope];
  if (!standing || standing.version !== body.version) return { state: 'pending' };
  const { state, error, percent } = standing;
  if (state === 'failed' || state === 'rolled_back') return { state: 'failed', message: error?.message };
  if (state === 'waiting' || state === 'downloading') {
    return {
      state: 'fetching',
      isStuck: error !== undefined,
      message: error?.message ?? (percent === undefined ? undefined : `${percent}%`),
    };
  }
  return { state: state === 'trial' ? 'switching' : state };
}
