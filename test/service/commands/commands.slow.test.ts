import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { connectLink } from '../../../agent/operator/client/connect.js';
import { type Order, sendCommand } from '../../../agent/operator/send-command.js';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { Ledger, REMEMBERED_COMMANDS } from '../../../agent/service/commands/ledger.js';
import { rememberLogLine } from '../../../agent/service/commands/recent-logs.js';
import { RESTART_STATUS } from '../../../agent/service/releases/contract.js';
import { useFleet } from '../../support/agent.js';
import { runCli, runCliJson, scratchFolder } from '../../support/cli.js';
import { FAULTY_FOLDER, faultyPlugin } from '../../support/faulty-plugin.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { inSeconds, testKey, updateScene } from '../../support/updates.js';

describe.skipIf(!MOSQUITTO)('commands', () => {
  const fleet = useFleet();

  async function commandScene() {
    const scene = await updateScene(fleet);
    const connection = await connectLink({ broker: scene.broker.url, topicRoot: scene.root });
    onTestFinished(() => connection.link.close());
    const order = { key: scene.keys.key, target: { device: 'd1' }, devices: ['d1'], timeoutMs: 100_000 };
    const command = async (name: Order['name'], more: Partial<Order> = {}) =>
      (await sendCommand(connection, { ...order, name, ...more }))[0];
    const signed = (fields: object, target = scene.device) =>
      sign(
        { name: 'drain', issued: inSeconds(0), expires: inSeconds(600), ...fields },
        { kind: 'command', target },
        order.key,
      );
    const event = (text: string) =>
      scene.observer.next(`${scene.device}/events`, ({ message }) => message.includes(text));
    return { ...scene, command, signed, event };
  }

  it('drain a device until it resumes, also across a restart', async () => {
    const { start, command, ask, reported } = await commandScene();
    const agent = await start();
    expect((await command('drain')).result).toEqual({ drained: true });
    expect((await command('restart')).result).toEqual({ boot_id: agent.bootId });
    expect(await agent.stopped).toBe(RESTART_STATUS);
    await start();
    expect(await ask()).toMatchObject({ code: 'unavailable', retryable: true });
    expect(reported().drained).toBe(true);
    await command('resume');
    expect((await ask()).type).toBe('done');
  });

  it('do not run when replayed, expired, retained, foreign or meant for another device', async () => {
    const { start, command, signed, event, observer, device, root, ask } = await commandScene();
    const agent = await start();
    const drain = await signed({ id: 'once' });
    await observer.publish(`${device}/command`, drain);
    await observer.next(`${device}/response/once`, ({ type }) => type === 'result');
    await command('resume');
    await agent.stop();
    await observer.publish(`${root}/groups/new/command`, await signed({ id: 'kept' }, `${root}/groups/new`), {
      retain: true,
    });
    await start({ groups: ['new'] });
    await event('A retained command');
    await observer.publish(`${device}/command`, drain);
    await event('has run already');
    const refusals = {
      late: [await signed({ id: 'late', expires: inSeconds(-1), challenge: 'guess' }), 'expired'],
      early: [await signed({ id: 'early', issued: inSeconds(3600), expires: inSeconds(4000) }), 'expired'],
      stray: [await signed({ id: 'stray' }, `${root}/devices/d2`), 'untrusted'],
      odd: [await signed({ id: 'odd', name: 'dance' }), 'invalid_request'],
    };
    for (const [id, [payload, code]] of Object.entries(refusals)) {
      await observer.publish(`${device}/command`, payload);
      expect((await observer.final(id)).code).toBe(code);
    }
    await observer.publish(`${device}/command`, await signed({ id: 'aside', reply_to: `${device}/policy` }));
    await event('is not allowed');
    expect((await command('drain', { key: (await testKey()).key })).error?.code).toBe('untrusted');
    expect((await ask()).type).toBe('done');
  });

  it.each(['1970-01-02', '2099-01-01'])('and updates reach a device whose clock says %s', async (date) => {
    const { start, operator, next, serving } = await commandScene();
    vi.useFakeTimers({ toFake: ['Date'], now: new Date(date) });
    onTestFinished(() => void vi.useRealTimers());
    const agent = await start();
    expect((await runCliJson(['model', 'push', '--force', next.path, ...operator])).devices[0].state).toBe('active');
    await agent.stop();
    await start();
    expect(await serving()).toBe(next.name);
    expect(await runCli(['command', 'resume', ...operator])).toMatchObject({
      status: 0,
      stdout: 'd1: {"drained":false}\n',
    });
  });

  it('still run when they cannot be recorded, by proving that they are fresh', async () => {
    const { start, command, folder } = await commandScene();
    await start();
    mkdirSync(join(folder, 'commands.json'));
    expect((await command('logs')).result).toHaveProperty('lines');
  });

  it('return long logs in parts within the payload limit', async () => {
    const { start, command, observer } = await commandScene();
    await start();
    const lines = Array.from({ length: 1200 }, (_, index) => `${index} "${'é'.repeat(80)}"`);
    for (const line of lines) rememberLogLine(`${line}\n`);
    expect((await command('logs', { args: { lines: 1000 } })).result).toEqual({ lines: lines.slice(200) });
    expect(Math.max(...observer.heard.map(({ packet }) => packet.payload.length))).toBeLessThanOrEqual(60_000);
  });

  it('run the doctor, and a bench that has the memory and the processor to itself', async () => {
    const { start, command, serving, old } = await commandScene();
    const steps: string[] = [];
    const agent = await start({}, async (options) => {
      const engine = await openEngine(options);
      const close = engine.close.bind(engine);
      steps.push('open');
      engine.close = () => close().then(() => void steps.push('close'));
      return engine;
    });
    const paused = vi.spyOn(agent, 'pause');
    const { result } = await command('bench', { args: { prefill: 8, decode: 4, repeat: 1 } });
    expect(result).toMatchObject({ model: old.name, threads: 1, decode: 4, decode_tps: expect.any(Number) });
    expect(steps.slice(0, 3)).toEqual(['open', 'close', 'open']);
    expect(paused).toHaveBeenCalledOnce();
    expect((await command('bench', { args: { prefill: 0, decode: 0 } })).error?.message).toContain('nothing to time');
    expect(await serving()).toBe(old.name);
    const doctor = await command('doctor', { args: { backend: 'cpu' } });
    expect(doctor.result).toMatchObject({ backends: [{ name: 'cpu', available: true }] });
  });

  it("clear a quarantine, and the plugin's and drivers' versions are reported", async () => {
    const { start, command, reported, ask } = await commandScene();
    vi.stubEnv('HEXLING_PLUGIN_DIR', FAULTY_FOLDER);
    onTestFinished(() => void vi.unstubAllEnvs());
    const sysfs = scratchFolder();
    mkdirSync(join(sysfs, 'module/fastrpc'), { recursive: true });
    writeFileSync(join(sysfs, 'module/fastrpc/srcversion'), 'AB12\n');
    const plugin = faultyPlugin({ fault: 'crash' });
    await start({ placement: 'faulty', sysfs_root: sysfs }, openEngine, plugin);
    expect((await ask()).type).toBe('done');
    await until(() => !reported().placement.includes('faulty'));
    expect((await command('clear-quarantine')).result).toEqual({ cleared: ['faulty'] });
    expect(reported().versions).toMatchObject({
      agent: expect.any(String),
      kernel: expect.any(String),
      plugins: { faulty: expect.stringMatching(/^[0-9a-f]{16}$/) },
      drivers: { fastrpc: 'AB12', faulty: expect.any(String) },
    });
  });
});

it('the ledger stays bounded, and distrusts what it may have forgotten', async () => {
  const folder = scratchFolder();
  const first = new Ledger(folder);
  await Promise.all(Array.from({ length: REMEMBERED_COMMANDS + 2 }, (_, index) => first.add(`c${index}`, 100 + index)));
  const ledger = new Ledger(folder);
  await ledger.load();
  expect([ledger.has('c1'), ledger.mayHaveForgotten(101)]).toEqual([false, true]);
  expect([ledger.has('c2'), ledger.mayHaveForgotten(102)]).toEqual([true, false]);
  writeFileSync(join(folder, 'commands.json'), '{');
  expect(await ledger.load()).toMatch(/Cannot read.*drain it again/);
  expect(ledger.mayHaveForgotten(Date.now())).toBe(true);
  writeFileSync(join(folder, 'commands.json'), '{"format": 2, "data": {"drained": true}}');
  expect(await ledger.load()).toContain('stays drained');
  expect(ledger.drained).toBe(true);
});
