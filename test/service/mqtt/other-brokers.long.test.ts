import { expect, it } from 'vitest';
import { testAgent, testBroker } from '../../support/agent.js';
import { expectFleetCommands } from '../../support/fleet-commands.js';
import { type Limits, limitedBroker } from '../../support/limited-broker.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { NATS, RABBITMQ, startNats, startRabbitMq } from '../../support/other-brokers.js';

const DOTTED = { ids: ['board.lab', 'other.lab'], mqtt: { escape_dots: true } };

it.skipIf(!NATS)('the fleet commands pass on NATS', async () => expectFleetCommands(await startNats()));
it.skipIf(!NATS)('and with dots in the ids', async () => expectFleetCommands(await startNats(), DOTTED));
it.skipIf(!RABBITMQ)('the fleet commands pass on RabbitMQ, with dots', async () =>
  expectFleetCommands(await startRabbitMq(), DOTTED),
);

it.skipIf(!NATS)('a device with a dot in its id names the setting that NATS needs', async () => {
  const { logs } = await testAgent({ config: { broker: await startNats(), device_id: 'board.lab' }, online: false });
  expect(await until(() => logs.find((line) => line.includes('Cannot connect')))).toContain('mqtt.escape_dots');
});

const CLOUDS: Record<string, Limits> = {
  'AWS IoT Core': {
    subscriptions: 50,
    filtersPerRequest: 8,
    publishesPerSecond: 100,
    discards: true,
    retainedPerTopicPerSecond: 1,
    noRetainedThroughWildcards: true,
  },
  'Azure Event Grid': { subscriptions: 50, filtersPerRequest: 10, subscribeRequestsPerSecond: 5 },
  'EMQX Serverless': { subscriptions: 10, publishesPerSecond: 10 },
};

it.skipIf(!MOSQUITTO).each(Object.keys(CLOUDS))('the fleet commands pass under the limits of %s', async (name) => {
  const { url, counts } = await limitedBroker((await testBroker()).port, CLOUDS[name]);
  await expectFleetCommands(url);
  expect(counts.refused).toBeGreaterThan(0);
});
