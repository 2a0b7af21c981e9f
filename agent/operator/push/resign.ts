/** Signs the retained messages again, under a new key or with a new expiry. Versions stay, so devices do no work for it. */
import { messageOf } from '../../errors.js';
import { ROLLOUT_KINDS } from '../../protocol/rollout.js';
import { type Key, publicPartOf } from '../../protocol/signing/keys.js';
import { claimedHeader, looksSigned, type Purpose, sign, verify } from '../../protocol/signing/signed.js';
import { readStage } from '../../protocol/stage.js';
import { EVERY_DEVICE, type Target, targetTopic } from '../../protocol/topics.js';
import { isRecord } from '../../util/values.js';
import type { ClientLink } from '../client/connect.js';
import { purposeOf, Retained } from '../fleet/retained.js';
import { type Member, Roster } from '../fleet/roster.js';
import { mayBeTrusted, versionsAccepted } from '../rollout/kinds.js';
import { RetainedTopic } from './retained-topic.js';

export interface ResignOptions {
  readonly key: Key;
  /** Whose signatures vouch for a message, beside `key`'s own. Anyone who may write a topic could have put it there. */
  readonly oldKeys: readonly Key[];
  readonly expiresDays: number;
  /** Only this target's messages. */
  readonly target?: Target;
}

export interface Resigned {
  readonly topic: string;
  /** `skipped`: it is not this key's to sign. */
  readonly state: 'renewed' | 'unchanged' | 'skipped' | 'failed';
  readonly expires?: string;
  readonly message?: string;
}

async function renew(
  token: string,
  purpose: Purpose,
  members: readonly Member[],
  options: ResignOptions,
  expires: string,
): Promise<string> {
  const { key, oldKeys } = options;
  const { kind, target } = purpose;
  const known = [publicPartOf(key), ...oldKeys];
  const { signer } = claimedHeader(Buffer.from(token));
  if (signer && !known.some(({ id }) => id === signer)) {
    throw new Error(`It is signed by the key ${signer}. Give that key's .pub file with --old-key.`);
  }
  const { body, previous } = await verify(Buffer.from(token), purpose, known);
  if (!isRecord(body)) throw new Error('It has no body. Push it again.');
  const highest = Math.max(
    0,
    ...ROLLOUT_KINDS.flatMap((each) => (each === kind ? versionsAccepted(each, members, target) : [])),
  );
  // Somebody may have put an old message back, which a new key or expiry would bring into force.
  if (Number(body.version) < highest)
    throw new Error(`It has version ${body.version}, and devices have accepted ${highest}. Push anew.`);
  return sign('expires' in body ? { ...body, expires } : body, purpose, key, previous);
}

export async function resign(connection: ClientLink, options: ResignOptions): Promise<Resigned[]> {
  const { link, root } = connection;
  const retained = await Retained.watch(connection);
  const roster = await Roster.watch(connection, { group: EVERY_DEVICE });
  const { members } = roster;
  if (roster.neededRollCall) await retained.fetchFor(members);
  const expires = new Date(Date.now() + options.expiresDays * 86_400_000).toISOString();
  const prefix = options.target ? `${targetTopic(root, options.target)}/` : '';

  async function resignOne(topic: string, payload: Buffer): Promise<Omit<Resigned, 'topic'>> {
    const purpose = purposeOf(topic);
    const { kind } = purpose;
    const stage = readStage(payload);
    if (kind === 'trust') return { state: 'skipped', message: 'Only the root key signs it, and it does not expire.' };
    if (!stage && !looksSigned(payload)) return { state: 'skipped', message: 'It is not signed.' };
    if (
      kind === 'rollout' &&
      ![options.key, ...options.oldKeys].some(({ id }) => id === claimedHeader(payload).signer)
    ) {
      return { state: 'skipped', message: "It is another key's record of a rollout." };
    }
    if (kind !== 'rollout' && !mayBeTrusted(options.key, kind, members)) {
      return { state: 'skipped', message: `No device gives this key the role ${kind}.` };
    }
    let renewed: string;
    if (stage) {
      const next = await renew(stage.next, purpose, members, options, expires);
      const previous = stage.previous && (await renew(stage.previous, purpose, [], options, expires));
      renewed = JSON.stringify({ stage: { ...stage, next, previous } });
    } else renewed = await renew(payload.toString(), purpose, members, options, expires);
    if (renewed === payload.toString()) return { state: 'unchanged' };
    await RetainedTopic.replace(link, topic, renewed, payload);
    return { state: 'renewed', ...((kind === 'model' || kind === 'agent') && { expires }) };
  }

  const results: Resigned[] = [];
  for (const [topic, payload] of [...retained.messages]
    .filter(([each]) => each.startsWith(prefix))
    .sort(([a], [b]) => a.localeCompare(b))) {
    const result = await resignOne(topic, payload).catch((error: unknown) => ({
      state: 'failed' as const,
      message: messageOf(error),
    }));
    results.push({ topic, ...result });
  }
  return results;
}
