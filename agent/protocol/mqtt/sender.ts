/** Publishing on one connection, at QoS 1 and within the limits that the broker announced. */
import { messageOf } from '../../errors.js';
import { type Connection, QUOTA_EXCEEDED } from './connection.js';
import type { Outgoing, Sender } from './outbox.js';

/** Every broker that we know of takes a payload of this size, retained or not. */
export const PORTABLE_PAYLOAD_BYTES = 60_000;
// Mosquitto's own limit. MQTT 3.1.1 has no way to announce one.
const MOST_IN_FLIGHT = 20;
const PACKET_HEADER_BYTES = 32;

export function packetOverhead({ topic, correlationData }: Omit<Outgoing, 'payload'>): number {
  return PACKET_HEADER_BYTES + Buffer.byteLength(topic) + (correlationData?.length ?? 0);
}

export function senderFor({ client, protocol, toWire }: Connection, onRefusal: (problem: string) => void): Sender {
  /** Messages that were on their way before the last ping. Its answer shows that the broker has passed them over. */
  const overdue = new Set<number>();
  client.on('packetreceive', ({ cmd }) => {
    if (cmd === 'pingresp') for (const id of overdue) client.removeOutgoingMessage(id);
  });

  const send: Sender['send'] = async ({ topic, payload, retain, correlationData, expirySeconds, optional }) => {
    const properties = {
      ...(correlationData && { correlationData }),
      ...(expirySeconds && { messageExpiryInterval: expirySeconds }),
    };
    const options = { qos: 1, retain, ...(protocol === '5' && { properties }) } as const;
    const acknowledged = client.publishAsync(toWire(topic), payload, options);
    const id = client.getLastMessageId();
    const timer = setTimeout(() => {
      overdue.add(id);
      if (client.connected) client.sendPing();
    }, 1000 * client.keepalive).unref();
    try {
      await acknowledged;
      return 'sent';
    } catch (error) {
      if (!client.connected) return 'dropped';
      if (overdue.has(id) || (error as { code?: number }).code === QUOTA_EXCEEDED) return 'later';
      const problem = `The broker refused a message on ${topic} (${messageOf(error)})`;
      if (!optional) onRefusal(`${problem}. Check its access rules and limits.`);
      return 'refused';
    } finally {
      clearTimeout(timer);
      overdue.delete(id);
    }
  };
  return { window: Math.min(MOST_IN_FLIGHT, client.serverProperties?.receiveMaximum ?? MOST_IN_FLIGHT), send };
}
