/** The operator's side of a trust list: publishes it, and hears what each device makes of it. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import { claimedHeader, readUnverified } from '../../protocol/signing/signed.js';
import { describeTarget, type Target, targetTopic } from '../../protocol/topics.js';
import { keysOf, trustListSchema } from '../../protocol/trust-list.js';
import type { ClientLink } from '../client/connect.js';
import { purposeOf, Retained } from '../fleet/retained.js';
import { isOnline, type Member, Roster } from '../fleet/roster.js';
import type { Outcome } from './policy.js';
import { RetainedTopic } from './retained-topic.js';

export interface PushedList {
  readonly target: string;
  readonly version: number;
  readonly devices: readonly Outcome[];
  /** Retained messages that the list's keys do not vouch for, so that a new board would refuse them. */
  readonly to_resign: readonly string[];
}

const versionOf = ({ reported }: Member): number => Object.values(reported.trust?.targets ?? {})[0]?.version ?? 0;

function outcomeOf(member: Member, target: string, version: number, roles: object): Outcome {
  const { id: device, reported } = member;
  const refusal = reported.trust?.refused?.find((each) => each.target === target && each.version === version);
  if (refusal) return { device, state: 'refused', message: refusal.message };
  if (versionOf(member) === version && isDeepStrictEqual(reported.trust?.roles, roles))
    return { device, state: 'applied' };
  if (!isOnline(member)) return { device, state: 'offline' };
  return reported.trust
    ? { device, state: 'pending' }
    : { device, state: 'refused', message: 'Its agent knows no trust lists. Upgrade it.' };
}

export async function pushTrustList(
  connection: ClientLink,
  to: Target,
  token: string,
  timeoutMs: number,
): Promise<PushedList> {
  const target = targetTopic(connection.root, to);
  const topic = `${target}/trust`;
  const payload = Buffer.from(token);
  const list = trustListSchema.parse(readUnverified(payload));
  const retained = await Retained.watch(connection);
  const roster = await Roster.watch(connection, to);
  if (roster.neededRollCall || 'device' in to) await retained.fetchFor(roster.members, { ownTopics: 'device' in to });

  // Devices would refuse it, and it would still take the place of the good list on the broker.
  const roots = roster.members.flatMap(({ reported }) => reported.trust?.root ?? []);
  const { signer = '' } = claimedHeader(payload);
  if (roots.length > 0 && !roots.includes(signer)) {
    throw new HexlingError(
      'untrusted',
      `The list is signed by ${signer}, and the devices' root key is ${roots[0]}. Sign it with that.`,
    );
  }
  const keys = await keysOf(list);
  const roles = Object.fromEntries(keys.map((key) => [key.id, key.roles]));
  const holdsAnother = (member: Member): boolean =>
    versionOf(member) === list.version && !isDeepStrictEqual(member.reported.trust?.roles, roles);
  const highest = Math.max(0, ...roster.members.map(versionOf));
  if (list.version < highest || roster.members.some(holdsAnother)) {
    const reason = `The list has version ${list.version}, and ${describeTarget(to)} is at version ${highest}`;
    throw new HexlingError('invalid_request', `${reason}. Raise the version to ${highest + 1}.`);
  }
  await RetainedTopic.replace(connection.link, topic, token);

  const outcomes = (): Outcome[] => roster.members.map((member) => outcomeOf(member, target, list.version, roles));
  const deadline = performance.now() + timeoutMs;
  while (performance.now() < deadline && outcomes().some(({ state }) => state === 'pending'))
    await roster.nextChange(1000);
  const isOrphan = ([each, message]: [string, Buffer]): boolean => {
    const [{ kind }, { signer }] = [purposeOf(each), claimedHeader(message)];
    return !!signer && kind !== 'trust' && kind !== 'rollout' && !roles[signer]?.includes(kind);
  };
  return {
    target,
    version: list.version,
    devices: outcomes(),
    to_resign: [...retained.messages].filter(isOrphan).map(([each]) => each),
  };
}
