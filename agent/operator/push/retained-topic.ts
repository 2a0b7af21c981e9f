/**
 * A retained topic that several operators may write at once. MQTT has no compare-and-swap, but the broker gives every
 * subscriber the messages in one order, so a writer can see what came between its read and its write.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import type { Link } from '../../protocol/mqtt/link.js';
import type { Subscription } from '../../protocol/mqtt/subscriptions.js';
import { readStage } from '../../protocol/stage.js';

const POLL_MS = 20;
const ECHO_MS = 15_000;
/** How long a writer that lost a race gets to put our message back. */
const RESTORE_MS = 2000;

const changedMeanwhile = (topic: string): HexlingError =>
  new HexlingError('interrupted', `Another push has changed ${topic} meanwhile, and stays. Run the command again.`);

export class RetainedTopic {
  private latest: Buffer = Buffer.alloc(0);
  /** Since the last read or write. */
  private readonly heard: Buffer[] = [];
  private written?: Buffer;
  private subscription?: Subscription;

  private constructor(
    private readonly link: Link,
    private readonly topic: string,
  ) {}

  /** The retained message may come a moment later. */
  static async watch(link: Link, topic: string): Promise<RetainedTopic> {
    const watched = new RetainedTopic(link, topic);
    watched.subscription = link.subscribe(topic, ({ payload }) => {
      watched.latest = payload;
      watched.heard.push(payload);
    });
    await watched.subscription.made;
    return watched;
  }

  /** Rejects unless the broker has done it. */
  static async clear(link: Link, topic: string): Promise<void> {
    await RetainedTopic.replace(link, topic, '');
  }

  /** For one write, with a subscription that lasts no longer: some brokers allow few. */
  static async replace(link: Link, topic: string, message: string, expected?: Buffer): Promise<void> {
    const watched = await RetainedTopic.watch(link, topic);
    try {
      if (expected && !(await within(ECHO_MS, () => watched.latest.equals(expected)))) throw changedMeanwhile(topic);
      watched.read();
      const [rival] = (await watched.write(message)).filter((other) => expected && !other.equals(expected)).slice(-1);
      if (!rival) return;
      await watched.write(rival);
      throw changedMeanwhile(topic);
    } finally {
      await watched.subscription?.end();
    }
  }

  /** Empty if nothing is retained. */
  read(): Buffer {
    this.heard.length = 0;
    return this.latest;
  }

  /** As `read`, for a push: one in the middle of a rollout would leave that with nothing to revert to. */
  readSettled(): Buffer {
    if (!readStage(this.latest)) return this.read();
    const remedy = 'Run its command again to go on with it, or `hexling rollout abort` to revert it.';
    throw new HexlingError('usage', `A rollout is under way on ${this.topic}. ${remedy}`);
  }

  /** Resolves with the messages of others that this one overwrote unread. */
  async write(message: string | Buffer): Promise<Buffer[]> {
    const { link, topic, heard } = this;
    const payload = Buffer.from(message);
    const echo = (): number => heard.findIndex((each) => each.equals(payload));
    const isSent = (await link.publish({ topic, payload, retain: true })) === 'sent';
    // An MQTT 3.1.1 broker acknowledges even what its access rules drop.
    if (!isSent || !(await within(ECHO_MS, () => echo() >= 0))) {
      const remedy = 'Check that its access rules let you write and read that topic.';
      throw new HexlingError('broker_failed', `The broker did not take ${topic}. ${remedy}`);
    }
    this.written = payload;
    return heard.splice(0, echo() + 1).slice(0, -1);
  }

  /** Whether the broker no longer retains what we wrote. */
  async isReplaced(): Promise<boolean> {
    return !(await within(RESTORE_MS, () => !!this.written?.equals(this.latest)));
  }
}

async function within(ms: number, check: () => boolean): Promise<boolean> {
  for (let waited = 0; waited < ms && !check(); waited += POLL_MS) await sleep(POLL_MS);
  return check();
}
