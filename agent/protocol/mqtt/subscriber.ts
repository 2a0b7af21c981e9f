/** Keeps one connection's subscriptions as they are wanted, in few packets, and asks again for what is refused. */
import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '../../util/backoff.js';
import { Mutex } from '../../util/mutex.js';
import { type Connection, NOT_AUTHORIZED } from './connection.js';

/** A QoS, or `off` for a filter that the broker's session may still hold. */
export type Wish = 0 | 1 | 'off';

export interface SubscriberOptions {
  readonly wishes: () => Promise<ReadonlyMap<string, Wish>>;
  /** After each exchange with the broker. `isRetry`: what is refused now was refused before. */
  readonly onRound: (isRetry: boolean) => void;
}

// AWS IoT Core takes no more.
const FILTERS_AT_ONCE = 8;
// Brokers count requests by the second.
const LEAST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 60_000;
const RETRIES_AWAITED = 3;
const PEEK_MS = 300;
const FIRST_FAILURE_CODE = 128;

function inBatches<T>(items: readonly T[]): T[][] {
  const count = Math.ceil(items.length / FILTERS_AT_ONCE);
  return Array.from({ length: count }, (_, at) => items.slice(at * FILTERS_AT_ONCE, (at + 1) * FILTERS_AT_ONCE));
}

export class Subscriber {
  /** The broker's reason code for each filter that it has refused. */
  readonly refused = new Map<string, number>();
  /** `stale`: it is held, and must be asked for again. */
  private readonly held = new Map<string, Wish | 'stale'>();
  private readonly rounds = new Mutex();
  private nextRound?: Promise<void>;
  private retry?: Promise<void>;
  private failures = 0;

  constructor(
    readonly connection: Connection,
    private readonly options: SubscriberOptions,
  ) {}

  /** Resolves when the broker has answered, and what it put off has had a few more tries. */
  async sync(): Promise<void> {
    this.nextRound ??= this.rounds.take(() => {
      this.nextRound = undefined;
      return this.round(false);
    });
    await this.nextRound;
    const isPutOff = (): boolean => [...this.refused.values()].some((code) => code !== NOT_AUTHORIZED);
    while (this.retry && this.failures <= RETRIES_AWAITED && isPutOff()) {
      await Promise.race([this.retry, this.connection.closed]);
      if (!this.connection.client.connected) return;
    }
  }

  /** At the next `sync` the broker sends again what it retains for these filters. */
  repeat(isMeant: (filter: string) => boolean): void {
    for (const [filter, wish] of this.held) if (wish !== 'off' && isMeant(filter)) this.held.set(filter, 'stale');
  }

  /** Subscribes just long enough to get what is retained. It ends where the broker refuses. */
  async peek(topics: readonly string[]): Promise<void> {
    for (const batch of inBatches(topics)) {
      const isRefused = await this.rounds.take(async () => {
        const fresh = batch.filter((topic) => (this.held.get(topic) ?? 'off') === 'off');
        const codes = fresh.length > 0 ? await this.subscribe(fresh.map((topic) => [topic, 0])) : [];
        for (const [index, code] of codes.entries()) if (code < FIRST_FAILURE_CODE) this.held.set(fresh[index], 0);
        if (codes.some((code) => code < FIRST_FAILURE_CODE)) await sleep(PEEK_MS);
        await this.round(false);
        return codes.some((code) => code >= FIRST_FAILURE_CODE);
      });
      if (isRefused) return;
    }
  }

  private async round(isRetry: boolean): Promise<void> {
    const { held, refused, connection } = this;
    const wishes = await this.options.wishes();
    if (!connection.client.connected) return;
    const isWanted = (filter: string): boolean => (wishes.get(filter) ?? 'off') !== 'off';
    for (const filter of refused.keys()) if (!isWanted(filter)) refused.delete(filter);

    // These first, since the others may need their room.
    const known = new Set([...held.keys(), ...wishes.keys()]);
    const leaving = [...known].filter((filter) => !isWanted(filter) && held.get(filter) !== 'off');
    const left = await Promise.all(inBatches(leaving).map((batch) => this.unsubscribe(batch)));
    for (const filter of held.keys()) if (!wishes.has(filter) && held.get(filter) === 'off') held.delete(filter);

    const isDue = ([filter, wish]: [string, Wish]): boolean =>
      wish !== 'off' && held.get(filter) !== wish && (isRetry || !refused.has(filter));
    const join = async (batch: [string, Wish][]): Promise<void> => {
      for (const [index, code] of (await this.subscribe(batch)).entries()) {
        const [filter, wish] = batch[index];
        refused.delete(filter);
        if (code >= FIRST_FAILURE_CODE) refused.set(filter, code);
        else held.set(filter, wish);
      }
    };
    await Promise.all(inBatches([...wishes].filter(isDue)).map(join));

    if (refused.size === 0 && !left.includes(false)) this.failures = 0;
    else this.retry ??= this.tryLater();
    this.options.onRound(isRetry);
  }

  private async tryLater(): Promise<void> {
    const pauseMs = LEAST_PAUSE_MS + backoffMs(this.failures++, LEAST_PAUSE_MS / 4, LONGEST_PAUSE_MS);
    await sleep(pauseMs, undefined, { ref: false });
    await this.rounds.take(() => {
      this.retry = undefined;
      return this.round(true);
    });
  }

  /** Resolves with a code for each, or with none if the connection has ended. */
  private subscribe(batch: readonly [string, Wish][]): Promise<number[]> {
    const { client, toWire } = this.connection;
    const filters = Object.fromEntries(batch.map(([filter, qos]) => [toWire(filter), { qos: qos as 0 | 1 }]));
    return new Promise((resolve) =>
      client.subscribe(filters, (_error, _granted, packet) => resolve((packet?.granted ?? []) as number[])),
    );
  }

  private async unsubscribe(batch: readonly string[]): Promise<boolean> {
    const { client, toWire } = this.connection;
    try {
      await client.unsubscribeAsync(batch.map(toWire));
    } catch {
      return false;
    }
    for (const filter of batch) this.held.set(filter, 'off');
    return true;
  }
}
