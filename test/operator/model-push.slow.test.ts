import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { PartialFile } from '../../agent/model/hub/partial-file.js';
import { connectLink } from '../../agent/operator/client/connect.js';
import { Releaser } from '../../agent/operator/push/release.js';
import { encodeChunk } from '../../agent/protocol/chunks.js';
import { receiveChunks } from '../../agent/service/updates/chunk-receiver.js';
import { packagePath } from '../../agent/util/package-path.js';
import { testBroker, testProxy, useFleet } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { QUICK_UPDATES, tinyModel, updateScene, webServer } from '../support/updates.js';

describe.skipIf(!MOSQUITTO)('model push', () => {
  const fleet = useFleet(['max_packet_size 9000']);

  it('serves several devices over MQTT in small packets, resumes after a cut and a restart, and rolls back', async () => {
    const { start, operator, observer, broker, device, old, next, serving } = await updateScene(fleet);
    const proxy = await testProxy(broker.port);
    const slow = {
      broker: proxy.url,
      groups: ['lab'],
      updates: { ...QUICK_UPDATES, rate_mb_per_second: next.size / 3e6 },
    };
    const first = await start(slow);
    await start({ device_id: 'd2', groups: ['lab'] });
    await start({ device_id: 'd3', groups: ['lab'] });
    const outsider = await start({ device_id: 'd4' });
    const pushed = runCli(['model', 'push', '--force', next.path, '--group', 'lab', '--json', ...operator]);
    const offsets = () => observer.on(`${device}/fetch`).map(({ offset }) => offset);
    await until(() => offsets().length >= 2);
    proxy.cut();
    await until(() => offsets().length >= 3);
    await first.stop();
    await start({ ...slow, updates: QUICK_UPDATES });
    const { status, stdout, stderr } = await pushed;
    expect(stderr).toMatch(/d1: downloading[\s\S]*d1: active/);
    expect(status).toBe(0);
    expect(JSON.parse(stdout).devices).toEqual(['d1', 'd2', 'd3'].map((id) => ({ device: id, state: 'active' })));
    expect(offsets().filter((offset) => offset === 0)).toHaveLength(1);
    expect(await serving()).toBe(next.name);
    expect(outsider.models.inForce[0].name).toBe(old.name);

    const back = await runCliJson(['model', 'rollback', '--group', 'lab', ...operator]);
    expect(back.sha256).toBe(old.sha256);
    expect(back.version).toBeGreaterThan(JSON.parse(stdout).version);
    expect(await serving()).toBe(old.name);
  });

  it('takes a URL, names the device that refuses, and rolls back by the manifest without a download', async () => {
    const { start, operator, next, serving, reaches } = await updateScene(fleet);
    await start();
    await start({ device_id: 'd2', trust_key_files: [] });
    const server = await webServer(next.bytes);
    const { status, stdout } = await runCli(['model', 'push', '--force', next.path, '--url', server.url, ...operator]);
    expect(stdout).toMatch(/^d1 +active\nd2 +refused: .*trusts no key/);
    expect(status).toBe(1);
    const third = await tinyModel(3);
    const quietly = ['--no-wait', ...operator];
    const { version } = await runCliJson([
      'model',
      'push',
      '--force',
      third.path,
      '--url',
      (await webServer(third.bytes)).url,
      ...quietly,
    ]);
    await reaches('active', version);
    await reaches('active', (await runCliJson(['model', 'rollback', ...quietly])).version);
    expect(await serving()).toBe(next.name);
    expect(server.ranges).toHaveLength(1);
  });

  it('fails while a canary keeps the model that its group has left, and names the command that frees it', async () => {
    const { start, operator, old, next, model } = await updateScene(fleet);
    await start({ groups: ['north'] });
    await start({ device_id: 'd2', groups: ['north'] });
    await runCliJson(['model', 'push', '--force', next.path, '--device', 'd1', ...operator]);
    await runCliJson(['model', 'push', '--force', next.path, '--group', 'north', ...operator]);
    const { status, stdout, stderr } = await runCli(['model', 'rollback', '--group', 'north', ...operator]);
    expect([status, stdout]).toEqual([1, expect.stringMatching(/^d1 +overridden\nd2 +active/)]);
    expect(stderr).toMatch(/on: d1\. .*`hexling model withdraw --device d1`/);
    const again = await runCliJson(['model', 'rollback', '--group', 'north', '--allow-overrides', ...operator]);
    expect(again.sha256).toBe(old.sha256);
    await runCliJson(['model', 'withdraw', '--device', 'd1', ...operator]);
    await model(({ sha256 }) => sha256 === old.sha256);
  });

  it.each([undefined, 7])('leaves all devices on one model when two pushes take version %s', async (version) => {
    const { start, broker, root, keys, next, model } = await updateScene(fleet);
    await start();
    async function prepare({ name, size, sha256, bytes }: typeof next) {
      const connection = await connectLink({ broker: broker.url, topicRoot: root });
      onTestFinished(() => connection.link.close());
      const releaser = await Releaser.open(connection, { group: 'all' }, keys.key);
      const file = { name, size, sha256, source: (await webServer(bytes)).url };
      return { sha256, releaser, publish: () => releaser.publish(file, { version, expiresDays: 1 }) };
    }
    const [first, second] = [await prepare(next), await prepare(await tinyModel(3))];
    const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now());
    onTestFinished(() => now.mockRestore());
    const taken = await first.publish();
    if (version) await expect(second.publish()).rejects.toThrow('Another push took version 7');
    else expect((await second.publish()).version).toBe(taken.version + 1);
    now.mockRestore();

    await start({ device_id: 'late' });
    const winner = version ? first : second;
    for (const id of ['d1', 'late']) await model(({ sha256 }) => sha256 === winner.sha256, `${root}/devices/${id}`);
    expect(await first.releaser.onBroker.isReplaced()).toBe(winner !== first);
  });

  it('refuses what is not a model, and a rollback with nothing to go back to', async () => {
    const { operator, observer } = await updateScene(fleet);
    expect((await runCli(['model', 'push', '--force', packagePath('package.json'), ...operator])).stderr).toMatch(
      /^hexling: .*GGUF.*\n$/,
    );
    expect((await runCli(['model', 'rollback', ...operator])).stderr).toContain('No earlier model');
    expect(observer.heard.filter(({ body }) => body !== '')).toEqual([]);
  });

  it('works, as do commands, within the example access rules', async () => {
    const { start, keys, next } = await updateScene(fleet);
    const { url } = await testBroker([`acl_file ${packagePath('systemd/mosquitto.acl')}`]);
    await start({ broker: url, topic_root: 'hexling', device_id: 'board-1', mqtt: { username: 'board-1' } });
    const ops = ['--broker', url, '--username', 'ops', '--key', keys.private_key];
    expect((await runCliJson(['model', 'push', '--force', next.path, ...ops])).devices).toEqual([
      { device: 'board-1', state: 'active' },
    ]);
    expect((await runCliJson(['command', 'drain', ...ops])).devices).toEqual([
      { device: 'board-1', result: { drained: true } },
    ]);
  });

  it('has its chunks put in order, strays passed over, and its silence named', async () => {
    const { broker, observer, device } = await fleet();
    const { link } = await connectLink({ broker: broker.url });
    onTestFinished(() => link.close());
    const sha256 = 'ab'.repeat(32);
    const part = await PartialFile.open(join(scratchFolder(), 'm'), { algorithm: 'sha256', hex: sha256 });
    onTestFinished(() => part.close());
    const options = { link, topic: device, sha256, size: 6, bytesPerSecond: 0, signal: link.signal, onBytes() {} };
    const received = receiveChunks(part, options);
    await observer.next(`${device}/fetch`);
    const chunks = [encodeChunk('cd'.repeat(32), 0, Buffer.from('xxx')), encodeChunk(sha256, 3, Buffer.from('defgh'))];
    for (const chunk of [...chunks, Buffer.from('?'), encodeChunk(sha256, 0, Buffer.from('abc'))]) {
      await observer.publish(`${device}/chunk`, chunk);
    }
    await received;
    expect(readFileSync(part.path, 'utf8')).toBe('abcdef');
    let silences = 0;
    const late = receiveChunks(part, { ...options, size: 9, silenceMs: 1, onSilence: () => silences++ });
    await until(() => silences > 10);
    await observer.publish(`${device}/chunk`, encodeChunk(sha256, 6, Buffer.from('ghi')));
    await late;
    expect(readFileSync(part.path, 'utf8')).toBe('abcdefghi');
  });
});
