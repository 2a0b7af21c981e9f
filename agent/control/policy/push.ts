/** The operator's side: publishes a target's policy, and hears what each device makes of it. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import type { ClientLink } from '../client/connect.js';
import { isOnline, type Member, Roster } from '../fleet/roster.js';
import { describeTarget, type Target, targetTopic } from '../protocol/topics.js';
import type { Key } from '../signing/keys.js';
import { sign } from '../signing/signed.js';
import { claimsOf } from './admit.js';
import { digestOf } from './report.js';
import { type Policy, policySchema } from './schema.js';

export interface Outcome {
  readonly device: string;
  /** `pending`: it is online, and has yet to say. */
  readonly state: 'applied' | 'refused' | 'pending' | 'offline';
  readonly key?: string;
  readonly message?: string;
}

export interface PushOptions {
  readonly key?: Key;
  /** Publishes whatever the version. */
  readonly force?: boolean;
  /** 0 waits for nobody. */
  readonly timeoutMs: number;
}

export interface Pushed {
  readonly target: string;
  readonly version: number;
  readonly devices: readonly Outcome[];
}

function outcomeOf(member: Member, target: string, digest: string): Outcome {
  const { accepted, refused } = member.reported.policy ?? {};
  const device = member.id;
  const refusal = refused?.find((each) => each.target === target && each.digest === digest);
  if (refusal) return { device, state: 'refused', key: refusal.key, message: refusal.message };
  if (accepted?.[target]?.digest === digest) return { device, state: 'applied' };
  return { device, state: isOnline(member) ? 'pending' : 'offline' };
}

/** The highest version that counts: one that a device has accepted, or the broker's unless it was only refused. */
function highestVersion(members: readonly Member[], target: string, retained: Buffer): number {
  const states = members.map((member) => outcomeOf(member, target, digestOf(retained)).state);
  const onBroker = states.includes('refused')
    ? undefined
    : policySchema.safeParse(claimsOf(retained).body).data?.version;
  return Math.max(onBroker ?? -1, ...members.map(({ reported }) => reported.policy?.accepted?.[target]?.version ?? -1));
}

/** Without a policy it publishes one that has no keys: unlike an empty payload, that is signed, and waits for absent devices. */
export async function pushPolicy(
  connection: ClientLink,
  to: Target,
  given: Policy | undefined,
  { key, force, timeoutMs }: PushOptions,
): Promise<Pushed> {
  const { link, root } = connection;
  const target = targetTopic(root, to);
  const topic = `${target}/policy`;
  let retained: Buffer = Buffer.alloc(0);
  await link.subscribe(topic, (message) => {
    retained = message.payload;
  }).made;
  const roster = await Roster.watch(connection, to);

  // Devices would refuse it, and it would still take the place of the good one on the broker.
  const highest = highestVersion(roster.members, target, retained);
  const policy = given ?? { version: Math.max(highest, 0) + 1 };
  const present = policySchema.safeParse(claimsOf(retained).body).data;
  const differs = present?.version === policy.version && !isDeepStrictEqual(present, policy);
  if (!force && (policy.version < highest || (policy.version === highest && differs))) {
    const reason = `The policy has version ${policy.version}, and ${describeTarget(to)} is at version ${highest}`;
    throw new HexlingError('invalid_request', `${reason}. Raise the version to ${highest + 1}.`);
  }

  const payload = key ? await sign(policy, { kind: 'policy', target }, key) : JSON.stringify(policy);
  if ((await link.publish({ topic, payload, retain: true })) !== 'sent') {
    throw new HexlingError('broker_failed', `The broker did not take ${topic}. Check its access rules.`);
  }
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const devices = roster.members.map((member) => outcomeOf(member, target, digestOf(payload)));
    const leftMs = deadline - performance.now();
    if (leftMs <= 0 || devices.every(({ state }) => state !== 'pending'))
      return { target, version: policy.version, devices };
    await roster.nextChange(leftMs);
  }
}
