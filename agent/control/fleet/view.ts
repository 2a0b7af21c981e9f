/** A live picture of a target's devices. It only listens, so the devices do nothing for it. */
import { z } from 'zod';
import type { ClientLink } from '../client/connect.js';
import type { Incoming } from '../mqtt/subscriptions.js';
import { digestOf } from '../policy/report.js';
import type { StatusMessage } from '../protocol/messages.js';
import { readMessage } from '../protocol/payload.js';
import { EVERY_DEVICE, type Target, targetTopic } from '../protocol/topics.js';
import { readUnverified } from '../signing/signed.js';
import { telemetrySchema } from '../telemetry/schema.js';
import { fallbacksOf, lagOf, type Wanted } from './judge.js';
import { isOnline, type Member, Roster } from './roster.js';

const figuresSchema = z.object(telemetrySchema.shape).pick({ celsius: true, decode_tps: true, prefill_tps: true });
const versionSchema = z.object({ version: z.int() });

/** Keyed as `--json` prints it. Figures are null until telemetry comes, and while the device is away. */
export interface DeviceRow {
  readonly device: string;
  readonly state: StatusMessage['state'];
  readonly drained: boolean;
  /** `normal`, `throttled` or `paused` */
  readonly thermal: string | null;
  readonly groups: readonly string[];
  readonly agent_version: string | null;
  readonly model: string | null;
  readonly placement: string | null;
  /** Of its hottest unit. */
  readonly celsius: number | null;
  readonly decode_tps: number | null;
  readonly prefill_tps: number | null;
  readonly behind: readonly string[];
  readonly fallback: readonly string[];
}

export class FleetView {
  private readonly wanted = new Map<string, Wanted>();
  private readonly figures = new Map<string, z.output<typeof figuresSchema> | undefined>();
  private roster?: Roster;

  private constructor(private readonly root: string) {}

  /** Resolves when all that the broker retains is in. */
  static async open(connection: ClientLink, target: Target): Promise<FleetView> {
    const { link, root } = connection;
    const view = new FleetView(root);
    const devices = `${root}/devices/${'device' in target ? target.device : '+'}`;
    const listen = (filter: string, handler: (message: Incoming) => void) =>
      link.subscribe(filter, handler, { qos: 0 }).made;
    await Promise.all([
      listen(`${devices}/telemetry`, ({ topic, payload }) => {
        view.figures.set(topic.split('/').at(-2) as string, readMessage(figuresSchema, payload));
      }),
      ...[devices, `${root}/groups/+`].flatMap((targets) => [
        listen(`${targets}/model`, ({ topic, payload }) => {
          view.wantedBy(topic).modelVersion = versionSchema.safeParse(readUnverified(payload)).data?.version;
        }),
        listen(`${targets}/policy`, ({ topic, payload }) => {
          view.wantedBy(topic).policyDigest = payload.length > 0 ? digestOf(payload) : undefined;
        }),
      ]),
    ]);
    view.roster = await Roster.watch(connection, target);
    return view;
  }

  /** In order of id. */
  get rows(): DeviceRow[] {
    return this.roster?.members.map((member) => this.rowOf(member)) ?? [];
  }

  /** How many devices are online and have not sent telemetry yet. */
  get unheard(): number {
    return this.roster?.members.filter((member) => isOnline(member) && !this.figures.has(member.id)).length ?? 0;
  }

  private wantedBy(topic: string): Wanted {
    const target = topic.slice(0, topic.lastIndexOf('/'));
    const wanted = this.wanted.get(target) ?? {};
    this.wanted.set(target, wanted);
    return wanted;
  }

  private rowOf(member: Member): DeviceRow {
    const { id: device, state = 'lost', reported } = member;
    const { groups = [EVERY_DEVICE] } = reported;
    const targets = [{ device }, ...groups.toReversed().map((group) => ({ group }))];
    const topics = targets.map((target) => targetTopic(this.root, target));
    const figures = isOnline(member) ? this.figures.get(device) : undefined;
    const temperatures = Object.values(figures?.celsius ?? {});
    return {
      device,
      state,
      drained: reported.drained ?? false,
      thermal: reported.thermal?.state ?? null,
      groups,
      agent_version: reported.versions?.agent ?? null,
      model: reported.model?.name ?? null,
      placement: reported.placement ?? null,
      celsius: temperatures.length > 0 ? temperatures.reduce((a, b) => Math.max(a, b)) : null,
      decode_tps: figures?.decode_tps ?? null,
      prefill_tps: figures?.prefill_tps ?? null,
      behind: lagOf(reported, new Map(topics.map((topic) => [topic, this.wanted.get(topic) ?? {}]))),
      fallback: fallbacksOf(reported),
    };
  }
}
