/** A live picture of a target's devices. It only listens, so the devices do nothing for it. */

import { claimsOf } from '../../protocol/manifest.js';
import type { StatusMessage } from '../../protocol/messages.js';
import { parseScope } from '../../protocol/model-name.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import { digestOf } from '../../protocol/policy/payload.js';
import { EVERY_DEVICE, type Target, targetTopic } from '../../protocol/topics.js';
import type { ClientLink } from '../client/connect.js';
import { fallbacksOf, lagOf, limitsOf, pinsOf, type Wanted } from './judge.js';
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
}

export class FleetView {
  private readonly wanted = new Map<string, Wanted>();
  private roster?: Roster;

  private constructor(private readonly root: string) {}

  /** Resolves when all that the broker retains is in. */
  static async open(connection: ClientLink, target: Target): Promise<FleetView> {
    const { link, root } = connection;
    const view = new FleetView(root);
    const devices = `${root}/devices/${'device' in target ? target.device : '+'}`;
    const listen = (filter: string, handler: (message: Incoming) => void) =>
      link.subscribe(filter, handler, { qos: 0 }).made;
    const noteManifest = ({ topic, payload }: Incoming): void => {
      const { target, name } = parseScope(topic);
      const wanted = view.wantedBy(name === undefined ? topic : `${target}/model`);
      wanted.models = new Map(wanted.models).set(name, claimsOf(payload));
    };
    await Promise.all(
      [devices, `${root}/groups/+`].flatMap((targets) => [
        listen(`${targets}/model`, noteManifest),
        listen(`${targets}/model/+`, noteManifest),
        listen(`${targets}/policy`, ({ topic, payload }) => {
          view.wantedBy(topic).policyDigest = payload.length > 0 ? digestOf(payload) : undefined;
        }),
      ]),
    );
    view.roster = await Roster.watch(connection, target, { believesClocks: true });
    return view;
  }

  /** In order of id. */
  get rows(): DeviceRow[] {
    return this.roster?.members.map((member) => this.rowOf(member)) ?? [];
  }

  /** Whether a device that should send telemetry has sent none since we began to listen. */
  get awaitsTelemetry(): boolean {
    const owes = (member: Member): boolean => !member.hasFreshFigures && member.reported.telemetry_seconds !== 0;
    return !!this.roster?.members.some((member) => claimsToRun(member) && owes(member));
  }

  private wantedBy(topic: string): Wanted {
    const target = topic.slice(0, topic.lastIndexOf('/'));
    const wanted = this.wanted.get(target) ?? {};
    this.wanted.set(target, wanted);
    return wanted;
  }

  private rowOf(member: Member): DeviceRow {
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
      behind: lagOf(reported, new Map(topics.map((topic) => [topic, this.wanted.get(topic) ?? {}]))),
      fallback: fallbacksOf(reported),
      pins: pinsOf(reported, targetTopic(this.root, { group: EVERY_DEVICE })),
      limits: limitsOf(reported),
    };
  }
}
