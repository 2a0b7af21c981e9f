// The logic of a rollout, on agents in this process. The long test has twenty real ones.
import { describe, expect, it, onTestFinished } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import { readStage } from '../../agent/protocol/stage.js';
import { testProxy, useFleet } from '../support/agent.js';
import { startCli } from '../support/cli.js';
import { thermalTree } from '../support/file-tree.js';
import { BRISK, fileOf, operatorOf } from '../support/fleet.js';
import { freePort, MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { tinyModel, updateScene } from '../support/updates.js';

const policy = (tokens_per_second: number, more = {}) => fileOf({ version: 1, limits: { tokens_per_second }, ...more });
const statesOf = ({ devices }) => devices.map(({ state }) => state).sort();

describe.skipIf(!MOSQUITTO)('a rollout', () => {
  const fleet = useFleet();

  async function scene(config = {}, open = openEngine) {
    const all = await updateScene(fleet);
    const operator = await operatorOf({ url: all.broker.url, ...all });
    const start = (device_id: string, more = {}) =>
      all.start({ device_id, trust_key_files: [operator.keys.public_key], ...config, ...more }, open);
    const agents = [await start('a'), await start('b'), await start('c')];
    const group = `${all.root}/groups/all`;
    const rollout = (...args: string[]) =>
      operator.hexling(['rollout', ...BRISK.toSpliced(0, 0, ...args.slice(0, 2)), ...args.slice(2)]);
    const limits = () => agents.map(({ policies }) => policies.inForce.limits?.tokens_per_second);
    /** A rollout that waits in its first stage. */
    async function paused(...args: string[]) {
      const running = startCli(['rollout', ...args, ...operator.signed, '--soak-seconds', '600']);
      await until(() => running.output.stderr.includes('Soaking'));
      return running;
    }
    function keepAsking() {
      const timer = setInterval(() => {
        for (const { topic, prompts } of agents) {
          if (prompts.unfinished === 0)
            void all.observer.publish(`${topic}/prompt`, { prompt: 'x', max_tokens: 4, temperature: 0 });
        }
      }, 30);
      onTestFinished(() => clearInterval(timer));
      return until(() =>
        agents.every(({ deviceId }) => all.observer.finals().filter(({ body }) => body.device === deviceId).length > 6),
      );
    }
    return { ...all, ...operator, start, agents, group, rollout, limits, paused, keepAsking };
  }

  it('goes in stages past an offline board, pins none, and can be shown and rolled back', async () => {
    const { rollout, hexling, where, start, observer, group, limits, root } = await scene();
    await (await start('away')).stop();
    await hexling(['policy', 'push', policy(500)]);
    const { status, json } = await rollout('policy', policy(900), '--stages', '1,50,100');
    expect([status, json.outcome, statesOf(json), limits()]).toEqual([
      0,
      'done',
      ['active', 'active', 'active', 'offline'],
      [900, 900, 900],
    ]);
    expect(observer.on(`${group}/policy`).map(({ stage }) => stage?.devices.length)).toEqual([
      undefined,
      1,
      2,
      undefined,
    ]);
    expect(
      observer.heard.filter(({ topic }) => topic.startsWith(`${root}/devices/`) && topic.endsWith('/policy')),
    ).toEqual([]);
    expect((await rollout('policy', policy(900))).json).toMatchObject({ outcome: 'done', version: 2 });

    expect((await hexling(['policy', 'show'], where)).json.policy).toEqual({
      version: 2,
      limits: { tokens_per_second: 900 },
    });
    expect([(await hexling(['policy', 'rollback'])).json.version, limits()]).toEqual([3, [500, 500, 500]]);
    expect((await hexling(['policy', 'rollback'], where)).status).toBe(2);
  });

  it('goes on after its operator is killed; meanwhile a new board gets the old policy, and other changes wait', async () => {
    const { rollout, hexling, start, limits, paused, observer, group } = await scene();
    await hexling(['policy', 'push', policy(500)]);
    const first = await paused('policy', policy(900));
    first.child.kill('SIGKILL');
    const late = await start('late');
    await until(() => late.policies.inForce.limits?.tokens_per_second === 500);
    expect(limits().sort()).toEqual([500, 500, 900]);
    expect((await hexling(['policy', 'push', policy(1, { version: 9 })])).stderr).toMatch('A rollout is under way');
    expect((await rollout('policy', policy(700))).stderr).toMatch('Another rollout (policy, version 2) is under way');

    const second = await paused('policy', policy(900));
    expect(
      new Set(
        observer
          .on(`${group}/policy`)
          .slice(1)
          .map((each) => JSON.stringify(each)),
      ).size,
    ).toBe(1);
    const { json } = await rollout('policy', policy(900));
    expect([json.outcome, json.version, limits()]).toEqual(['done', 2, [900, 900, 900]]);
    expect(await second.exited).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('taken this rollout over'),
    });
  });

  it('is reverted by `rollout abort`, to the model that the boards came with', async () => {
    const { hexling, paused, next, old, agents, reported } = await scene();
    (await paused('model', next.path, '--force')).child.kill('SIGKILL');
    const hashes = () => agents.map(({ models }) => models.inForce[0].file?.sha256);
    expect(hashes().filter((each) => each === next.sha256)).toHaveLength(1);
    const { status, json } = await hexling(['rollout', 'abort']);
    expect([status, statesOf(json), hashes()]).toEqual([
      0,
      ['reverted', 'untouched', 'untouched'],
      agents.map(() => old.sha256),
    ]);
    expect(agents.map(({ topic }) => reported(topic).model.target)).toEqual([undefined, undefined, undefined]);
    expect((await hexling(['rollout', 'abort'])).stderr).toMatch('No rollout is under way');
  });

  it('halts on a failed check, and puts the earlier manifest back', async () => {
    const { rollout, next, agents, observer, root, hexling } = await scene();
    expect((await rollout('model', next.path, '--force', '--stages', '100')).json.outcome).toBe('done');
    const [third, checks] = [
      await tinyModel(3),
      fileOf({ cases: [{ prompt: 'Hi', pattern: '^never$', max_tokens: 2 }] }),
    ];
    const { status, json } = await rollout('model', third.path, '--force', '--checks', checks);
    expect([status, json.outcome, json.stages.map(({ state }) => state)]).toEqual([
      1,
      'reverted',
      ['halted', 'not_reached', 'not_reached'],
    ]);
    expect(json.reason).toMatch('does not match its pattern');
    const fetchers = observer.heard.filter(
      ({ topic, body }) => topic.endsWith('/fetch') && body.sha256 === third.sha256,
    );
    expect(new Set(fetchers.map(({ topic }) => topic)).size).toBe(1);
    expect(agents.map(({ models }) => models.inForce[0].file?.sha256)).toEqual(agents.map(() => next.sha256));
    await until(
      async () =>
        (await hexling(['fleet', '--behind'], ['--broker', agents[0].config.broker, '--topic-root', root])).json.devices
          .length === 0,
    );
  });

  it('halts on a board that cannot fetch the file, without waiting for all its tries', async () => {
    const { rollout, next } = await scene();
    const url = `http://127.0.0.1:${await freePort()}/m.gguf`;
    const { json } = await rollout('model', next.path, '--force', '--url', url, '--grace', '4');
    expect([json.reason, statesOf(json)]).toEqual([
      expect.stringMatching(/not taken the change in 4 s.*127.0.0.1/),
      ['reverted', 'untouched', 'untouched'],
    ]);
  });

  it('halts on a board that pauses', async () => {
    const { rollout, agents, observer } = await scene({
      sysfs_root: thermalTree({ 'cpu0-thermal': 45_000 }),
      thermal: { interval_seconds: 0.05 },
    });
    const thermal = { throttle_celsius: 30, critical_celsius: 40, dwell_seconds: 1 };
    const { json } = await rollout('policy', fileOf({ version: 1, thermal }), '--soak-seconds', '60');
    expect([json.outcome, json.reason, statesOf(json)]).toEqual([
      'reverted',
      expect.stringContaining('it paused'),
      ['reverted', 'untouched', 'untouched'],
    ]);
    expect(observer.heard.filter(({ body }) => body.type === 'thermal_paused')).toHaveLength(1);
    await until(() => agents.every(({ prompts }) => prompts.pauses.size === 0));
  });

  it('halts on a board that gets slower', async () => {
    const { rollout, keepAsking, limits, hexling } = await scene();
    await hexling(['policy', 'push', policy(100)]);
    await keepAsking();
    const { json } = await rollout('policy', policy(8), '--soak-seconds', '5', '--max-slowdown', '50');
    expect([json.outcome, json.reason, limits()]).toEqual([
      'reverted',
      expect.stringMatching(/decodes [\d.]+ tokens\/s, against/),
      [100, 100, 100],
    ]);
  });

  it('halts on a board that gets more errors', async () => {
    const { rollout, keepAsking } = await scene({ prompts: { timeout_seconds: 0.7 } });
    await keepAsking();
    const { json } = await rollout('policy', policy(1), '--soak-seconds', '4');
    expect([json.outcome, json.reason]).toEqual(['reverted', expect.stringContaining('of its requests fail')]);
  });

  it('halts on a board that falls silent, says that it is not reverted yet, and reverts it on its return', async () => {
    const { start, signed, broker, observer, root } = await scene();
    const proxy = await testProxy(broker.port);
    const far = await start('far', { broker: proxy.url, groups: ['lab'] });
    const running = startCli(['rollout', 'policy', policy(900), '--group', 'lab', ...signed, '--grace', '3', '--json']);
    await until(() => running.output.stderr.includes('Soaking'));
    proxy.down = true;
    proxy.cut();
    const { status, stdout, stderr } = await running.exited;
    expect([status, JSON.parse(stdout).devices]).toEqual([
      1,
      [{ device: 'far', state: 'not_reverted', message: 'it has been silent for 3 s' }],
    ]);
    expect([
      stderr.includes('yet to follow the revert'),
      readStage(observer.heard.findLast(({ topic }) => topic === `${root}/groups/lab/policy`).packet.payload),
    ]).toEqual([true, undefined]);
    proxy.down = false;
    await until(() => far.policies.inForce.limits === undefined);
  });

  it('touches nothing for a key without the role, bad stages, or a message that it could not put back', async () => {
    const { rollout, observer, group } = await scene();
    expect((await rollout('config', fileOf({ context: 64 }))).stderr).toMatch('the role config');
    expect((await rollout('config', fileOf({ broker: 'mqtt://u:secret@host' }))).stderr).toMatch(
      'must have no password',
    );
    expect((await rollout('policy', policy(1), '--stages', '10,5')).stderr).toMatch('rising percentages');
    expect((await rollout('policy', policy(1), '--group', 'nobody')).stderr).toMatch(
      'No device of group nobody is online',
    );
    await observer.publish(`${group}/policy`, { version: 1 }, { retain: true });
    expect((await rollout('policy', policy(1))).stderr).toMatch('could not be put back');
    expect(observer.on(`${group}/rollout`)).toEqual([]);
  });

  it('does not start where the broker has lost the present message, or holds an older one', async () => {
    const { rollout, hexling, observer, group, limits } = await scene();
    for (const version of [1, 2]) await hexling(['policy', 'push', policy(100 * version, { version })]);
    for (const payload of [observer.on(`${group}/policy`)[0], '']) {
      await observer.publish(`${group}/policy`, payload, { retain: true });
      expect((await rollout('policy', policy(900))).stderr).toMatch('Devices have version 2');
      expect((await hexling(['resign'])).status).toBe(1);
    }
    const { json } = await rollout('policy', policy(200), '--anew', '--stages', '100');
    expect([json.outcome, json.version, limits()]).toEqual(['done', 3, [200, 200, 200]]);
  });

  it("runs the operator's checks after a policy, and is not held up by a dead board in a single stage", async () => {
    const { rollout, start, limits } = await scene();
    await (await start('away')).stop();
    const checks = (pattern: string) => ['--checks', fileOf({ cases: [{ prompt: 'Hi', pattern, max_tokens: 2 }] })];
    const good = await rollout(
      'policy',
      policy(900),
      '--stages',
      '100',
      '--grace',
      '3',
      '--soak-seconds',
      '4',
      ...checks('^'),
    );
    expect([good.status, statesOf(good.json)]).toEqual([0, ['active', 'active', 'active', 'offline']]);
    const { json } = await rollout('policy', policy(800), ...checks('^never$'));
    expect([json.reason, json.stages[0].state, limits()]).toEqual([
      expect.stringContaining('its pattern'),
      'halted',
      [900, 900, 900],
    ]);
  });

  it('`policy rollback` also works in a fleet without keys', async () => {
    const { hexling, where, limits } = await scene({ trust_key_files: [] });
    for (const version of [1, 2]) await hexling(['policy', 'push', policy(100 * version, { version })], where);
    expect([(await hexling(['policy', 'rollback'], where)).json.version, limits()]).toEqual([3, [100, 100, 100]]);
  });
});
