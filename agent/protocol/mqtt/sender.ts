/** Publishing on one connection, at QoS 1 and within the limits that the broker announced. */
import { messageOf } from '../../errors.js';
import type { Connection } from './connection.js';
import type { Outcome, Outgoing, Sender } from './outbox.js';

/** Every broker that we know of takes a payload of this size, retained or not. */
export const PORTABLE_PAYLOAD_BYTES = 60_000;
// Mosquitto's own limit. MQTT 3.1.1 has no way to announce one.
const MOST_IN_FLIGHT = 20;
const PACKET_HEADER_BYTES = 32;
const QUOTA_EXCEEDED = 151;

export function packetOverhead({ topic, correlationData }: Omit<Outgoing, 'payload'>): number {
  return PACKET_HEADER_BYTES + Buffer.byteLength(topic) + (correlationData?.length ?? 0);
}

export function senderFor({ client, protocol }: Connection, onRefusal: (problem: string) => void): Sender {
  const send = async ({ topic, payload, retain, correlationData, expirySeconds }: Outgoing): Promise<Outcome> => {
    const properties = {
      ...(correlationData && { correlationData }),
      ...(expirySeconds && { messageExpiryInterval: expirySeconds }),
    };
    try {
      await client.publishAsync(topic, payload, { qos: 1, retain, ...(protocol === '5' && { properties }) });
      return 'sent';
    } catch (error) {
      if (!client.connected || (error as { code?: number }).code === QUOTA_EXCEEDED) return 'dropped';
      onRefusal(`The broker refused a message on ${topic} (${messageOf(error)}). Check its access rules and limits.`);
      return 'refused';
    }
  };
  return { window: Math.min(MOST_IN_FLIGHT, client.serverProperties?.receiveMaximum ?? MOST_IN_FLIGHT), send };
}
