import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { describeArchive } from '../../../agent/operator/push/archive.js';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { packageVersion } from '../../../agent/util/package-version.js';
import { useFleet } from '../../support/agent.js';
import { BRISK, fileOf, operatorOf, tinyRelease } from '../../support/fleet.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { CAN_NOTIFY, notifySocket } from '../../support/notify-socket.js';
import { until } from '../../support/observer.js';
import { inSeconds, QUICK_UPDATES, testKey, webServer } from '../../support/updates.js';

describe.skipIf(!MOSQUITTO)("the agent's own update", () => {
  const fleet = useFleet();

  async function scene({ probation_seconds = 600, env = {} } = {}) {
    const all = await fleet();
    const operator = await operatorOf({ url: all.broker.url, ...all });
    const config = { updates: { ...QUICK_UPDATES, probation_seconds }, prompts: { drain_seconds: 0.5 } };
    const d1 = operator.board('d1', config, env);
    await d1.reaches();
    await operator.trust(1);
    const target = d1.topic;
    const publish = async (body: object, key = operator.keys.key) =>
      all.observer.publish(
        `${target}/agent`,
        await sign({ expires: inSeconds(3600), ...body }, { kind: 'agent', target }, key),
        { retain: true },
      );
    async function send(version: number, archive: string, fields = {}) {
      const release = await describeArchive(archive, (await webServer(readFileSync(archive))).url);
      await publish({ version, ...release, ...fields });
      return release;
    }
    const standing = (version: number, state: string) =>
      d1.reaches(({ agent }) => agent.targets[target]?.version === version && agent.targets[target].state === state);
    return { ...all, ...operator, d1, send, publish, standing };
  }

  it('comes over HTTP, refuses an older release also after a restart, and ends when it is withdrawn', async () => {
    const { d1, send, publish, standing, observer } = await scene();
    const { sha256 } = await send(1, tinyRelease('9.3.0'));
    expect(await standing(1, 'active')).toMatchObject({
      versions: { agent: '9.3.0' },
      agent: { sha256, probation: true },
    });
    await observer.publish(`${d1.topic}/prompt`, { id: 'r', prompt: 'x', max_tokens: 2 });
    expect((await observer.final('r')).type).toBe('done');

    await send(2, tinyRelease('9.2.0'));
    const isRefused = ({ agent }) => agent.refused?.[0].message.includes('9.2.0 is older than 9.3.0');
    await d1.reaches(isRefused);
    // Only the launcher is killed. Its child must not stay behind.
    await d1.kill();
    expect(await d1.reaches((each) => each.absence.cause === 'crashed' && isRefused(each))).toMatchObject({
      versions: { agent: '9.3.0' },
    });

    await publish({ version: 3, withdrawn: true });
    await d1.reaches(
      ({ versions, agent }) => versions.agent === packageVersion() && agent.targets[d1.topic].state === 'active',
    );
    await until(() => readdirSync(join(d1.folder, 'releases')).length === 0);
    await d1.off();
    expect(d1.statuses).toEqual([null, 0]);
  });

  it('goes back from a release that crashes, with the state that the old one can read', async () => {
    const { d1, send, standing, hexling } = await scene();
    await hexling(['policy', 'push', fileOf({ version: 3, limits: { threads: 1 } }), '--device', 'd1']);
    const migrate = `fs.writeFileSync(${JSON.stringify(join(d1.folder, 'policy.json'))}, '{"format":2,"data":[]}'); process.exit(1);`;
    await send(1, tinyRelease('9.2.0', migrate));
    const { versions, agent, unreadable_files } = await standing(1, 'rolled_back');
    expect([versions.agent, agent.targets[d1.topic].error.message]).toEqual([
      packageVersion(),
      expect.stringContaining('died at 3 starts'),
    ]);
    expect([d1.log().includes('policy_record_lost'), unreadable_files]).toEqual([
      false,
      [expect.stringMatching(/^policy.json.unreadable/)],
    ]);
  });

  it('goes back from one that hangs, and from one that cannot reach the broker, to the last that worked', async () => {
    const { d1, send, standing } = await scene({ probation_seconds: 8 });
    await send(1, tinyRelease('9.2.0'));
    await d1.reaches(({ agent, versions }) => versions.agent === '9.2.0' && !agent.probation);
    for (const [version, prelude, message] of [
      [2, "process.on('SIGTERM', () => {}); for (;;);", 'did not show that it works'],
      [
        3,
        "process.env.HEXLING_BROKER = 'mqtt://127.0.0.1:' + (await new Promise((found) => { const s = process.getBuiltinModule('net').createServer((c) => c.destroy()).listen(0, '127.0.0.1', () => found(s.address().port)); }));",
        'did not reach the broker',
      ],
    ] as const) {
      await send(version, tinyRelease(`9.${version}.1`, prelude));
      const { versions, agent } = await standing(version, 'rolled_back');
      expect([versions.agent, agent.targets[d1.topic].error.message]).toEqual([
        '9.2.0',
        expect.stringContaining(message),
      ]);
    }
  });

  it('leaves a release that has passed its probation and then no longer starts', async () => {
    const { d1, send } = await scene({ probation_seconds: 8 });
    const poison = join(d1.folder, 'poison');
    await send(1, tinyRelease('9.2.0', `if (fs.existsSync(${JSON.stringify(poison)})) process.exit(1);`));
    await d1.reaches(({ agent, versions }) => versions.agent === '9.2.0' && !agent.probation);
    writeFileSync(poison, '');
    await d1.kill();
    await d1.reaches(({ versions }) => versions.agent === packageVersion());
    expect(d1.log()).toContain('died at 10 starts in a row');
  });

  it('starts nothing but the files that were signed, under the root key', async () => {
    const { d1, send, standing } = await scene();
    const release = await send(1, tinyRelease('9.2.0'));
    await standing(1, 'active');
    const [main, marker] = [
      join(d1.folder, 'releases', release.sha256, 'dist/agent/cli/main.js'),
      join(d1.folder, 'ran'),
    ];
    await d1.off();
    writeFileSync(main, `(await import('node:fs')).writeFileSync(${JSON.stringify(marker)}, '');`);
    void d1.on();
    await until(() => d1.log().includes('are not those that were signed'));
    // It is fetched again.
    await d1.reaches(
      ({ versions, absence }) =>
        versions.agent === '9.2.0' && d1.log().split('Restarting as release').length > 2 && absence,
    );
    await d1.off();

    // Whoever can write the state folder could also sign with a key of their own.
    const [data, thief] = [d1.record('agent.json'), await testKey()];
    data.active.message.token = await sign(
      { version: 9, expires: inSeconds(60), ...release },
      { kind: 'agent', target: d1.topic },
      thief.key,
    );
    writeFileSync(join(d1.folder, 'agent.json'), JSON.stringify({ format: 1, data }));
    void d1.on();
    await until(() => /is not started.*does not trust/.test(d1.log()));
    expect(existsSync(marker)).toBe(false);
  });

  it('does not restart for an archive that is not what was signed, or is for another machine', async () => {
    const { d1, send, standing, hexling } = await scene();
    const { boot_id } = d1.status();
    for (const [version, archive, fields, message] of [
      [1, tinyRelease('9.2.0'), { tree: '0'.repeat(64) }, 'does not unpack to the files that were signed'],
      [2, tinyRelease('9.2.1', '', 'mips'), {}, 'has no plugins for this'],
      [3, tinyRelease('9.2.2', '}{{'), {}, 'does not start here (SyntaxError'],
    ] as const) {
      await send(version, archive, fields);
      expect((await standing(version, 'failed')).agent.targets[d1.topic].error.message).toContain(message);
    }
    await until(() => readdirSync(join(d1.folder, 'releases')).length === 0);
    expect(d1.status().boot_id).toBe(boot_id);
    expect((await hexling(['rollout', 'agent', fileOf('<html>'), ...BRISK])).stderr).toMatch('is no release archive');
  });

  it.skipIf(!CAN_NOTIFY)(
    'under systemd, comes over MQTT, has the service restarted, and pings from the new release',
    async () => {
      const socket = await notifySocket(2000);
      const { d1, hexling } = await scene({ env: socket.env });
      const { json } = await hexling(['rollout', 'agent', tinyRelease('9.2.0'), ...BRISK]);
      expect([json.outcome, d1.reported().versions.agent, d1.statuses]).toEqual(['done', '9.2.0', [75]]);
      await socket.more('WATCHDOG=1', 2);
      await d1.kill('SIGTERM');
      expect([d1.statuses, socket.count('READY=1'), d1.record('agent.json').trial.unfinishedRuns]).toEqual([
        [75, 0],
        2,
        0,
      ]);
    },
  );
});
