/** What a device says about itself: `status`, `reported` and `events`. */
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { EngineEvent } from '../engine/types.js';
import type { EventMessage, StatusMessage } from '../protocol/messages.js';
import type { Session } from '../protocol/mqtt/connection.js';
import type { Link } from '../protocol/mqtt/link.js';
import { isRecord } from '../util/values.js';

export interface Identity {
  readonly device: string;
  /** `hexling/devices/<device>` */
  readonly topic: string;
  /** New at each start of the agent. */
  readonly bootId: string;
}

export function identityOf(device: string, topic: string): Identity {
  return { device, topic, bootId: randomUUID() };
}

function statusOf({ topic, bootId }: Identity, state: StatusMessage['state']): { topic: string; payload: string } {
  const status: StatusMessage = { state, boot_id: bootId, host: hostname() };
  return { topic: `${topic}/status`, payload: JSON.stringify(status) };
}

export function willOf(identity: Identity): Session['will'] {
  return { ...statusOf(identity, 'lost'), qos: 1, retain: true };
}

export class Presence {
  state: StatusMessage['state'] = 'starting';
  /** The broker refuses a subscription that the device cannot do without. */
  isDeaf = false;
  /** The broker has sent its own status back, so its access rules let it both write and read. */
  hearsItself = false;
  private readonly reported: Record<string, unknown> = { policy: null, model: null, placement: null, backends: [] };
  private lastReported = '';
  private reportDue = false;
  private events = 0;

  constructor(
    private readonly link: Link,
    private readonly identity: Identity,
  ) {
    // The broker may have published our will, or lost what it retained.
    link.on('online', () => this.announce());
  }

  announce(): void {
    this.lastReported = '';
    this.setState(this.state);
  }

  /** Only while online, so that `ready` is never seen before the subscriptions are in place. */
  setState(state: StatusMessage['state']): void {
    this.state = state;
    this.publishReported();
    const status = statusOf(this.identity, state === 'ready' && this.isDeaf ? 'starting' : state);
    if (this.link.online) void this.link.publish({ ...status, retain: true });
  }

  setDeaf(isDeaf: boolean): void {
    if (isDeaf === this.isDeaf) return;
    this.isDeaf = isDeaf;
    this.setState(this.state);
  }

  /** An object is merged into the section, key by key, so that features can share one. Anything else replaces it. */
  report(section: string, value: unknown): void {
    const earlier = this.reported[section];
    this.reported[section] = isRecord(earlier) && isRecord(value) ? { ...earlier, ...value } : value;
    if (this.reportDue) return;
    this.reportDue = true;
    queueMicrotask(() => this.publishReported());
  }

  emit(event: EngineEvent): void {
    const { device, topic, bootId } = this.identity;
    const message: EventMessage = {
      ...event,
      device,
      boot_id: bootId,
      seq: this.events++,
      time: new Date().toISOString(),
    };
    void this.link.publish({ topic: `${topic}/events`, payload: JSON.stringify(message), background: true });
  }

  private publishReported(): void {
    this.reportDue = false;
    const payload = JSON.stringify(this.reported);
    if (!this.link.online || payload === this.lastReported) return;
    this.lastReported = payload;
    void this.link.publish({ topic: `${this.identity.topic}/reported`, payload, retain: true });
  }
}
