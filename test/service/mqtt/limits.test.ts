// Each limit of a cloud broker by itself. The long tests run the operator's commands under them together.
import { describe, expect, it } from 'vitest';
import { credentialsOf } from '../../../agent/protocol/mqtt/settings.js';
import { loadConfig } from '../../../agent/service/config/load.js';
import { testClient, useFleet } from '../../support/agent.js';
import { runCliJson } from '../../support/cli.js';
import { type Limits, limitedBroker } from '../../support/limited-broker.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { ScriptedEngine } from '../../support/scripted-engine.js';

describe.skipIf(!MOSQUITTO)('under a limit', () => {
  const fleet = useFleet();

  async function scene(limits: Limits, config = {}) {
    const all = await fleet();
    const { url, sessions, counts } = await limitedBroker(all.broker.port, limits);
    const started = await all.start({ config: { broker: url, groups: ['lab'], ...config } });
    const state = () => all.observer.on(`${all.device}/status`).at(-1)?.state;
    const reported = () => all.observer.on(`${all.device}/reported`).at(-1);
    return { ...all, ...started, url, sessions, counts, state, reported };
  }

  async function expectToHearAll({ observer, root, device, reported }: Awaited<ReturnType<typeof scene>>) {
    for (const [index, target] of [`${root}/groups/all`, `${root}/groups/lab`, device].entries()) {
      await observer.publish(`${target}/prompt`, { id: `p${index}`, prompt: 'x' });
      for (const kind of ['policy', 'model', 'trust', 'config', 'agent'])
        await observer.publish(`${target}/${kind}`, 'junk');
      await observer.publish(`${target}/model/big`, 'junk');
      await observer.final(`p${index}`);
    }
    const counts = () =>
      ['policy', 'trust', 'config', 'agent', 'model'].map((kind) => reported()[kind]?.refused?.length);
    await expect.poll(counts, { timeout: 20_000 }).toEqual([3, 3, 3, 3, 6]);
    expect(observer.finals()).toHaveLength(3);
  }

  it('fits in ten subscriptions, and hears everything once it is ready', async () => {
    const each = await scene({ subscriptions: 10 });
    await until(() => each.state() === 'ready');
    await expectToHearAll(each);
    expect([each.sessions.get(`${each.root}-d1`)?.size, each.reported().unsubscribed]).toEqual([10, undefined]);
  });

  it("with few subscriptions, a model's topic is still answered only with that model", async () => {
    const { start, broker, root } = await fleet();
    const openEngine = async ({ modelPath }) => new ScriptedEngine(modelPath);
    for (const model of 'ab')
      await start({ openEngine, config: { device_id: model, model, mqtt: { few_subscriptions: true } } });
    const client = await testClient({ broker: broker.url, topicRoot: root });
    for (const model of 'aabb') expect(await client.ask({ prompt: 'x', model })).toMatchObject({ model });
  });

  it('asks again for subscriptions that came too fast, and is not ready before it has them', async () => {
    const each = await scene({ subscribeRequestsPerSecond: 3, filtersPerRequest: 8 });
    await until(() => each.state() === 'ready');
    await expectToHearAll(each);
    expect([each.counts.refused > 0, each.agent.link.usesFewFilters]).toEqual([true, false]);
  });

  it('is not ready while the broker refuses it its prompts, and says which', async () => {
    let isRefused = true;
    const refuseFilter = (filter: string) => (isRefused && filter.endsWith('d1/prompt') ? 135 : undefined);
    const { state, reported, observer, device } = await scene({ refuseFilter });
    await until(() => reported()?.unsubscribed && state());
    expect([observer.on(`${device}/status`).some(({ state }) => state === 'ready'), reported().unsubscribed]).toEqual([
      false,
      [`${device}/prompt`],
    ]);
    isRefused = false;
    await until(() => state() === 'ready' && !reported().unsubscribed);
  });

  it('is ready under access rules from before its newer topics, and beside a group that is full', async () => {
    const refuseFilter = (filter: string) =>
      /(trust|config|agent|offer|handover)$/.test(filter)
        ? 135
        : /^\$share.*lab\/prompt$/.test(filter)
          ? 151
          : undefined;
    const { state, agent, observer, root } = await scene({ refuseFilter });
    await until(() => state() === 'ready');
    // Such a broker would hang up over an offer.
    expect([agent.link.usesFewFilters, observer.on(`${root}/groups/all/offer`)]).toEqual([false, []]);
  });

  it('sends a retained state again until it is taken, and never an older one after it', async () => {
    const { state, agent, counts, reported } = await scene({ retainedPerTopicPerSecond: 1 });
    for (let step = 1; step <= 5; step++)
      await new Promise((resolve) => setTimeout(resolve, 20, agent.report('step', step)));
    await agent.link.outbox.emptied();
    await until(() => state() === 'ready' && reported().step === 5);
    expect(counts.refused).toBeGreaterThan(0);
  });

  it('loses no delta over a rate of publishes', async () => {
    const { observer, device, counts } = await scene({ publishesPerSecond: 5 }, { prompts: { delta_interval_ms: 0 } });
    const prompt = 'word '.repeat(300).trim();
    await observer.publish(`${device}/prompt`, { id: 'r', prompt });
    const deltas = () => observer.on(`${device}/response/r`).filter(({ type }) => type === 'delta');
    await until(
      () =>
        deltas()
          .sort((a, b) => a.seq - b.seq)
          .map(({ text }) => text)
          .join('') === prompt,
    );
    expect([(await observer.final('r')).text, counts.refused > 0]).toEqual([prompt, true]);
  });

  it('goes on with telemetry after an acknowledgement that never comes', async () => {
    let sent = 0;
    const refusePublish = (topic: string) => (topic.endsWith('/telemetry') && ++sent === 1 ? 'drop' : undefined);
    const config = { telemetry: { interval_seconds: 0.1 }, mqtt: { keepalive_seconds: 2 } };
    const { observer, device, agent } = await scene({ refusePublish }, config);
    await until(() => observer.on(`${device}/telemetry`).length >= 3);
    expect(agent.link.connections).toBe(1);
  });

  it('is seen by `fleet` where wildcards get nothing retained, with what it is behind on', async () => {
    const { url, root, observer, state, reported } = await scene({ noRetainedThroughWildcards: true });
    await observer.publish(`${root}/groups/lab/policy`, 'junk', { retain: true });
    await until(() => state() === 'ready' && reported().policy?.refused);
    const { devices } = await runCliJson(['fleet', '--broker', url, '--topic-root', root]);
    expect(devices).toMatchObject([
      { device: 'd1', state: 'ready', behind: [expect.stringMatching(/^policy refused/)] },
    ]);
  });

  it('connects under the client id that the rules fix', async () => {
    const { state, sessions } = await scene(
      { refuseClient: (id) => id !== 'thing-7' },
      { mqtt: { client_id: 'thing-7' } },
    );
    await until(() => state() === 'ready');
    expect([...sessions.keys()]).toEqual(['thing-7']);
  });
});

it.each([
  ['mqtts://x-ats.iot.eu-west-1.amazonaws.com:443', undefined, ['x-amzn-mqtt-ca']],
  ['mqtts://x-ats.iot.eu-west-1.amazonaws.com:8883', undefined, undefined],
  ['mqtts://broker.example.com:443', undefined, undefined],
  ['mqtts://broker.example.com:443', 'mqtt', ['mqtt']],
])('for %s and mqtt.alpn %s, TLS is given the protocols %j', async (url, alpn, expected) => {
  const { mqtt } = await loadConfig({ flags: { mqtt: { alpn } }, env: {} });
  expect((await credentialsOf({ ...mqtt, url })).ALPNProtocols).toEqual(expected);
});
