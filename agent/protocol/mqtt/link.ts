/** A lasting tie to a broker over connections that come and go. Agents, clients and operators' commands all use it. */
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { IPublishPacket } from 'mqtt';
import { messageOf } from '../../errors.js';
import { atMost } from '../../util/at-most.js';
import { backoffMs } from '../../util/backoff.js';
import { Mutex } from '../../util/mutex.js';
import { MOST_MESSAGE_BYTES } from '../payload.js';
import { type Connection, openConnection, type Session } from './connection.js';
import { wireOf } from './dots.js';
import { Outbox, type Outcome, type Outgoing } from './outbox.js';
import { SecondConnection } from './second-connection.js';
import { PORTABLE_PAYLOAD_BYTES, packetOverhead, senderFor } from './sender.js';
import { type BrokerSettings, displayUrl } from './settings.js';
import { type Handler, type Subscription, Subscriptions, type SubscriptionsOptions } from './subscriptions.js';

interface LinkEvents {
  /** Connected, with every subscription made. */
  online: [protocol: Connection['protocol']];
  offline: [reason: string, retryInMs: number];
  problem: [message: string];
  /** `refused` may have changed. */
  refusals: [];
}

export interface LinkOptions extends Session, Pick<SubscriptionsOptions, 'fewFilters' | 'startsWithFew'> {
  /** Whether this broker spreads shared subscriptions. If not, they are made as plain ones. */
  readonly canShare?: (link: Link, connection: Connection) => Promise<boolean>;
  /** Handlers must refuse a larger payload, since it may have been shortened. */
  readonly mostPayloadBytes?: () => number;
}

const FIRST_RETRY_MS = 1000;
// A connection that ends sooner counts as a failure, so two boards that push each other out slow down.
const STABLE_MS = 10_000;

export class Link extends EventEmitter<LinkEvents> {
  online = false;
  connections = 0;
  readonly outbox = new Outbox();
  private readonly subscriptions: Subscriptions;
  private second?: SecondConnection;
  private readonly closing = new AbortController();
  private connection?: Connection;
  private knownToSpeak5 = false;
  private largestPacket = Number.POSITIVE_INFINITY;
  private readonly handling = new Mutex();
  private running?: Promise<void>;

  constructor(
    readonly settings: BrokerSettings,
    private readonly options: LinkOptions,
  ) {
    super();
    this.setMaxListeners(0);
    const onProblem = (problem: string): boolean => this.emit('problem', problem);
    this.subscriptions = new Subscriptions({ ...options, onProblem, onRefusals: () => this.emit('refusals') });
  }

  /** The filters that the broker refuses at present, each with its reason code. */
  get refused(): ReadonlyMap<string, number> {
    return this.subscriptions.refused;
  }

  get usesFewFilters(): boolean {
    return this.subscriptions.usesFew;
  }

  get canShare(): boolean {
    return this.subscriptions.canShare === true;
  }

  /** Aborts when the link is closed. */
  get signal(): AbortSignal {
    return this.closing.signal;
  }

  /** Connects in the background, and keeps trying whatever the broker says. */
  start(): void {
    this.running = this.keepConnected();
  }

  /** Like `start`, but rejects if the first attempt fails, as a person at a terminal would want. */
  async connect(): Promise<void> {
    this.running = this.keepConnected(await this.open());
    const lost = once(this, 'offline').then(([reason]) => reason as string);
    await Promise.race([this.whenOnline(), lost]);
  }

  /** Also resolves when the link is closed. */
  async whenOnline(): Promise<void> {
    if (!this.online) await once(this, 'online', { signal: this.signal }).catch(() => {});
  }

  subscribe(
    filter: string,
    handler: Handler,
    { shared = false, qos = 1 as 0 | 1, leftovers = false } = {},
  ): Subscription {
    return this.subscriptions.add({ filter, handler, shared, qos, leftovers });
  }

  /** The broker gives our part of shared subscriptions to the other members, until the result is called. */
  leaveShares(): () => void {
    return this.subscriptions.leaveShares();
  }

  /** From now on, the broker stops giving us a share of this group as soon as it loses us. */
  holdSharesWithoutSession(groupTopic: string): void {
    this.second ??= new SecondConnection(
      () => this.open({ clientId: `${this.options.clientId}-groups` }),
      (connection) => this.subscriptions.useSecond(connection),
      (problem) => this.emit('problem', problem),
    );
    this.subscriptions.moveToSecond(groupTopic);
    if (this.connection) this.second.keepBeside(this.connection);
  }

  repeatRetained(): Promise<void> {
    return this.subscriptions.repeatRetained();
  }

  /** Some brokers give a wildcard no retained messages. This brings those of exact topics to its handler. */
  fetchRetained(topics: readonly string[]): Promise<void> {
    return this.subscriptions.peek(topics);
  }

  /** At QoS 1. It waits in the outbox while the broker is away, and never rejects. */
  publish(message: Outgoing): Promise<Outcome> {
    return this.signal.aborted ? Promise.resolve('dropped') : this.outbox.add(message);
  }

  /** The largest payload that is both portable and within this broker's packet size. */
  payloadLimit(envelope: Omit<Outgoing, 'payload'>): number {
    return Math.min(PORTABLE_PAYLOAD_BYTES, this.largestPacket - packetOverhead(envelope));
  }

  /** Gives the outbox a moment to empty, then disconnects so that the broker discards the will. */
  async close(flushMs = 3000): Promise<void> {
    if (this.connection) await atMost(flushMs, Promise.race([this.outbox.emptied(), this.connection.closed]));
    this.closing.abort();
    if (this.connection) {
      const { client, closed } = this.connection;
      // With messages in flight MQTT.js would wait for them; the will is then the truer last word.
      client.end(this.outbox.length > 0);
      await atMost(1000, closed);
      client.stream.destroy();
    }
    await this.running;
    this.outbox.clear();
  }

  private open(session: Session = this.options): Promise<Connection> {
    // One message at a time, also across connections: a redelivery must not overtake its original.
    const receive = (packet: IPublishPacket): Promise<void> =>
      this.handling.take(() => this.subscriptions.dispatch(packet, wireOf(this.settings.escape_dots)));
    const { settings, options, signal } = this;
    const { mostPayloadBytes = () => MOST_MESSAGE_BYTES } = options;
    return openConnection({ settings, session, receive, signal, mostPayloadBytes }, this.knownToSpeak5);
  }

  private async keepConnected(first?: Connection): Promise<void> {
    let failures = 0;
    for (let ready = first; !this.signal.aborted; ready = undefined) {
      let reason: string;
      try {
        const connection = ready ?? (await this.open());
        const since = performance.now();
        reason = `Lost the connection to ${displayUrl(this.settings.url)}: ${await this.use(connection)}.`;
        if (performance.now() - since > STABLE_MS) failures = 0;
      } catch (error) {
        reason = messageOf(error);
      }
      if (this.signal.aborted) return;
      const delay = backoffMs(failures++, FIRST_RETRY_MS, this.settings.reconnect_max_seconds * 1000);
      this.emit('offline', reason, Math.round(delay));
      await sleep(delay, undefined, { signal: this.signal }).catch(() => {});
    }
  }

  /** Resolves with the reason when the connection ends. */
  private async use(connection: Connection): Promise<string> {
    const { client, protocol } = connection;
    this.connection = connection;
    this.connections++;
    this.knownToSpeak5 = protocol === '5';
    this.largestPacket = client.serverProperties?.maximumPacketSize ?? Number.POSITIVE_INFINITY;
    const canShare = async (): Promise<boolean> => (await this.options.canShare?.(this, connection)) ?? true;
    void this.subscriptions.attach(connection, canShare).then(() => {
      if (this.connection !== connection || !client.connected) return;
      this.online = true;
      this.second?.keepBeside(connection);
      this.emit('online', protocol);
    });
    this.outbox.attach(senderFor(connection, (problem) => this.emit('problem', problem)));
    const reason = await connection.closed;
    this.online = false;
    this.connection = undefined;
    this.subscriptions.detach();
    this.outbox.detach();
    return reason;
  }
}
