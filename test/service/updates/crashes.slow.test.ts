import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { sizeOf } from '../../../agent/model/disk.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { useFleet } from '../../support/agent.js';
import { CLI, runCliJson, scratchFolder, startCli } from '../../support/cli.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { QUICK_UPDATES, sendHalf, sendRange, tinyModel, updateScene, webServer } from '../../support/updates.js';

// A small disk of the test's own, which some containers do not allow.
const CAN_MOUNT = spawnSync('unshare', ['-rm', 'mount', '-t', 'tmpfs', 'none', scratchFolder()]).status === 0;
if (!CAN_MOUNT) console.warn('Skipping the full disk: `unshare -rm mount` needs unprivileged user namespaces.');

describe.skipIf(!MOSQUITTO)('a device in its own process', () => {
  const fleet = useFleet();

  async function processScene(more: object = {}) {
    const scene = await updateScene(fleet);
    const config = join(scratchFolder(), 'config.json');
    writeFileSync(config, JSON.stringify({ ...scene.settings, ...more }));
    /** Resolves with the model that it started with. */
    async function serve() {
      const { child, output, exited } = startCli(['serve', '--config', config]);
      onTestFinished(() => void child.kill('SIGKILL'));
      const ready = await until(() => /^.*"msg":"Ready".*$/m.exec(output.stderr));
      await until(() => output.stderr.includes('"msg":"Connected"'));
      return { first: JSON.parse(ready[0]).model, kill: () => child.kill('SIGKILL') && exited };
    }
    async function dieIn(state: string) {
      const script = packagePath('test/service/updates/dying-agent.mjs');
      const child = spawn(process.execPath, [script, config, state], { stdio: 'ignore' });
      onTestFinished(() => void child.kill('SIGKILL'));
      expect(await once(child, 'close')).toEqual([null, 'SIGKILL']);
    }
    return { ...scene, config, serve, dieIn };
  }

  it.each(['waiting', 'downloading', 'verifying', 'loading', 'trial', 'switching', 'active'])(
    'serves a whole model after SIGKILL in the state %s, and finishes the update',
    async (state) => {
      const { dieIn, serve, push, serving, old, next } = await processScene();
      await push(next);
      await dieIn(state);
      expect((await serve()).first).toBe(state === 'active' ? next.name : old.name);
      for (let name = await serving(); name !== next.name; name = await serving()) expect(name).toBe(old.name);
    },
  );

  it('resumes a download after SIGKILL in the middle of it, and its logs can be fetched', async () => {
    const { serve, push, reaches, next, folder, operator } = await processScene();
    const server = await webServer((response, request, count) =>
      count === 1 ? sendHalf(next.bytes, response) : sendRange(next.bytes, response, request),
    );
    await push(next, { source: server.url });
    const { kill } = await serve();
    const part = join(folder, `models/${next.sha256}.gguf.${next.sha256.slice(0, 16)}.part`);
    await until(async () => (await sizeOf(part)) === next.size >> 1);
    await kill();
    await serve();
    await reaches('active');
    expect(server.ranges).toEqual([undefined, `bytes=${next.size >> 1}-`]);
    expect((await runCliJson(['command', 'logs', ...operator])).devices[0].result.lines.join()).toContain(
      'version 1: active',
    );
  });

  it('gives up a model whose loading keeps killing it', async () => {
    const { dieIn, serve, push, reaches, serving, old, next } = await processScene();
    await push(next);
    for (let run = 0; run < QUICK_UPDATES.attempts; run++) {
      await dieIn('loading');
    }
    await serve();
    expect((await reaches('failed')).update.error.message).toContain('died while loading');
    expect(await serving()).toBe(old.name);
  });

  it('rolls back after a crash loop, and stays there', async () => {
    const { serve, push, reaches, serving, next } = await processScene();
    const third = await tinyModel(3);
    let run = await serve();
    await push(next);
    await reaches('active');
    await push(third, { version: 2 });
    await reaches('active', 2);
    for (const expected of [third, third, next, next]) {
      await run.kill();
      run = await serve();
      expect(run.first).toBe(expected.name);
    }
    expect((await reaches('rolled_back', 2)).update.error.message).toContain('died 3 times');
    expect(await serving()).toBe(next.name);
  });

  it.skipIf(!CAN_MOUNT)('outlasts a disk that fills during a download', async () => {
    const { config, settings, push, reaches, serving, old, next, operator } = await processScene({
      updates: { ...QUICK_UPDATES, attempts: 1 },
    });
    const script = 'mount -t tmpfs -o size=40m none "$0" && exec "$@"';
    const child = spawn(
      'unshare',
      ['-rm', 'sh', '-c', script, settings.state_dir, process.execPath, CLI, 'serve', '--config', config],
      { stdio: 'ignore' },
    );
    onTestFinished(() => void child.kill('SIGKILL'));
    const waiting: ServerResponse[] = [];
    await push(next, { source: (await webServer((response) => waiting.push(response))).url });
    await until(() => waiting[0]);
    const filler = join(`/proc/${child.pid}/root`, settings.state_dir, 'filler');
    expect(() => writeFileSync(filler, Buffer.alloc(50e6))).toThrow('ENOSPC');
    waiting[0].end(next.bytes);
    expect(await reaches('failed')).toMatchObject({
      name: old.name,
      update: { error: { message: expect.stringContaining('disk is full') } },
    });
    expect((await runCliJson(['command', 'logs', ...operator])).devices[0].result.lines.join()).toContain('ENOSPC');
    rmSync(filler);
    await until(async () => (await serving()) === old.name);
    await push(next, { version: 2 });
    await reaches('active', 2);
  });
});
