/** A live picture of a target's devices. It only listens, so the devices do nothing for it. */

import { claimsOf } from '../../protocol/manifest.js';
import type { StatusMessage } from '../../protocol/messages.js';
import { parseScope } from '../../protocol/model-name.js';
import { digestOf } from '../../protocol/policy/payload.js';
import { payloadFor } from '../../protocol/stage.js';
import { EVERY_DEVICE, type Target, targetTopic } from '../../protocol/topics.js';
import type { ClientLink } from '../client/connect.js';
import { fallbacksOf, lagOf, limitsOf, pinsOf, type Wanted } from './judge.js';
import { type Expiry, purposeOf, Retained } from './retained.js';
import { claimsToRun, isOnline, type Member, Roster } from './roster.js';

/** Keyed as `--json` prints it. Figures are null without telemetry, and while the device is away. */
export interface DeviceRow {
  readonly device: string;
  /** `silent`: its status says that it runs, but its telemetry has stopped. */
  readonly state: StatusMessage['state'] | 'silent';
  readonly heard_seconds_ago: number | null;
  /** Why it refuses prompts. */
  readonly paused: string | null;
  readonly drained: boolean;
  /** `normal`, `throttled` or `paused` */
  readonly thermal: string | null;
  readonly groups: readonly string[];
  readonly agent_version: string | null;
  readonly model: string | null;
  readonly model_version: number | null;
  readonly model_sha256: string | null;
  /** The names of all its models. */
  readonly models: readonly string[];
  readonly placement: string | null;
  /** Of its hottest unit. */
  readonly celsius: number | null;
  readonly decode_tps: number | null;
  readonly prefill_tps: number | null;
  readonly behind: readonly string[];
  readonly fallback: readonly string[];
  readonly pins: readonly string[];
  readonly limits: Readonly<Record<string, number>>;
  /** The subscriptions that the broker refuses it. */
  readonly unsubscribed: readonly string[];
  readonly last_absence: string | null;
}

/** What one target's retained messages have for a device. */
function wantedOf(device: string, messages: readonly [string, Buffer][]): Wanted {
  const wanted: Wanted = {};
  for (const [topic, whole] of messages) {
    const payload = payloadFor(device, whole);
    const { kind } = purposeOf(topic);
    if (!payload || kind === 'rollout' || kind === 'command') continue;
    if (kind === 'policy') wanted.policyDigest = digestOf(payload);
    else if (kind === 'model') wanted.models = new Map(wanted.models).set(parseScope(topic).name, claimsOf(payload));
    else wanted[kind] = claimsOf(payload).version;
  }
  return wanted;
}

export class FleetView {
  private constructor(
    private readonly root: string,
    private readonly retained: Retained,
    private readonly roster: Roster,
  ) {}

  /** Resolves when all that the broker retains is in. */
  static async open(connection: ClientLink, target: Target): Promise<FleetView> {
    const retained = await Retained.watch(connection);
    const roster = await Roster.watch(connection, target, { believesClocks: true });
    const isOne = 'device' in target;
    if (roster.neededRollCall || (isOne && retained.messages.size === 0)) {
      await retained.fetchFor(roster.members, { ownTopics: isOne });
    }
    return new FleetView(connection.root, retained, roster);
  }

  get members(): Member[] {
    return this.roster.members;
  }

  get expiries(): Expiry[] {
    return this.retained.expiries;
  }

  /** In order of id. */
  get rows(): DeviceRow[] {
    const retained = this.byTarget();
    return this.roster.members.map((member) => this.rowOf(member, retained));
  }

  /** Whether a device that should send telemetry has sent none since we began to listen. */
  get awaitsTelemetry(): boolean {
    const owes = (member: Member): boolean => member.figuresAt === undefined && member.reported.telemetry_seconds !== 0;
    return this.roster.members.some((member) => claimsToRun(member) && owes(member));
  }

  /** What is retained, by target. */
  private byTarget(): Map<string, [topic: string, payload: Buffer][]> {
    const sorted = new Map<string, [string, Buffer][]>();
    for (const [topic, payload] of this.retained.messages) {
      const { target } = parseScope(purposeOf(topic).target);
      sorted.set(target, [...(sorted.get(target) ?? []), [topic, payload]]);
    }
    return sorted;
  }

  private rowOf(member: Member, retained: ReadonlyMap<string, [string, Buffer][]>): DeviceRow {
    const { id: device, state = 'lost', reported, heardAt } = member;
    const { groups = [EVERY_DEVICE] } = reported;
    const targets = [{ device }, ...groups.toReversed().map((group) => ({ group }))];
    const topics = targets.map((target) => targetTopic(this.root, target));
    const figures = isOnline(member) ? member.figures : undefined;
    const temperatures = Object.values(figures?.celsius ?? {});
    return {
      device,
      state: claimsToRun(member) && !isOnline(member) ? 'silent' : state,
      heard_seconds_ago: heardAt === undefined ? null : Math.floor((performance.now() - heardAt) / 1000),
      paused: reported.paused ?? reported.journal_error ?? null,
      drained: reported.drained ?? false,
      thermal: reported.thermal?.state ?? null,
      groups,
      agent_version: reported.versions?.agent ?? null,
      model: reported.model?.name ?? null,
      model_version: reported.model?.version ?? null,
      model_sha256: reported.model?.sha256 ?? reported.models?.[0]?.sha256 ?? null,
      models: reported.models?.map(({ name }) => name) ?? (reported.model?.name ? [reported.model.name] : []),
      placement: reported.placement ?? null,
      celsius: temperatures.length > 0 ? temperatures.reduce((a, b) => Math.max(a, b)) : null,
      decode_tps: figures?.decode_tps ?? null,
      prefill_tps: figures?.prefill_tps ?? null,
      behind: lagOf(reported, new Map(topics.map((topic) => [topic, wantedOf(device, retained.get(topic) ?? [])]))),
      fallback: fallbacksOf(reported),
      pins: pinsOf(reported, targetTopic(this.root, { group: EVERY_DEVICE })),
      limits: limitsOf(reported),
      unsubscribed: reported.unsubscribed ?? [],
      last_absence: reported.absence?.message ?? null,
    };
  }
}
