import mqtt from 'mqtt';
import { expect, it, onTestFinished } from 'vitest';
import { HexlingError } from '../../../agent/errors.js';
import { startEmbeddedBroker } from '../../../agent/service/broker/embedded-broker.js';
import { testAgent, testObserver } from '../../support/agent.js';
import { until } from '../../support/observer.js';

const LARGE = Buffer.alloc(500_000, 'x');

async function scene() {
  const warnings: string[] = [];
  const { url, close } = await startEmbeddedBroker(0, { warn: (problem) => warnings.push(problem) });
  onTestFinished(close);
  return { url, warnings, sender: await testObserver(url, { reconnectPeriod: 0 }, 'none') };
}

it('drops a subscriber that has stopped reading, and holds nobody up for it', async () => {
  const { url, warnings, sender } = await scene();
  const stopped = await testObserver(url, { clientId: 'stopped' });
  stopped.client.stream.unpipe().pause();
  const reader = await testObserver(url);
  // aedes stalls once 100 messages wait for a full socket.
  for (let count = 20; count <= 300; count += 20) {
    for (let index = 0; index < 20; index++) await sender.publish('t', LARGE.subarray(0, 100_000));
    await until(() => reader.heard.length === count);
  }
  expect(warnings).toEqual([expect.stringContaining('dropped "stopped"')]);
});

it('keeps a little for a departed subscriber, and ends a session that holds too much', async () => {
  const { url, warnings, sender } = await scene();
  for (const clientId of ['little', 'much'])
    await (await testObserver(url, { clientId, clean: false }, clientId)).close();
  await sender.publish('little', 'kept');
  for (let index = 0; index < 30; index++) await sender.publish('much', LARGE);
  await until(() => warnings.length);
  const returning = async (clientId: string) => {
    const client = mqtt.connect(url, { clientId, clean: false });
    onTestFinished(() => client.endAsync(true));
    const heard: string[] = [];
    client.on('message', (topic) => heard.push(topic));
    const { sessionPresent } = await new Promise((resolve) => client.once('connect', resolve));
    await client.subscribeAsync('last');
    await sender.publish('last', '');
    await until(() => heard.includes('last'));
    return { sessionPresent, heard };
  };
  expect(await returning('little')).toEqual({ sessionPresent: true, heard: ['little', 'last'] });
  expect(await returning('much')).toEqual({ sessionPresent: false, heard: ['last'] });
});

it('bounds retained messages, and counts a replaced one once', async () => {
  const { warnings, sender } = await scene();
  for (let index = 0; index < 30; index++) await sender.publish(`t/${index % 15}`, LARGE, { retain: true });
  expect(warnings).toEqual([]);
  sender.client.publish('t/more', LARGE, { retain: true });
  await until(() => !sender.client.connected);
  expect(warnings).toEqual([expect.stringContaining('retained')]);
});

it('hands no shortened message to a subscriber', async () => {
  const { url, sender } = await scene();
  const reader = await testObserver(url);
  await sender.publish('large', Buffer.alloc(3e6));
  await sender.publish('small', 'x');
  await reader.next('small');
  expect(reader.heard).toHaveLength(1);
});

it("refuses a group's prompt while paused, since no other member would get it instead", async () => {
  const { agent } = await testAgent({ config: { mqtt: { embedded_port: 0 } } });
  agent.pause(new HexlingError('overheated', 'Too hot.'));
  const observer = await testObserver(agent.link.settings.url);
  await observer.publish('hexling/groups/all/prompt', { id: 'r', prompt: 'x' });
  expect(await observer.final('r')).toMatchObject({ code: 'overheated', retryable: true });
});
