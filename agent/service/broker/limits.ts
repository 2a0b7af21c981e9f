/** What the embedded broker keeps for its clients. aedes sets no limit, and its memory is the agent's. */
import type { Readable } from 'node:stream';
import type { Aedes, AedesPublishPacket } from 'aedes';
import { Mutex } from '../../util/mutex.js';
import { sum } from '../../util/sum.js';

/** For each of: a subscriber's unread messages, all persistent sessions, and all retained messages. */
export const MOST_KEPT_BYTES = 8_000_000;
const MOST_SESSIONS = 100;
const CHECK_EVERY_BYTES = 1_000_000;
const PACKET_OBJECT_BYTES = 256;

type Packet = Partial<Pick<AedesPublishPacket, 'topic' | 'payload'>>;

/** The part of aedes-persistence that is used here. */
interface Store {
  outgoingStream(client: { id: string }): Readable;
  outgoingClearMessageId(client: { id: string }, packet: Packet): Promise<unknown>;
  cleanSubscriptions(client: { id: string }): Promise<void>;
}

const bytesOf = ({ topic = '', payload = '' }: Packet): number => PACKET_OBJECT_BYTES + topic.length + payload.length;

/** Ends the largest persistent sessions when together they hold too much. A client learns it from its next CONNACK. */
export function limitSessions(aedes: Aedes, exemptId: string | undefined, warn: (problem: string) => void): void {
  const { persistence: store, clients } = aedes as unknown as {
    persistence: Store;
    clients: Record<string, { close(): void } | undefined>;
  };
  const sessions = new Set<string>();
  const checks = new Mutex();
  const queueOf = (id: string): Promise<Packet[]> => store.outgoingStream({ id }).toArray();

  async function end(id: string): Promise<void> {
    warn(`The embedded broker has no room for the session of ${JSON.stringify(id.slice(0, 64))}, and ended it.`);
    sessions.delete(id);
    clients[id]?.close();
    await store.cleanSubscriptions({ id });
    for (const packet of await queueOf(id)) await store.outgoingClearMessageId({ id }, packet);
  }

  async function check(): Promise<void> {
    const departed = [...sessions].filter((id) => !clients[id]);
    for (const id of departed.slice(0, -MOST_SESSIONS)) await end(id);
    const sizeOf = async (id: string): Promise<number> => sum((await queueOf(id)).map(bytesOf));
    const sizes = await Promise.all([...sessions].map(async (id) => ({ id, bytes: await sizeOf(id) })));
    let total = 0;
    for (const { id, bytes } of sizes.sort((one, other) => one.bytes - other.bytes)) {
      total += bytes;
      if (total > MOST_KEPT_BYTES) await end(id);
    }
  }

  aedes.on('client', ({ id, clean }) => {
    sessions.delete(id);
    if (clean || id === exemptId) return;
    if (sessions.add(id).size > MOST_SESSIONS) void checks.take(check);
  });
  let unchecked = 0;
  // The publisher waits for the check, so a flood cannot outrun it.
  aedes.published = (packet, _, done) => {
    if (packet.qos > 0) unchecked += sessions.size * bytesOf(packet);
    if (unchecked < CHECK_EVERY_BYTES) return done();
    unchecked = 0;
    void checks.take(check).then(() => done());
  };
}

/** MQTT 3.1.1 can refuse a message only by disconnecting its sender. */
export function limitRetained(aedes: Aedes, exemptId: string | undefined, warn: (problem: string) => void): void {
  const sizes = new Map<string, number>();
  let total = 0;
  const authorize = aedes.authorizePublish;
  aedes.authorizePublish = (client, packet, done) => {
    if (packet.retain && client?.id !== exemptId) {
      const bytes = packet.payload.length > 0 ? bytesOf(packet) : 0;
      const growth = bytes - (sizes.get(packet.topic) ?? 0);
      if (total + growth > MOST_KEPT_BYTES) {
        warn('The embedded broker has no room for another retained message. Clear some.');
        return done(new Error('too many retained messages'));
      }
      total += growth;
      if (bytes > 0) sizes.set(packet.topic, bytes);
      else sizes.delete(packet.topic);
    }
    authorize(client, packet, done);
  };
}
