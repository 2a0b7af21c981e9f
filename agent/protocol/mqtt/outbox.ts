/** What waits to be published: bounded in count and bytes, and sent within the broker's receive maximum. */
import { backoffMs } from '../../util/backoff.js';

export interface Outgoing {
  readonly topic: string;
  readonly payload: string | Buffer;
  /** A retained message replaces an unsent one on its topic. */
  readonly retain?: boolean;
  /** Sent after everything else, and dropped first. */
  readonly background?: boolean;
  /** A refusal is no problem to report. */
  readonly optional?: boolean;
  readonly correlationData?: Buffer;
  readonly expirySeconds?: number;
}

/** `sent`: the broker has it. `refused`: it never will. `dropped`: not this time. */
export type Outcome = 'sent' | 'refused' | 'dropped';

export interface Sender {
  /** Messages that may be unacknowledged at once. */
  readonly window: number;
  /** `later`: the broker is over a quota, or has not acknowledged it. */
  send(message: Outgoing): Promise<Outcome | 'later'>;
}

interface Entry {
  readonly message: Outgoing;
  readonly bytes: number;
  readonly settle: (outcome: Outcome) => void;
  /** Connections that ended while it was in flight. */
  cuts: number;
  /** Times that the broker put it off. */
  delays: number;
  /** A newer retained message on its topic has been added. */
  isOutdated?: boolean;
}

export const OUTBOX_MESSAGES = 2000;
export const OUTBOX_BYTES = 4_000_000;
// Some brokers answer a message that they dislike by hanging up. It must not block the others forever.
const MOST_CUTS = 4;
// A retained message never gives up: nothing else would correct the state on the broker.
const MOST_DELAYS = 12;

export class Outbox {
  dropped = 0;
  private readonly state: Entry[] = [];
  private readonly ordinary: Entry[] = [];
  private readonly background: Entry[] = [];
  private readonly inFlight = new Set<Entry>();
  /** They keep their place in the window, so a broker that is over its quota slows the rest down. */
  private readonly delayed = new Map<Entry, NodeJS.Timeout>();
  private bytes = 0;
  private sender?: Sender;
  private onEmpty: (() => void)[] = [];

  get length(): number {
    return this.state.length + this.ordinary.length + this.background.length + this.inFlight.size;
  }

  add(message: Outgoing): Promise<Outcome> {
    return new Promise((settle) => {
      const outdated = message.retain ? this.state.findIndex((entry) => entry.message.topic === message.topic) : -1;
      if (outdated >= 0) this.finish(this.state.splice(outdated, 1)[0], 'dropped');
      const entry = { message, bytes: Buffer.byteLength(message.payload), settle, cuts: 0, delays: 0 };
      for (const each of message.retain ? this.inFlight : []) each.isOutdated ||= each.message.topic === message.topic;
      this.bytes += entry.bytes;
      this.queueOf(message).push(entry);
      this.pump();
      while (this.length > OUTBOX_MESSAGES || this.bytes > OUTBOX_BYTES) {
        const oldest = this.background.shift() ?? this.ordinary.shift();
        if (!oldest) break;
        this.drop(oldest);
      }
    });
  }

  attach(sender: Sender): void {
    this.sender = sender;
    this.pump();
  }

  /** What was in flight goes back to the front, in its order. */
  detach(): void {
    this.sender = undefined;
    for (const timer of this.delayed.values()) clearTimeout(timer);
    this.delayed.clear();
    for (const entry of [...this.inFlight].reverse()) {
      this.inFlight.delete(entry);
      if (++entry.cuts < MOST_CUTS) this.queueOf(entry.message).unshift(entry);
      else this.drop(entry);
    }
  }

  emptied(): Promise<void> {
    return this.length === 0 ? Promise.resolve() : new Promise((resolve) => this.onEmpty.push(resolve));
  }

  clear(): void {
    this.detach();
    for (const queue of [this.state, this.ordinary, this.background]) {
      for (const entry of queue.splice(0)) this.finish(entry, 'dropped');
    }
  }

  private queueOf(message: Outgoing): Entry[] {
    if (message.retain) return this.state;
    return message.background ? this.background : this.ordinary;
  }

  private drop(entry: Entry): void {
    this.dropped++;
    this.finish(entry, 'dropped');
  }

  private finish(entry: Entry, outcome: Outcome): void {
    this.bytes -= entry.bytes;
    entry.settle(outcome);
    if (this.length === 0) for (const resolve of this.onEmpty.splice(0)) resolve();
  }

  private pump(): void {
    const { sender } = this;
    while (sender && this.inFlight.size < sender.window) {
      const entry = this.state.shift() ?? this.ordinary.shift() ?? this.background.shift();
      if (!entry) return;
      this.inFlight.add(entry);
      void this.send(sender, entry);
    }
  }

  private async send(sender: Sender, entry: Entry): Promise<void> {
    this.delayed.delete(entry);
    const outcome = entry.isOutdated ? 'dropped' : await sender.send(entry.message);
    if (this.sender !== sender) return;
    if (outcome === 'later' && (entry.message.retain || entry.delays < MOST_DELAYS)) {
      const timer = setTimeout(() => this.send(sender, entry), backoffMs(entry.delays++, 400, 10_000));
      return void this.delayed.set(entry, timer);
    }
    this.inFlight.delete(entry);
    if (outcome === 'later') this.drop(entry);
    else this.finish(entry, outcome);
    this.pump();
  }
}
