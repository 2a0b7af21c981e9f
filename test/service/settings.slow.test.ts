import { describe, expect, it } from 'vitest';
import { sign } from '../../agent/protocol/signing/signed.js';
import { loadConfig } from '../../agent/service/config/load.js';
import { configUnder } from '../../agent/service/settings/layers.js';
import { SettingsStore } from '../../agent/service/settings/store.js';
import { testBroker, testObserver, useFleet } from '../support/agent.js';
import { scratchFolder } from '../support/cli.js';
import { BRISK, fileOf, operatorOf } from '../support/fleet.js';
import { limitedBroker } from '../support/limited-broker.js';
import { freePort, MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { QUICK_UPDATES, tinyModel } from '../support/updates.js';

describe.skipIf(!MOSQUITTO)('signed settings', () => {
  const fleet = useFleet();

  async function scene(probation_seconds = 600) {
    const all = await fleet();
    const operator = await operatorOf({ url: all.broker.url, ...all });
    const d1 = operator.board('d1', { groups: ['lab'], updates: { ...QUICK_UPDATES, probation_seconds } });
    await d1.reaches();
    await operator.trust(1);
    const send = async (version: number, settings: object, target = d1.topic) =>
      all.observer.publish(
        `${target}/config`,
        await sign({ version, settings }, { kind: 'config', target }, operator.keys.key),
        { retain: true },
      );
    const standing = (version: number, state: string, target = d1.topic) =>
      d1.reaches(({ config }) => config.targets[target]?.version === version && config.targets[target].state === state);
    return { ...all, ...operator, d1, send, standing };
  }

  it('change the groups, the context and the models, outlast a kill, and refuse what is old or impossible', async () => {
    const { d1, send, standing, root } = await scene();
    const [lab, second] = [`${root}/groups/lab`, await tinyModel(2)];
    await send(2, { groups: ['field'], context: 96, models: [`other=${second.path}`] }, lab);
    const expected = {
      groups: ['all', 'field'],
      models: [{ name: 'other', context: 96 }],
      config: { probation: true },
    };
    expect(await standing(2, 'active', lab)).toMatchObject({
      ...expected,
      absence: { cause: 'stopped', message: expect.stringContaining('settings changed') },
    });
    await d1.kill();
    await d1.reaches(({ absence }) => absence.cause === 'crashed');
    expect(await standing(2, 'active', lab)).toMatchObject(expected);

    const { boot_id } = d1.status();
    await send(1, { log: { level: 'debug' } });
    expect((await standing(1, 'active')).config.keys).toContain('log.level');
    for (const [version, settings, target, message] of [
      [1, {}, lab, 'has accepted 2'],
      [3, { state_dir: '/tmp' }, lab, 'unknown key "state_dir"'],
      [4, { mqtt: { username: 'u', password_file: '/missing' } }, lab, 'Cannot read /missing'],
      [5, { groups: ['lab'] }, `${root}/groups/field`, 'cannot set its groups'],
    ] as const) {
      await send(version, settings, target);
      await d1.reaches(({ config }) => config.refused?.some((each) => each.message.includes(message)));
    }
    await send(6, { log: { level: 'warn' } }, `${root}/groups/all`);
    await standing(6, 'overridden', `${root}/groups/all`);
    expect(d1.status().boot_id).toBe(boot_id);
  });

  it('revert by themselves if the board then cannot serve, connect or be heard, and are not tried again', async () => {
    const { d1, send, standing, broker, model } = await scene(4);
    const mute = await limitedBroker(broker.port, { refusePublish: () => 135 });
    for (const [version, settings, message] of [
      [1, { model: '/missing.gguf' }, /missing.gguf/],
      [2, { broker: `mqtt://127.0.0.1:${await freePort()}` }, /did not reach the broker/],
      [3, { broker: mute.url }, /kept its messages back/],
    ] as const) {
      await send(version, settings);
      const { config, models } = await standing(version, 'rolled_back');
      expect([config.targets[d1.topic].error.message, config.keys, models[0].name]).toEqual([
        expect.stringMatching(message),
        [],
        model.name,
      ]);
    }
    await d1.kill();
    await d1.reaches(({ absence }) => absence.cause === 'crashed');
    await standing(3, 'rolled_back');
    expect(d1.record('settings.json').trial).toBeUndefined();
  });

  it('move a fleet to another broker, where the rollout follows it', async () => {
    const { hexling, root, d1, keys } = await scene();
    const other = await testBroker();
    const observer = await testObserver(other.url);
    const { json } = await hexling([
      'rollout',
      'config',
      fileOf({ broker: other.url }),
      '--checks',
      fileOf({}),
      ...BRISK,
    ]);
    expect(json).toMatchObject({ outcome: 'done', devices: [{ device: 'd1', state: 'active' }] });
    expect([d1.status().state, observer.on(`${d1.topic}/status`).at(-1).state]).toEqual(['stopped', 'ready']);
    await until(() => typeof observer.on(`${root}/groups/all/config`).at(-1) === 'string');
    const there = ['--broker', other.url, '--topic-root', root, '--key', keys.private_key];
    expect((await hexling(['rollout', 'config', fileOf({ context: 96 })], there)).stderr).toMatch(
      'without broker the boards would leave',
    );
  });
});

it('settings that kill the agent at three starts are left', async () => {
  const [folder, own] = [scratchFolder(), await loadConfig({ env: {} })];
  const layers = { 'hexling/devices/d1': { version: 1, settings: { context: 7 } } };
  const accepted = { 'hexling/devices/d1': { version: 1, signed_by: 'k', digest: '' } };
  const before = { serves: true, hearsItself: true };
  await (await SettingsStore.open(folder, 'd1', own)).commit({
    accepted,
    trial: { layers, before, unfinishedRuns: 0 },
  });
  const contexts = [];
  for (const _ of [1, 2, 3, 4, 5]) contexts.push((await SettingsStore.open(folder, 'd1', own)).configUnder().context);
  expect(contexts).toEqual([7, 7, 7, undefined, undefined]);
});

it("the device's settings lie over its groups', and those over its own configuration", async () => {
  const own = await loadConfig({
    flags: { groups: ['lab'], models: ['a', 'b'], threads: 2, mqtt: { username: 'u', password: 'old' } },
    env: {},
  });
  const config = configUnder(own, 'd1', {
    'hexling/groups/all': { settings: { context: 1, parallel: 1, model: 'c' } },
    'hexling/groups/lab': { settings: { context: 2, groups: ['field'] } },
    'hexling/groups/field': { settings: { context: 3, mqtt: { password_file: '/new' } } },
    'hexling/groups/other': { settings: { context: 4 } },
    'hexling/devices/d1': { settings: { parallel: 5 } },
  });
  expect(config).toMatchObject({
    groups: ['field'],
    context: 3,
    parallel: 5,
    model: 'c',
    threads: 2,
    mqtt: { username: 'u', password_file: '/new' },
  });
  expect([config.models, config.mqtt.password]).toEqual([undefined, undefined]);
});
