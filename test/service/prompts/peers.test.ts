// A group follows its members' load, also for senders that only publish.
import { describe, expect, it } from 'vitest';
import { testAgent, testBroker, testClient, testObserver, testProxy, useFleet } from '../../support/agent.js';
import { limitedBroker } from '../../support/limited-broker.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';

describe.skipIf(!MOSQUITTO)('a group of two', () => {
  const fleet = useFleet();

  async function pair(configOfB = {}) {
    const scene = await fleet();
    const { start, observer, root, broker } = scene;
    const proxy = await testProxy(broker.port);
    const a = await start({ config: { device_id: 'a' } });
    const b = await start({ config: { device_id: 'b', broker: proxy.url, ...configOfB } });
    const group = `${root}/groups/all`;
    await until(() => observer.heard.some(({ topic }) => topic.endsWith('/handover')));
    async function keepBusy({ agent, engine }: typeof a) {
      engine.holding = true;
      await observer.publish(`${agent.topic}/prompt`, { id: `long-${agent.deviceId}`, prompt: 'one two' });
      await until(() => engine.requests.length > 0);
    }
    return { ...scene, a, b, proxy, group, keepBusy };
  }

  it('has the idle member answer, once, wherever the sender asked for the answer', async () => {
    const { a, b, observer, group, root, broker, keepBusy } = await pair();
    await keepBusy(a);
    const client = await testClient({ broker: broker.url, topicRoot: root });
    for (let index = 0; index < 4; index++) {
      const properties = { responseTopic: `${root}/replies/me`, correlationData: Buffer.from([index]) };
      await observer.publish(`${group}/prompt`, 'plain', { properties });
      const { body, packet } = await until(
        () => observer.finals().filter(({ topic }) => topic === properties.responseTopic)[index],
      );
      expect([body.device, packet.properties?.correlationData]).toEqual(['b', Buffer.from([index])]);
    }
    for (const _ of [1, 2, 3, 4]) expect(await client.ask('x')).toMatchObject({ device: 'b' });
    await until(() => a.agent.prompts.unfinished === 1);
    a.engine.holding = false;
    await observer.final('long-a');
    expect([observer.finals().length, b.engine.requests.length]).toEqual([9, 8]);

    // What it gave away is not in its journal either.
    await a.agent.stop();
    const again = await testAgent({
      config: { state_dir: a.agent.stateFolder, device_id: 'a', broker: broker.url, topic_root: root },
    });
    expect([again.agent.prompts.unfinished, again.engine.requests]).toEqual([0, []]);
  });

  it('loses nothing when all are busy', async () => {
    const { a, b, observer, group, keepBusy } = await pair();
    await Promise.all([a, b].map(keepBusy));
    for (let index = 0; index < 10; index++)
      await observer.publish(`${group}/prompt`, { id: `p${index}`, prompt: 'x' });
    await until(() => a.engine.requests.length + b.engine.requests.length === 12);
    a.engine.holding = b.engine.holding = false;
    await until(() => observer.finals().length >= 12);
    expect(new Set(observer.finals().map(({ body }) => `${body.id} ${body.type}`)).size).toBe(12);
  });

  it('keeps a prompt for a model that the idle member lacks', async () => {
    const { a, observer, group, keepBusy } = await pair({ model: 'other=x' });
    await keepBusy(a);
    await observer.publish(`${group}/prompt/scripted`, { id: 'named', prompt: 'x' });
    await until(() => a.engine.requests.length === 2);
    a.engine.holding = false;
    expect(await observer.final('named')).toMatchObject({ device: 'a', model: 'scripted' });
  });

  it('gives a lost member no share, and still keeps the prompts that name it', async () => {
    const { b, proxy, observer, group, broker } = await pair();
    await until(() => broker.log.includes(`as ${b.agent.config.topic_root}-b-groups`));
    // Once it has answered through that connection, its shares have moved.
    for (const id of 'wxyz')
      await observer.publish(`${group}/prompt`, { id, prompt: 'x' }).then(() => observer.final(id));
    proxy.down = true;
    proxy.cut();
    await observer.next(`${b.agent.topic}/status`, ({ state }) => state === 'lost');
    await observer.publish(`${b.agent.topic}/prompt`, { id: 'own', prompt: 'x' });
    for (let index = 0; index < 6; index++) await observer.publish(`${group}/prompt`, { id: `p${index}`, prompt: 'x' });
    for (let index = 0; index < 6; index++) expect(await observer.final(`p${index}`)).toMatchObject({ device: 'a' });
    proxy.down = false;
    expect(await observer.final('own')).toMatchObject({ device: 'b' });
    const told = await observer.next(`${b.agent.topic}/events`, ({ type }) => type === 'reconnected');
    expect(told).toMatchObject({
      cause: 'link',
      seconds: expect.any(Number),
      message: expect.stringContaining('Lost the connection'),
    });
  });

  it('shares on its one connection where the broker refuses a second', async () => {
    const { start, broker, observer, root } = await fleet();
    const refused = new Set<string>();
    const { url } = await limitedBroker(broker.port, {
      refuseClient: (id) => id.endsWith('-groups') && !!refused.add(id),
    });
    for (const device_id of 'ab') await start({ config: { device_id, broker: url } });
    await until(() => refused.size === 2);
    for (const id of 'wxyz')
      await observer.publish(`${root}/groups/all/prompt`, { id, prompt: 'x' }).then(() => observer.final(id));
    expect(new Set(observer.finals().map(({ body }) => body.device)).size).toBe(2);
  });

  it('gives the second connection up where it pushes the first out', async () => {
    const { url } = await testBroker(['use_username_as_clientid true']);
    const [a] = await Promise.all(
      [...'ab'].map((id) => testAgent({ config: { broker: url, device_id: id, mqtt: { username: id } } })),
    );
    await until(
      () => a.logs.some((line) => line.includes('Set mqtt.group_connection to false')) && a.agent.link.online,
    );
    const observer = await testObserver(url, { username: 'me' });
    await observer.publish('hexling/devices/a/prompt', { id: 'r', prompt: 'x' });
    expect([(await observer.final('r')).type, a.agent.link.connections]).toEqual(['done', 3]);
  });
});
