/** The subscriptions that a link wants: made again on each connection, and used to route what arrives. */
import type { IPublishPacket } from 'mqtt';
import { messageOf } from '../../errors.js';
import { matchesFilter } from '../topics.js';
import type { Connection } from './connection.js';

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

interface Route {
  readonly filter: string;
  readonly handler: Handler;
  /** One subscriber among many gets each message. */
  readonly shared: boolean;
  /** 0 suits a watcher of many devices: at 1, a broker drops what a burst puts beyond its queue for one client. */
  readonly qos: 0 | 1;
  /** It is never subscribed to. It takes what the broker's session still brings and no other route matches. */
  readonly leftovers?: boolean;
}

export const sharedFilter = (filter: string): string => `$share/hexling/${filter}`;

export class Subscriptions {
  private readonly routes = new Set<Route>();
  private current?: { readonly connection: Connection; readonly canShare: Promise<boolean> };
  private readonly absences = new Set<symbol>();

  constructor(private readonly onProblem: (problem: string) => void) {}

  add(route: Route): Subscription {
    this.routes.add(route);
    const end = async (): Promise<void> => {
      this.routes.delete(route);
      if (![...this.routes].some(({ filter }) => filter === route.filter)) await this.update(route);
    };
    return { made: this.update(route), end };
  }

  leaveShares(): () => void {
    const absence = Symbol();
    const updateShared = (): void => {
      for (const route of this.routes) if (route.shared) void this.update(route);
    };
    if (this.absences.add(absence).size === 1) updateShared();
    return () => {
      if (this.absences.delete(absence) && this.absences.size === 0) updateShared();
    };
  }

  async attach(connection: Connection, canShare: () => Promise<boolean>): Promise<void> {
    // Deferred, because finding out may need a subscription on this very connection.
    this.current = { connection, canShare: Promise.resolve().then(canShare) };
    await Promise.all([...this.routes].map((route) => this.update(route)));
  }

  detach(): void {
    this.current = undefined;
  }

  async dispatch({ topic, payload, retain, properties }: IPublishPacket): Promise<void> {
    const matching = [...this.routes].filter(({ filter }) => matchesFilter(filter, topic));
    const routes = matching.filter(({ leftovers }) => !leftovers);
    // The broker's session may remember a group that an earlier configuration was in.
    if (routes.length === 0) this.current?.connection.client.unsubscribe([topic, sharedFilter(topic)], () => {});
    const { responseTopic, correlationData, messageExpiryInterval: expirySeconds } = properties ?? {};
    for (const { handler } of routes.length > 0 ? routes : matching) {
      try {
        await handler({
          topic,
          payload: payload as Buffer,
          retained: retain,
          expirySeconds,
          responseTopic,
          correlationData,
        });
      } catch (error) {
        this.onProblem(`A message on ${topic} could not be handled: ${messageOf(error)}`);
      }
    }
  }

  private async update(route: Route): Promise<void> {
    if (!this.current || route.leftovers) return;
    const { connection, canShare } = this.current;
    const { client } = connection;
    const shares = route.shared && (await canShare);
    const filter = shares ? sharedFilter(route.filter) : route.filter;
    if (!client.connected) return;
    // Leaving a plain subscription would give nobody more, and its senders would get silence in place of a refusal.
    const wanted = this.routes.has(route) && !(shares && this.absences.size > 0);
    try {
      // MQTT.js fails these calls when the connection closes.
      await (wanted ? client.subscribeAsync(filter, { qos: route.qos }) : client.unsubscribeAsync(filter));
    } catch (error) {
      if (!(error as { packet?: unknown }).packet) return;
      this.onProblem(`The broker refused the subscription to ${filter}. Check its access rules.`);
    }
  }
}
