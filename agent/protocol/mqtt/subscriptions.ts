/** The subscriptions that a link wants: made again on each connection, and used to route what arrives. */
import type { IPublishPacket } from 'mqtt';
import { messageOf } from '../../errors.js';
import { matchesFilter } from '../topics.js';
import { type Connection, NOT_AUTHORIZED, QUOTA_EXCEEDED } from './connection.js';
import type { Wire } from './dots.js';
import { Subscriber, type Wish } from './subscriber.js';

export interface Incoming {
  readonly topic: string;
  readonly payload: Buffer;
  /** It was stored by the broker earlier, and comes again with every subscription. */
  readonly retained: boolean;
  /** MQTT 5: what the publisher set, less the time that the broker has held the message. */
  readonly expirySeconds?: number;
  readonly responseTopic?: string;
  readonly correlationData?: Buffer;
}

/** The message is acknowledged, and the next one read, when this ends. Store in it; never await a publish in it. */
export type Handler = (message: Incoming) => void | Promise<void>;

export interface Subscription {
  /** Resolves once the broker has answered, or at once while offline. */
  readonly made: Promise<void>;
  end(): Promise<void>;
}

export interface Filter {
  readonly filter: string;
  /** One subscriber among many gets each message. */
  readonly shared?: boolean;
  /** 0 suits a watcher of many devices: at 1, a broker drops what a burst puts beyond its queue for one client. */
  readonly qos?: 0 | 1;
}

interface Route extends Filter {
  readonly handler: Handler;
  /** It is never subscribed to. It takes what still comes and no other route matches. */
  readonly leftovers?: boolean;
}

export interface SubscriptionsOptions {
  /** Wildcards that cover every route, for a broker that allows few subscriptions. */
  readonly fewFilters?: readonly Filter[];
  readonly startsWithFew?: boolean;
  readonly onProblem: (problem: string) => void;
  readonly onRefusals: () => void;
}

const SHARE = '$share/hexling/';
export const sharedFilter = (filter: string): string => SHARE + filter;
export const isShared = (filter: string): boolean => filter.startsWith(SHARE);

export class Subscriptions {
  /** Whether `fewFilters` stand in for the routes' own. */
  usesFew: boolean;
  /** Undefined until a broker has been asked. */
  canShare?: boolean;
  private readonly routes = new Set<Route>();
  private readonly absences = new Set<symbol>();
  private main?: Subscriber;
  /** A connection with no session, and the groups whose shares it takes from the main one. */
  private second?: Subscriber;
  private secondHolds = false;
  private readonly secondGroups = new Set<string>();
  private readonly told = new Set<string>();

  constructor(private readonly options: SubscriptionsOptions) {
    this.usesFew = options.startsWithFew ?? false;
  }

  /** Each filter that the broker refuses at present, with its reason code. */
  get refused(): ReadonlyMap<string, number> {
    return this.main?.refused ?? new Map();
  }

  add(route: Route): Subscription {
    this.routes.add(route);
    this.main?.repeat((filter) => filter === route.filter);
    const end = (): Promise<void> => {
      this.routes.delete(route);
      return this.sync();
    };
    return { made: this.sync(), end };
  }

  leaveShares(): () => void {
    const absence = Symbol();
    this.absences.add(absence);
    void this.sync();
    return () => {
      if (this.absences.delete(absence)) void this.sync();
    };
  }

  /** The broker sends again all that it retains for us. */
  repeatRetained(): Promise<void> {
    this.main?.repeat((filter) => !isShared(filter));
    return this.sync();
  }

  async peek(topics: readonly string[]): Promise<void> {
    await this.main?.peek(topics);
  }

  async attach(connection: Connection, findOutSharing: () => Promise<boolean>): Promise<void> {
    // Deferred, because finding out may need a subscription on this very connection.
    const canShare = Promise.resolve().then(findOutSharing);
    const wishes = async (): Promise<Map<string, Wish>> => {
      this.canShare = await canShare;
      const isMoved = (filter: string): boolean =>
        this.secondHolds && this.belongsToSecond(filter) && !this.second?.refused.has(filter);
      return new Map([...this.wishes()].map(([filter, wish]) => [filter, isMoved(filter) ? 'off' : wish]));
    };
    this.told.clear();
    this.main = new Subscriber(connection, { wishes, onRound: (isRetry) => this.noteRound(isRetry) });
    await this.main.sync();
    // The refusals may have led to other filters.
    await this.main?.sync();
  }

  detach(): void {
    this.main = undefined;
  }

  /** `group` is its topic. */
  moveToSecond(group: string): void {
    this.secondGroups.add(group);
    void this.sync();
  }

  /** Resolves when that connection has ended, and the main one has its shares back. */
  async useSecond(connection: Connection): Promise<void> {
    const wishes = async (): Promise<Map<string, Wish>> =>
      new Map([...this.wishes()].filter(([filter, wish]) => wish !== 'off' && this.belongsToSecond(filter)));
    const second = new Subscriber(connection, { wishes, onRound: () => void this.main?.sync() });
    this.second = second;
    await second.sync();
    this.secondHolds = true;
    void this.sync();
    await connection.closed;
    this.second = undefined;
    this.secondHolds = false;
    void this.sync();
  }

  async dispatch({ topic, payload, retain, properties }: IPublishPacket, wire: Wire): Promise<void> {
    const matching = [...this.routes].filter(({ filter }) => matchesFilter(wire.toWire(filter), topic));
    const routes = matching.filter(({ leftovers }) => !leftovers);
    if (routes.length === 0) this.forget(topic);
    const { responseTopic, correlationData, messageExpiryInterval: expirySeconds } = properties ?? {};
    const message = { payload: payload as Buffer, retained: retain, expirySeconds, responseTopic, correlationData };
    for (const { handler } of routes.length > 0 ? routes : matching) {
      try {
        await handler({ ...message, topic: wire.fromWire(topic) });
      } catch (error) {
        this.options.onProblem(`A message on ${topic} could not be handled: ${messageOf(error)}`);
      }
    }
  }

  /** The broker's session may remember a group that an earlier configuration was in, or the wildcards of an earlier run. */
  private forget(topic: string): void {
    const { main, usesFew, options } = this;
    if (!main || usesFew || main.refused.size > 0) return;
    const { client, toWire } = main.connection;
    const few = (options.fewFilters ?? []).map(({ filter }) => toWire(filter));
    // Only a wildcard brings a device its own report.
    for (const filter of topic.endsWith('/reported') ? few : [topic]) {
      client.unsubscribe([filter, sharedFilter(filter)], () => {});
    }
  }

  private belongsToSecond(filter: string): boolean {
    return [...this.secondGroups].some((group) => filter.startsWith(sharedFilter(`${group}/`)));
  }

  private wishes(): Map<string, Wish> {
    const own = [...this.routes].filter(({ leftovers }) => !leftovers);
    const filters = (this.usesFew && this.options.fewFilters) || own;
    const shared = this.canShare ? filters.filter((each) => each.shared) : [];
    // Leaving a plain subscription would give nobody more, and its senders would get silence in place of a refusal.
    const isAbsent = this.absences.size > 0;
    // The shared ones first, so that a quota is felt by the others: a group, too, may be full.
    return new Map([
      ...shared.map(({ filter }): [string, Wish] => [sharedFilter(filter), isAbsent ? 'off' : 1]),
      ...filters.filter((each) => !shared.includes(each)).map(({ filter, qos = 1 }): [string, Wish] => [filter, qos]),
    ]);
  }

  private async sync(): Promise<void> {
    await Promise.all([this.main?.sync(), this.second?.sync()]);
  }

  private noteRound(isRetry: boolean): void {
    const { refused, options } = this;
    const isOverQuota = [...refused].some(([filter, code]) => code === QUOTA_EXCEEDED && !isShared(filter));
    if (isRetry && isOverQuota && options.fewFilters && !this.usesFew) {
      this.usesFew = true;
      return void this.sync();
    }
    for (const [filter, code] of refused) {
      if (this.told.has(filter) || !(isRetry || code === NOT_AUTHORIZED)) continue;
      this.told.add(filter);
      options.onProblem(`The broker refused the subscription to ${filter}. Check its access rules and limits.`);
    }
    options.onRefusals();
  }
}
