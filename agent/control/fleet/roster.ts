/** The operator's view of a target's devices, from their retained `status` and `reported`. */
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { atMost } from '../../util/at-most.js';
import type { ClientLink } from '../client/connect.js';
import type { Incoming } from '../mqtt/subscriptions.js';
import { type StatusMessage, statusSchema } from '../protocol/messages.js';
import { readMessage } from '../protocol/payload.js';
import { type Reported, readableReportSchema } from '../protocol/reported.js';
import { EVERY_DEVICE, type Target } from '../protocol/topics.js';

// MQTT does not mark the end of the retained messages.
const QUIET_MS = 300;

export interface Member {
  readonly id: string;
  state?: StatusMessage['state'];
  reported: Reported;
}

export const isOnline = ({ state }: Member): boolean => state === 'ready' || state === 'starting';

export class Roster extends EventEmitter<{ change: [] }> {
  private readonly devices = new Map<string, Member>();
  private retainedSeen = 0;

  private constructor(private readonly target: Target) {
    super();
  }

  /** Resolves when the retained messages are in, also those of subscriptions made before. */
  static async watch({ link, root }: ClientLink, target: Target): Promise<Roster> {
    const roster = new Roster(target);
    const devices = `${root}/devices/${'device' in target ? target.device : '+'}`;
    const subscriptions = ['status', 'reported'].map((kind) =>
      link.subscribe(`${devices}/${kind}`, (message) => roster.hear(message), { qos: 0 }),
    );
    await Promise.all(subscriptions.map(({ made }) => made));
    for (let seen = -1; seen !== roster.retainedSeen; await sleep(QUIET_MS)) seen = roster.retainedSeen;
    return roster;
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

  private hear({ topic, payload, retained }: Incoming): void {
    const [id, kind] = topic.split('/').slice(-2);
    const member = this.devices.get(id) ?? { id, reported: {} };
    if (kind === 'status') member.state = readMessage(statusSchema, payload)?.state;
    else member.reported = readMessage(readableReportSchema, payload) ?? {};
    this.devices.set(id, member);
    if (retained) this.retainedSeen++;
    this.emit('change');
  }
}
