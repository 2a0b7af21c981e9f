/** Begins a rollout, or finds on the broker the one to go on with. Nothing is published here. */
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import { claimsOf } from '../../protocol/manifest.js';
import { scopeOf, topicOf } from '../../protocol/model-name.js';
import { leavesOf } from '../../protocol/policy/layers.js';
import type { RolloutKind, RolloutRecord } from '../../protocol/rollout.js';
import type { Key } from '../../protocol/signing/keys.js';
import { claimedHeader, sign, verifyOwn } from '../../protocol/signing/signed.js';
import { readStage } from '../../protocol/stage.js';
import { describeTarget, type Target, targetTopic } from '../../protocol/topics.js';
import type { Checks } from '../../protocol/trial.js';
import type { ClientLink } from '../client/connect.js';
import { isOnline } from '../fleet/roster.js';
import { RetainedTopic } from '../push/retained-topic.js';
import { type Outcome, sendCommand } from '../send-command.js';
import { Brokers } from './brokers.js';
import { type Body, mayBeTrusted, takesStages, undoOf, versionsAccepted } from './kinds.js';
import { isUnderWay, RecordTopic } from './record.js';

export interface Change {
  readonly kind: RolloutKind;
  /** Of a model other than the first chat model. */
  readonly name?: string;
  /** Without an expiry. A `version` in it is the least that it may get. */
  readonly body: Body;
  /** What makes it the same change on another machine, where a model may measure a little differently. */
  readonly identity: unknown;
  /** Go on although the present message is lost, stale or another key's. A revert then withdraws the target's message. */
  readonly anew?: boolean;
  /** Each touched device is sent these to run. */
  readonly checks?: Checks;
}

export interface Site {
  readonly connection: ClientLink;
  readonly target: Target;
  readonly key: Key;
  readonly expiresDays: number;
  /** A link to the broker that settings move the devices to. */
  readonly reach: (broker: string) => ClientLink;
}

export interface Run {
  readonly record: Omit<RolloutRecord, 'runner'>;
  readonly isResumed: boolean;
  readonly records: RecordTopic;
  readonly brokers: Brokers;
  /** The signed change, unless it is only being reverted, and the message that it replaces. */
  readonly next?: string;
  readonly previous?: string;
  /** Runs the operator's checks on these devices. */
  readonly check?: (devices: readonly string[], timeoutMs: number) => Promise<Outcome[]>;
  signUndo(): Promise<string>;
  publish(payload: string): Promise<void>;
  isReplaced(): boolean;
}

// MQTT does not mark the end of the retained messages.
const RETAINED_MS = 500;

function versionIn(payload: Buffer): number {
  return claimsOf(Buffer.from(readStage(payload)?.next ?? payload)).version ?? 0;
}

/** Undefined if there is none, or if it has been overtaken by a push. */
async function unfinished({ connection }: Site, record: RolloutRecord | undefined): Promise<RolloutRecord | undefined> {
  if (!record || !isUnderWay(record)) return undefined;
  const topic = await RetainedTopic.watch(connection.link, topicOf(record.scope, record.kind));
  await sleep(RETAINED_MS);
  return versionIn(topic.read()) <= record.version + Number(record.phase === 'reverting') ? record : undefined;
}

/** What a revert brings back. It goes to every device, so it must be what they have. */
async function presentOf(
  { key }: Site,
  change: Change,
  scope: string,
  payload: Buffer,
  accepted: number,
): Promise<Body | undefined> {
  const { kind, body, anew } = change;
  const topic = topicOf(scope, kind);
  const verified = await verifyOwn(payload, { kind, target: scope }, key);
  const present = verified?.body as Body | undefined;
  const isCurrent = Number(present?.version ?? 0) >= accepted;
  if (anew) return isCurrent ? present : undefined;
  if (payload.length > 0 && !present) {
    const remedy = claimedHeader(payload).signer ? 'Run `hexling resign --old-key` first' : 'Push it signed first';
    throw new HexlingError(
      'untrusted',
      `What ${topic} holds is not signed by this key, so it could not be put back. ${remedy}.`,
    );
  }
  if (!isCurrent) {
    const cause = `Devices have version ${accepted} from ${topic}, which the broker no longer holds, so it could not be put back`;
    throw new HexlingError('usage', `${cause}. First roll out what they have now, with --anew.`);
  }
  const keysOf = (each?: Body): string[] => leavesOf(Object(each?.settings)).map(([name]) => name);
  const dropped = keysOf(present).filter((name) => /^(broker|mqtt)/.test(name) && !keysOf(body).includes(name));
  if (dropped.length === 0) return present;
  const cause = `The file replaces the present settings whole, and without ${dropped.join(', ')} the boards would leave this connection`;
  throw new HexlingError('usage', `${cause}. Repeat them in the file, or give --anew.`);
}

function runOf(
  site: Site,
  parts: Pick<Run, 'record' | 'records' | 'brokers' | 'isResumed' | 'previous'>,
  topic: RetainedTopic,
) {
  const { record, brokers } = parts;
  const { kind, scope, version, undo } = record;
  const expires = new Date(Date.now() + site.expiresDays * 86_400_000).toISOString();
  const signed = (body: Body, its: number, previous?: Body): Promise<string> =>
    sign(
      { ...body, version: its, ...((kind === 'model' || kind === 'agent') && { expires }) },
      { kind, target: scope },
      site.key,
      previous,
    );
  let published: number | undefined;
  const run: Run = {
    ...parts,
    signUndo: () => signed(undo, version + 1),
    async publish(payload) {
      topic.read();
      await topic.write(payload);
      published = versionIn(Buffer.from(payload));
      await brokers.mirror(topicOf(scope, kind), payload);
    },
    // By the version, since `resign` may renew it meanwhile.
    isReplaced: () => published !== undefined && versionIn(topic.read()) !== published,
  };
  /** With what `model rollback` and `policy rollback` go back to. */
  function signChange(body: Body): Promise<string> {
    if (kind === 'policy') return signed(body, version, { ...undo, version: 0 });
    const { name, size, sha256, source, previous } = undo;
    const earlier = sha256 === body.sha256 ? previous : sha256 && { name, size, sha256, source };
    return signed(kind === 'model' ? { ...body, previous: earlier } : body, version);
  }
  return { run, signChange };
}

const brokerIn = ({ settings }: Body): string | undefined => (settings as { broker?: string } | undefined)?.broker;

export async function openRollout(site: Site, change: Change, stages: readonly number[]): Promise<Run> {
  const { connection, target, key } = site;
  const { kind, body } = change;
  const own = targetTopic(connection.root, target);
  const scope = scopeOf(own, change.name);
  const hash = createHash('sha256')
    .update(JSON.stringify([kind, scope, change.identity]))
    .digest('hex');
  const records = await RecordTopic.watch(connection.link, own, key);
  const topic = await RetainedTopic.watch(connection.link, topicOf(scope, kind));
  const newBroker = brokerIn(body);
  const brokers = await Brokers.watch(connection, target, newBroker === undefined ? undefined : site.reach(newBroker));
  const last = await records.read();
  const retained = topic.read();

  const hasEnded = last?.phase === 'done' && last.change === hash && versionIn(retained) === last.version;
  let record: Run['record'] | undefined = hasEnded ? last : await unfinished(site, last);
  if (record && record.change !== hash) {
    const cause = `Another rollout (${record.kind}, version ${record.version}) is under way on ${describeTarget(target)}`;
    throw new HexlingError('usage', `${cause}. Run its command again to go on with it, or \`hexling rollout abort\`.`);
  }
  const stage = readStage(retained);
  const previous = stage ? stage.previous : retained.toString() || undefined;
  const isResumed = record !== undefined;
  if (!record) {
    const members = brokers.members();
    const online = members.filter(isOnline);
    if (online.length === 0)
      throw new HexlingError(
        'unavailable',
        `No device of ${describeTarget(target)} is online. Check the name and --broker.`,
      );
    if (!online.some(takesStages))
      throw new HexlingError('usage', 'No device that is online knows stages. Upgrade their agents, or push.');
    const role = [kind, ...(change.checks ? ['command'] : [])].find((each) => !mayBeTrusted(key, each, members));
    if (role) {
      throw new HexlingError(
        'untrusted',
        `No device gives the key ${key.id} the role ${role}. Give it that with \`hexling trust push\`.`,
      );
    }
    const accepted = Math.max(0, ...versionsAccepted(kind, members, scope));
    const present = await presentOf(site, change, scope, Buffer.from(previous ?? ''), accepted);
    const highest = Math.max(Number(present?.version ?? 0), accepted);
    // The time keeps versions rising when the broker has lost what it retained. A policy's are the operator's own.
    const version = Math.max(highest + 1, kind === 'policy' ? Number(body.version) : Math.floor(Date.now() / 1000));
    const undo = undoOf(kind, body, present);
    record = {
      kind,
      scope,
      change: hash,
      version,
      undo,
      phase: 'running',
      stages: [...stages],
      stage: 0,
      devices: [],
      baselines: {},
      broker: newBroker,
    };
  }
  const { run, signChange } = runOf(site, { record, records, brokers, isResumed, previous }, topic);
  const { checks } = change;
  const check: Run['check'] = (devices, timeoutMs) =>
    brokers.command(
      (link, here) => sendCommand(link, { name: 'check', args: { checks }, key, devices: here, timeoutMs }),
      devices,
    );
  return { ...run, next: await signChange(body), check: checks && check };
}

export async function openAbort(site: Site): Promise<Run> {
  const { connection, target, key } = site;
  const records = await RecordTopic.watch(connection.link, targetTopic(connection.root, target), key);
  await sleep(RETAINED_MS);
  const last = await unfinished(site, await records.read());
  if (!last)
    throw new HexlingError(
      'usage',
      `No rollout is under way on ${describeTarget(target)}. Check --group and --device.`,
    );
  const topic = await RetainedTopic.watch(connection.link, topicOf(last.scope, last.kind));
  const brokers = await Brokers.watch(
    connection,
    target,
    last.broker === undefined ? undefined : site.reach(last.broker),
  );
  const record = { ...last, phase: 'reverting', reason: last.reason ?? 'The operator aborted it.' } as const;
  return runOf(site, { record, records, brokers, isResumed: true }, topic).run;
}
