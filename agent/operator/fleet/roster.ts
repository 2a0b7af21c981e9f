/** The operator's view of a target's devices, from their retained `status`, `reported` and `telemetry`. */
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { type StatusMessage, statusSchema } from '../../protocol/messages.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import { readMessage } from '../../protocol/payload.js';
import { type Reported, readableReportSchema } from '../../protocol/reported.js';
import { telemetrySchema } from '../../protocol/telemetry.js';
import { EVERY_DEVICE, type Target, targetTopic } from '../../protocol/topics.js';
import { atMost } from '../../util/at-most.js';
import type { ClientLink } from '../client/connect.js';
import { isOverdue, secondsHeld, secondsSince } from './last-heard.js';

// MQTT does not mark the end of the retained messages.
const QUIET_MS = 300;
// A device answers one roll call a second.
const ROLL_CALL_MS = 1500;

const figuresSchema = z
  .object(telemetrySchema.shape)
  .pick({
    time: true,
    celsius: true,
    decode_tps: true,
    prefill_tps: true,
    answered: true,
    errors: true,
    queue: true,
    memory: true,
    since_change: true,
  })
  .partial();

export interface Member {
  readonly id: string;
  state?: StatusMessage['state'];
  bootId?: string;
  reported: Reported;
  figures?: z.output<typeof figuresSchema>;
  /** When telemetry last came, if it has since we began to listen. As `performance.now()` counts, like the next two. */
  figuresAt?: number;
  heardAt?: number;
  readonly watchedSince: number;
}

/** Whether its status says that it runs. That may be out of date. */
export const claimsToRun = ({ state }: Member): boolean => state === 'ready' || state === 'starting';

export function isOnline(member: Member): boolean {
  const quietMs = performance.now() - (member.heardAt ?? member.watchedSince);
  return claimsToRun(member) && !isOverdue(quietMs / 1000, member.reported);
}

export interface WatchOptions {
  /** Where the broker does not date telemetry, believe the board's clock. A push does not, since it may be years off. */
  readonly believesClocks?: boolean;
}

export class Roster extends EventEmitter<{ change: [] }> {
  private readonly devices = new Map<string, Member>();
  /** The broker gave our wildcards nothing retained, as AWS IoT Core and RabbitMQ never do. */
  neededRollCall = false;
  private retainedSeen = 0;

  private constructor(
    private readonly connection: ClientLink,
    private readonly target: Target,
    private readonly options: WatchOptions,
  ) {
    super();
  }

  /** Resolves when the retained messages are in, also those of subscriptions made before. */
  static async watch(connection: ClientLink, target: Target, options: WatchOptions = {}): Promise<Roster> {
    const { link, root } = connection;
    const roster = new Roster(connection, target, options);
    const devices = `${root}/devices/${'device' in target ? target.device : '+'}`;
    const subscriptions = ['status', 'reported', 'telemetry'].map((kind) =>
      link.subscribe(`${devices}/${kind}`, (message) => roster.hear(message), { qos: 0 }),
    );
    await Promise.all(subscriptions.map(({ made }) => made));
    for (let seen = -1; seen !== roster.retainedSeen; await sleep(QUIET_MS)) seen = roster.retainedSeen;
    if (roster.retainedSeen > 0 || 'device' in target) return roster;
    roster.neededRollCall = true;
    roster.callRoll();
    for (let seen = -1; seen !== roster.devices.size; await sleep(ROLL_CALL_MS)) seen = roster.devices.size;
    return roster;
  }

  /** Each device that is online publishes its status, its report and its figures again. */
  callRoll(target = this.target): void {
    const { link, root } = this.connection;
    void link.publish({
      topic: `${targetTopic(root, target)}/command`,
      payload: '',
      expirySeconds: 60,
      optional: true,
    });
  }

  get members(): Member[] {
    const { target } = this;
    const belongs = ({ reported }: Member): boolean =>
      'device' in target || target.group === EVERY_DEVICE || !!reported.groups?.includes(target.group);
    return [...this.devices.values()]
      .filter((member) => member.state && belongs(member))
      .sort((a, b) => a.id.localeCompare(b.id));
  }

  /** Resolves at the next word from a device, or after `mostMs`. */
  async nextChange(mostMs: number): Promise<void> {
    const waiting = new AbortController();
    const changed = once(this, 'change', waiting).catch(() => {});
    await atMost(mostMs, changed);
    waiting.abort();
  }

  private hear(message: Incoming): void {
    const { topic, payload, retained } = message;
    const [id, kind] = topic.split('/').slice(-2);
    const now = performance.now();
    const member: Member = this.devices.get(id) ?? { id, reported: {}, watchedSince: now };
    if (kind === 'status') {
      const status = readMessage(statusSchema, payload);
      Object.assign(member, { state: status?.state, bootId: status?.boot_id });
    } else if (kind === 'reported') member.reported = readMessage(readableReportSchema, payload) ?? {};
    else {
      member.figures = readMessage(figuresSchema, payload);
      if (!retained) member.figuresAt = now;
      // It was away at the roll call, or its agent knows none.
      if (!retained && !member.state && payload.length > 0) {
        void this.connection.link.fetchRetained(
          ['status', 'reported'].map((each) => topic.replace(/telemetry$/, each)),
        );
      }
      const byClock = this.options.believesClocks ? secondsSince(member.figures?.time) : undefined;
      const age = secondsHeld(message) ?? byClock;
      if (age !== undefined) member.heardAt = Math.max(member.heardAt ?? Number.NEGATIVE_INFINITY, now - 1000 * age);
    }
    // A will is the broker's word, not the device's.
    if (!retained && (kind !== 'status' || member.state !== 'lost')) member.heardAt = now;
    this.devices.set(id, member);
    if (retained) this.retainedSeen++;
    this.emit('change');
  }
}
