// A self-update with the archives that `npm run package` builds.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, it } from 'vitest';
import { describeArchive } from '../../../agent/operator/push/archive.js';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { testClient, useFleet } from '../../support/agent.js';
import { arm64 } from '../../support/arm64.js';
import { scratchFolder } from '../../support/cli.js';
import { BRISK, operatorOf } from '../../support/fleet.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { available, tool } from '../../support/requirements.js';
import { inSeconds, QUICK_UPDATES, sendHalf, sendRange, webServer } from '../../support/updates.js';

const HOW_TO_GET = 'see docs/deployment.md, "Building the packages"';
const canBuild = available(process.arch === 'x64', 'an x86-64 machine', HOW_TO_GET) && tool('clang-19', HOW_TO_GET);
const arm = arm64();

const run = promisify(execFile);

async function build(kind: string): Promise<string> {
  const args = [packagePath('scripts/package.ts'), kind, '--out', scratchFolder()];
  return (await run(packagePath('node_modules/.bin/tsx'), args)).stdout.trim();
}

describe.skipIf(!MOSQUITTO || !canBuild)('a real release', () => {
  const fleet = useFleet();
  let archive: string;
  beforeAll(async () => {
    archive = await build('update-amd64');
  });

  it.each([
    [
      'after',
      'active',
      ['accepted', 'release.tar.gz', 'release', 'next', 'release.state', 'switched', 'start', 'proven', 'passed'],
    ],
    [
      'around',
      'rolled_back',
      ['before next', 'before switched', 'before start1', 'start3', 'before rolled_back', 'rolled_back'],
    ],
  ])('with a kill %s each write, it ends %s, and answers what was asked meanwhile', async (when, end, steps) => {
    const all = await fleet();
    const { board, trust, keys } = await operatorOf({ url: all.broker.url, ...all });
    const marks = scratchFolder();
    const env = {
      NODE_OPTIONS: `--import ${packagePath('test/service/releases/power-cut.mjs')}`,
      CUT_MARKS: marks,
      CUT_WHEN: when,
    };
    const d1 = board('d1', { updates: { ...QUICK_UPDATES, probation_seconds: 30 } }, env);
    await d1.reaches();
    await trust(1);
    const bytes = readFileSync(archive);
    const server = await webServer((response, request, count) =>
      count === 1 ? sendHalf(bytes, response) : sendRange(bytes, response, request),
    );
    const release = await describeArchive(archive, server.url);
    const message = await sign(
      { version: 1, expires: inSeconds(3600), ...release },
      { kind: 'agent', target: d1.topic },
      keys.key,
    );
    await all.observer.publish(`${d1.topic}/agent`, message, { retain: true });

    await until(() => d1.reported().agent.targets[d1.topic]?.percent >= 40);
    await d1.kill();
    await until(() => readdirSync(join(d1.folder, 'releases')).some((name) => name.endsWith('.unpacking')));
    await d1.kill();
    const client = await testClient({ broker: all.broker.url, topicRoot: all.root });
    const answer = client.ask({ prompt: 'x', max_tokens: 2 }, { device: 'd1', waitMs: 600_000 });
    await until(() => readdirSync(marks).includes(steps.at(-1) as string), 600_000);
    const { agent } = await d1.reaches(({ agent }) => agent.targets[d1.topic].state === end && !agent.probation);
    expect([agent.sha256, (await answer).type]).toEqual([end === 'active' ? release.sha256 : undefined, 'done']);
    expect(readdirSync(marks)).toEqual(expect.arrayContaining(steps));
    expect([server.ranges[1], d1.reported().unreadable_files]).toEqual([
      expect.stringMatching(/^bytes=[1-9]/),
      undefined,
    ]);
  });

  it.skipIf(!arm)('the offline archive comes over MQTT, and runs on its own Node under qemu', async () => {
    const folder = scratchFolder();
    await run('tar', ['-xzf', await build('archive'), '-C', folder]);
    const [name] = readdirSync(folder);
    // Stands in for an arm64 kernel.
    const loader = join(folder, name, 'runtime/lib/ld-linux-aarch64.so.1');
    renameSync(loader, `${loader}.real`);
    writeFileSync(loader, `#!/bin/sh\nexec ${arm?.qemu} -cpu cortex-a76 "$0.real" "$@"\n`, { mode: 0o755 });
    await run('tar', ['-cf', 'archive.tar.gz', '-I', 'gzip -1', name], { cwd: folder });

    const all = await fleet();
    const { board, trust, hexling } = await operatorOf({ url: all.broker.url, ...all });
    const d1 = board('d1');
    await d1.reaches();
    await trust(1);
    const { json, stderr } = await hexling([
      'rollout',
      'agent',
      join(folder, 'archive.tar.gz'),
      ...BRISK,
      '--grace',
      '600',
    ]);
    expect(json?.outcome, stderr).toBe('done');
    expect(d1.reported().versions.node).not.toBe(process.versions.node);
  });
});
