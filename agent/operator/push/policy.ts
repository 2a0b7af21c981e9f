/** The operator's side: publishes a target's policy, and hears what each device makes of it. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import { leavesOf } from '../../protocol/policy/layers.js';
import { claimsOf, digestOf } from '../../protocol/policy/payload.js';
import { type Policy, policySchema } from '../../protocol/policy/schema.js';
import type { Key } from '../../protocol/signing/keys.js';
import { claimedHeader, looksSigned, sign, type Verified, verifyOwn } from '../../protocol/signing/signed.js';
import { readStage } from '../../protocol/stage.js';
import { describeTarget, type Target, targetTopic } from '../../protocol/topics.js';
import type { ClientLink } from '../client/connect.js';
import { isOnline, type Member, Roster } from '../fleet/roster.js';
import { RetainedTopic } from './retained-topic.js';
import { MOST_CLAIMED_VERSION, pushVersioned } from './versioned-push.js';

export interface Outcome {
  readonly device: string;
  /** `pending`: it is online, and has yet to say. */
  readonly state: 'applied' | 'overridden' | 'refused' | 'pending' | 'offline';
  /** The stronger targets that give some of its keys other values. */
  readonly by?: readonly string[];
  readonly key?: string;
  readonly message?: string;
}

export interface PushOptions {
  readonly key?: Key;
  /** Publishes whatever the version, and unsigned over a signed one. */
  readonly force?: boolean;
  /** 0 waits for nobody. */
  readonly timeoutMs: number;
}

export interface Pushed {
  readonly target: string;
  readonly version: number;
  readonly devices: readonly Outcome[];
}

/** The keys of `policy` that have another value on the device, each with the target that sets it. */
function overridesOf({ reported }: Member, target: string, { version, ...directives }: Policy): [string, string][] {
  const inForce = new Map(leavesOf(reported.policy ?? {}));
  return leavesOf(directives).flatMap(([key, value]) => {
    const source = reported.policy?.sources?.[key] ?? target;
    return source === target || isDeepStrictEqual(value, inForce.get(key)) ? [] : [[key, source]];
  });
}

export function outcomeOf(member: Member, target: string, digest: string, policy: Policy): Outcome {
  const { accepted, refused } = member.reported.policy ?? {};
  const device = member.id;
  const refusal = refused?.find((each) => each.target === target && each.digest === digest);
  if (refusal) return { device, state: 'refused', key: refusal.key, message: refusal.message };
  if (accepted?.[target]?.digest !== digest) return { device, state: isOnline(member) ? 'pending' : 'offline' };
  const overrides = overridesOf(member, target, policy);
  if (overrides.length === 0) return { device, state: 'applied' };
  const by = [...new Set(overrides.map(([, source]) => source))];
  return { device, state: 'overridden', by, message: overrides.map(([key]) => key).join(', ') };
}

/** The versions that bind the next push. A signed one replaces, at any version, what no trusted key signed. */
function versionsTaken(members: readonly Member[], target: string, isSigned: boolean): number[] {
  return members.flatMap(({ reported: { policy, trusted_keys: keys = [] } }) => {
    const receipt = policy?.accepted?.[target];
    const isFree = isSigned && keys.length > 0 && !keys.includes(receipt?.signed_by ?? '');
    return receipt && !isFree ? [receipt.version] : [];
  });
}

/** The policy before the retained one. Only what our own key has signed is signed again. */
function previousOf(retained: Buffer, target: string, members: readonly Member[], key?: Key, ours?: Verified): Policy {
  const receipts = members.flatMap(({ reported }) => reported.policy?.accepted?.[target] ?? []);
  const previous = key ? ours?.previous : receipts.find(({ digest }) => digest === digestOf(retained))?.previous;
  const policy = policySchema.safeParse(previous).data;
  if (policy) return policy;
  const cause = looksSigned(retained) && !ours ? 'Give the --key that signed the present one, or push' : 'Push';
  throw new HexlingError('usage', `No earlier policy is known for ${target}. ${cause} the one that you want.`);
}

/** A withdrawal is a policy that has no keys: unlike an empty payload, that is signed, and waits for absent devices. */
export async function pushPolicy(
  connection: ClientLink,
  to: Target,
  wanted: Policy | 'withdraw' | 'rollback',
  { key, force, timeoutMs }: PushOptions,
): Promise<Pushed> {
  const target = targetTopic(connection.root, to);
  const topic = await RetainedTopic.watch(connection.link, `${target}/policy`);
  const roster = await Roster.watch(connection, to);
  const policyIn = (payload: Buffer): Policy | undefined =>
    key && !looksSigned(payload) ? undefined : policySchema.safeParse(claimsOf(payload).body).data;

  // Devices would refuse a version that is too low, and it would still take the place of the good one on the broker.
  const retained = topic.readSettled();
  const present = policyIn(retained);
  // So would an unsigned one, and devices that are away would then never get the signed one.
  const holdsSigned = ({ reported }: Member): boolean => !!reported.policy?.accepted?.[target]?.signed_by;
  if (!key && !force && looksSigned(retained) && roster.members.some(holdsSigned)) {
    const remedy = 'Give --key, or --force if the devices take unsigned ones.';
    throw new HexlingError('usage', `The policy of ${describeTarget(to)} is signed. ${remedy}`);
  }
  const isRefused = (member: Member): boolean =>
    !!present && outcomeOf(member, target, digestOf(retained), present).state === 'refused';
  const taken = versionsTaken(roster.members, target, key !== undefined);
  if (present && !roster.members.some(isRefused)) taken.push(present.version);
  const highest = Math.max(-1, ...taken.filter((each) => each < MOST_CLAIMED_VERSION));
  const given = typeof wanted === 'string' ? undefined : wanted;
  const ours = key && (await verifyOwn(retained, { kind: 'policy', target }, key));
  const earlier = wanted === 'rollback' ? previousOf(retained, target, roster.members, key, ours) : {};
  const policy = given ?? { ...earlier, version: Math.max(highest, 0) + 1 };
  // Neither a repeat nor a policy that devices refused is something to go back to.
  const isSkipped =
    isDeepStrictEqual(ours?.body, policy) || (roster.members.length > 0 && roster.members.every(isRefused));
  const previous = retained.length === 0 ? { version: 0 } : isSkipped ? ours?.previous : ours?.body;
  const differs = present?.version === policy.version && !isDeepStrictEqual(present, policy);
  if (!force && (policy.version < highest || (policy.version === highest && differs))) {
    const reason = `The policy has version ${policy.version}, and ${describeTarget(to)} is at version ${highest}`;
    throw new HexlingError('invalid_request', `${reason}. Raise the version to ${highest + 1}.`);
  }

  const { version, payload } = await pushVersioned(topic, {
    version: policy.version,
    isFixed: given !== undefined,
    async payloadOf(each) {
      const body = { ...policy, version: each };
      return key ? sign(body, { kind: 'policy', target }, key, previous) : JSON.stringify(body);
    },
    versionOf: (other) => (isDeepStrictEqual(policyIn(other), policy) ? undefined : policyIn(other)?.version),
  });
  const outcomes = (): Outcome[] =>
    roster.members.map((member) => outcomeOf(member, target, digestOf(payload), policy));
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    if (await topic.isReplaced()) {
      throw new HexlingError(
        'interrupted',
        'Another push has replaced this one. See `hexling fleet` for what is in force.',
      );
    }
    const [devices, leftMs] = [outcomes(), deadline - performance.now()];
    if (leftMs <= 0 || devices.every(({ state }) => state !== 'pending')) return { target, version, devices };
    await roster.nextChange(Math.min(1000, leftMs));
  }
}

export interface Shown {
  readonly target: string;
  /** Null if the broker retains none, or none that is valid. */
  readonly policy: Policy | null;
  /** As the message claims. Each device has checked it for itself. */
  readonly signed_by: string | null;
  /** The policy that a rollout has given to some of the devices. */
  readonly staged?: Policy;
  readonly devices: readonly (Outcome & { readonly in_force: object })[];
}

export async function showPolicy(connection: ClientLink, to: Target): Promise<Shown> {
  const target = targetTopic(connection.root, to);
  const topic = await RetainedTopic.watch(connection.link, `${target}/policy`);
  const { members } = await Roster.watch(connection, to);
  const retained = topic.read();
  const stage = readStage(retained);
  const policyIn = (payload: Buffer): Policy | undefined => policySchema.safeParse(claimsOf(payload).body).data;
  const settled = stage ? Buffer.from(stage.previous ?? '') : retained;
  const devices = members.map((member) => {
    const payload = stage?.devices.includes(member.id) ? Buffer.from(stage.next) : settled;
    const { version, sources, accepted, pending, refused, ...in_force } = member.reported.policy ?? {};
    const outcome = outcomeOf(member, target, digestOf(payload), policyIn(payload) ?? { version: 0 });
    return { ...(payload.length > 0 ? outcome : { device: member.id, state: 'applied' as const }), in_force };
  });
  const staged = stage && policyIn(Buffer.from(stage.next));
  return {
    target,
    policy: policyIn(settled) ?? null,
    signed_by: claimedHeader(settled).signer ?? null,
    staged,
    devices,
  };
}
