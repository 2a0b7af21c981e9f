// A proxy on loopback that gives a real Mosquitto the limits that cloud brokers document.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { generate, type Packet, parser } from 'mqtt-packet';
import { onTestFinished } from 'vitest';

export interface Limits {
  subscriptions?: number;
  /** More in one request end the connection. */
  filtersPerRequest?: number;
  subscribeRequestsPerSecond?: number;
  /** The excess is refused, or with `discards` never acknowledged. */
  publishesPerSecond?: number;
  discards?: boolean;
  retainedPerTopicPerSecond?: number;
  noRetainedThroughWildcards?: boolean;
  /** A reason code for a filter, or for a publish; `drop` loses its acknowledgement too. */
  refuseFilter?: (filter: string) => number | undefined;
  refusePublish?: (topic: string) => number | 'drop' | undefined;
  refuseClient?: (id: string) => boolean;
}

const QUOTA_EXCEEDED = 151;
const V5 = { protocolVersion: 5 };

export async function limitedBroker(port: number, limits: Limits) {
  const sockets = new Set<Socket>();
  const sessions = new Map<string, Set<string>>();
  const recent = new Map<string, number[]>();
  const counts = { refused: 0 };
  function isOver(key: string, most = Number.POSITIVE_INFINITY) {
    const times = (recent.get(key) ?? []).filter((time) => performance.now() - time < 1000);
    recent.set(key, times);
    return times.length >= most || !times.push(performance.now());
  }

  function relay(client: Socket) {
    const broker = connect({ port, host: '127.0.0.1', noDelay: true });
    const [up, down] = [parser(V5), parser(V5)];
    const send = (to: Socket, packet: Packet) => to.write(generate(packet, V5));
    const codesById = new Map<number, (number | undefined)[]>();
    let [id, held] = ['', new Set<string>()];
    up.on('packet', (packet) => {
      if (packet.cmd === 'connect') {
        id = packet.clientId;
        if (limits.refuseClient?.(id))
          return void send(client, { cmd: 'connack', sessionPresent: false, reasonCode: 135 });
        held = (!packet.clean && sessions.get(id)) || new Set();
        sessions.set(id, held);
      } else if (packet.cmd === 'unsubscribe') {
        for (const filter of packet.unsubscriptions) held.delete(filter);
      } else if (packet.cmd === 'subscribe') {
        if (packet.subscriptions.length > (limits.filtersPerRequest ?? 100)) return void client.destroy();
        const isTooSoon = isOver(`subscribe ${id}`, limits.subscribeRequestsPerSecond);
        const codes = packet.subscriptions.map(({ topic }) => {
          const isFull = !held.has(topic) && held.size >= (limits.subscriptions ?? Number.POSITIVE_INFINITY);
          const code = limits.refuseFilter?.(topic) ?? (isTooSoon || isFull ? QUOTA_EXCEEDED : undefined);
          if (code) counts.refused++;
          else held.add(topic);
          return code;
        });
        packet.subscriptions = packet.subscriptions.filter((_, index) => !codes[index]);
        for (const each of packet.subscriptions)
          if (limits.noRetainedThroughWildcards && /[+#]/.test(each.topic)) each.rh = 2;
        if (codes.every(Boolean))
          return void send(client, { cmd: 'suback', messageId: packet.messageId, granted: codes });
        codesById.set(packet.messageId, codes);
      } else if (packet.cmd === 'publish') {
        const isTooSoon = packet.retain && isOver(`retain ${packet.topic}`, limits.retainedPerTopicPerSecond);
        const isTooMany = isOver(`publish ${id}`, limits.publishesPerSecond);
        const excess = isTooMany && limits.discards ? 'drop' : (isTooSoon || isTooMany) && QUOTA_EXCEEDED;
        const reasonCode = limits.refusePublish?.(packet.topic) ?? excess;
        if (reasonCode) counts.refused++;
        if (reasonCode === 'drop') return;
        if (reasonCode) return void send(client, { cmd: 'puback', messageId: packet.messageId, reasonCode });
      }
      send(broker, packet);
    });
    down.on('packet', (packet) => {
      if (packet.cmd === 'suback')
        packet.granted = codesById.get(packet.messageId).map((code) => code ?? packet.granted.shift());
      send(client, packet);
    });
    for (const [socket, other, packets] of [
      [client, broker, up],
      [broker, client, down],
    ] as const) {
      sockets.add(socket.on('error', () => {}).on('data', (bytes) => packets.parse(bytes)));
      socket.on('close', () => other.end(() => other.destroy()));
    }
  }

  const server = createServer({ noDelay: true }, relay);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`, sessions, counts };
}
