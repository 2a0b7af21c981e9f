/** Finds out whether a broker has shared subscriptions. Some, such as aedes, grant one and then deliver nothing. */

import { atMost } from '../../util/at-most.js';
import type { Connection } from './connection.js';
import type { Link } from './link.js';
import { sharedFilter } from './subscriptions.js';

const PROBE_MS = 3000;
const GRACE_MS = 300;

/**
 * MQTT 5 says so when it connects. On 3.1.1 we send ourselves one message through a shared subscription and then
 * one through a plain one. Only if the second arrives alone is the answer no: silence may be an access rule.
 */
export async function brokerShares(
  link: Link,
  { client, protocol, toWire }: Connection,
  probeTopic: string,
): Promise<boolean> {
  if (protocol === '5') return client.serverProperties?.sharedSubscriptionAvailable !== false;
  const arrived = new Set<string>();
  const arrival = (topic: string): Promise<void> =>
    new Promise((resolve) =>
      client.on('message', (received) => {
        if (received !== toWire(topic)) return;
        arrived.add(topic);
        resolve();
      }),
    );
  const [shared, plain] = [`${probeTopic}/shared`, `${probeTopic}/plain`];
  const [sharedArrival, plainArrival] = [arrival(shared), arrival(plain)];
  const granted = (filter: string): Promise<boolean> =>
    client.subscribeAsync(toWire(filter), { qos: 1 }).then(
      () => true,
      () => false,
    );
  const [sharedGranted, plainGranted] = await Promise.all([granted(sharedFilter(shared)), granted(plain)]);
  if (!plainGranted) return true;
  if (!sharedGranted) return false;
  for (const topic of [shared, plain]) void link.publish({ topic, payload: '{}' });
  await atMost(PROBE_MS, Promise.race([sharedArrival, plainArrival.then(() => atMost(GRACE_MS, sharedArrival))]));
  client.removeAllListeners('message');
  return arrived.has(shared) || !arrived.has(plain);
}
