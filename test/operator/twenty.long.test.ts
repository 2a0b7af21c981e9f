// Twenty real agents under a steady stream of prompts, and every kind of change, bad and good.

import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { weightsOf } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { packageVersion } from '../../agent/util/package-version.js';
import { testClient, useFleet } from '../support/agent.js';
import { startCli } from '../support/cli.js';
import { thermalTree } from '../support/file-tree.js';
import { fileOf, operatorOf, tinyRelease } from '../support/fleet.js';
import { freePort, MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { QUICK_UPDATES, tinyModel } from '../support/updates.js';

// Twenty agents share this machine's cores, so their speeds say nothing.
const OPTIONS = ['--soak-seconds', '3', '--max-slowdown', '100'];

describe.skipIf(!MOSQUITTO)('twenty boards', () => {
  const fleet = useFleet();

  it('a bad change of each kind reaches one and is reverted; a good one reaches all; every prompt is answered', async () => {
    const { broker, root, observer } = await fleet();
    const { board, trust, hexling, signed, where, model } = await operatorOf({ url: broker.url, root, observer });
    const config = {
      sysfs_root: thermalTree({ 'cpu0-thermal': 45_000 }),
      updates: { ...QUICK_UPDATES, stagger_seconds: 3, probation_seconds: 90 },
    };
    const boards = Array.from({ length: 20 }, (_, index) => board(`board-${index}`, config));
    await Promise.all(boards.map((each) => each.reaches()));
    await trust(1);

    const client = await testClient({ broker: broker.url, topicRoot: root });
    const answers: Promise<string>[] = [];
    let isAsking = true;
    const asking = (async () => {
      for (; isAsking; await sleep(250)) {
        answers.push(client.ask({ prompt: 'Hi', max_tokens: 2 }, { waitMs: 300_000 }).then(({ type }) => type, String));
      }
    })();

    const next = await tinyModel(2);
    const nonsense = fileOf('', 'nonsense.gguf');
    const [{ offset, stride }] = weightsOf((await openModel(next.path)).layers[1])[0].ranges;
    writeFileSync(nonsense, Buffer.from(next.bytes).fill(0xff, offset, offset + 8 * stride));
    expect(await hexling(['rollout', 'model', nonsense, ...OPTIONS])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('Nothing was published'),
    });

    const checks = fileOf({ cases: [{ prompt: 'Hi', pattern: '^never$', max_tokens: 2 }] });
    const bad = [
      [['model', nonsense, '--force'], 'trial failed', ({ model }) => model?.update?.name === 'nonsense'],
      [
        ['model', next.path, '--force', '--checks', checks],
        'does not match its pattern',
        ({ model }) => model?.update?.sha256 === next.sha256,
      ],
      [
        [
          'policy',
          fileOf({ version: 1, thermal: { throttle_celsius: 30, critical_celsius: 40, samples: 1, dwell_seconds: 1 } }),
          '--soak-seconds',
          '30',
        ],
        'it paused',
        ({ policy }) => policy?.thermal,
      ],
      [
        ['config', fileOf({ broker: `mqtt://127.0.0.1:${await freePort()}` })],
        'did not reach the broker',
        ({ config }) => JSON.stringify(config).includes('switching'),
      ],
      [
        ['agent', tinyRelease('9.2.0', 'process.exit(1);')],
        'died at 3 starts',
        ({ agent }) => JSON.stringify(agent).includes('switching'),
      ],
    ] as const;
    for (const [[kind, ...args], reason, wasTouched] of bad) {
      const { status, json, stderr } = await hexling(['rollout', kind, ...OPTIONS, ...args]);
      expect([status, json?.outcome, json?.reason], stderr).toEqual([1, 'reverted', expect.stringContaining(reason)]);
      expect(json.devices.map(({ state }) => state).sort()).toEqual(['reverted', ...Array(19).fill('untouched')]);
      expect(boards.filter(({ topic }) => observer.on(`${topic}/reported`).some(wasTouched))).toHaveLength(1);
    }
    await Promise.all(
      boards.map((each) =>
        each.reaches(
          ({ models, paused, versions }) =>
            models[0].sha256 === model.sha256 && !paused && versions.agent === packageVersion(),
        ),
      ),
    );

    const good = [
      [['model', next.path, '--force'], ({ model }) => model.sha256 === next.sha256],
      [['policy', fileOf({ version: 5, limits: { threads: 1 } })], ({ policy }) => policy.limits.threads === 1],
      [
        ['config', fileOf({ context: 96, groups: ['field'] })],
        ({ model, groups }) => model.context === 96 && groups.includes('field'),
      ],
      [['agent', tinyRelease('9.3.0')], ({ versions }) => versions.agent === '9.3.0'],
    ] as const;
    for (const [args, hasIt] of good) {
      const killed = startCli(['rollout', ...args, ...OPTIONS, ...signed]);
      await until(() => /Stage 2 of 3.*\n.*\n/.test(killed.output.stderr) || killed.child.exitCode !== null, 300_000);
      killed.child.kill('SIGKILL');
      const { status, json, stderr } = await hexling(['rollout', ...args, ...OPTIONS]);
      expect([status, json?.outcome, stderr.includes('Going on'), stderr.includes('Stage 1')], stderr).toEqual([
        0,
        'done',
        true,
        false,
      ]);
      expect(boards.filter((each) => hasIt(each.reported()))).toHaveLength(20);
    }

    isAsking = false;
    await asking;
    expect(new Set(await Promise.all(answers))).toEqual(new Set(['done']));
    const { devices } = (await hexling(['fleet'], where)).json;
    expect(
      devices.filter(({ state, behind, pins }) => state === 'ready' && behind.length + pins.length === 0),
    ).toHaveLength(20);
    console.info(`${answers.length} prompts were answered`);
  });
});
