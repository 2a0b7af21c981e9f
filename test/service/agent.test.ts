import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { testObserver, testProxy, useFleet } from '../support/agent.js';
import { scratchFolder } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { ScriptedEngine } from '../support/scripted-engine.js';

describe.skipIf(!MOSQUITTO)('an agent', () => {
  const fleet = useFleet();

  it('is ready, lost, ready again and stopped, under one boot id', async () => {
    const { start, observer, device, broker } = await fleet();
    const proxy = await testProxy(broker.port);
    const { agent } = await start({ config: { broker: proxy.url } });
    const latestIs = (state: string) => until(() => observer.on(`${device}/status`).at(-1)?.state === state);
    await latestIs('ready');
    proxy.down = true;
    proxy.cut();
    await latestIs('lost');
    proxy.down = false;
    await latestIs('ready');
    await agent.stop();
    await latestIs('stopped');
    expect(new Set(observer.on(`${device}/status`).map((status) => status.boot_id))).toEqual(new Set([agent.bootId]));
    const latecomer = await testObserver(broker.url, {}, `${device}/+`);
    expect(await latecomer.next(`${device}/status`)).toMatchObject({ state: 'stopped' });
    expect(await latecomer.next(`${device}/reported`)).toMatchObject({
      model: { name: 'scripted' },
      placement: 'cpu:embed-head',
      backends: [{ name: 'cpu' }],
      versions: { node: process.versions.node },
    });
  });

  it('notices and names a second board with its id', async () => {
    const { start, observer, device } = await fleet();
    const first = await start();
    await observer.next(`${device}/status`, ({ state }) => state === 'ready');
    const second = await start({ online: false });
    const event = await observer.next(`${device}/events`, ({ type }) => type === 'duplicate_device_id');
    expect([event.boot_id, event.other.boot_id].sort()).toEqual([first.agent.bootId, second.agent.bootId].sort());
    expect(event.message).toMatch(/Two boards use the id d1/);
    await observer.next(`${device}/reported`, (reported) => reported.duplicate_of);
  });

  it('does not take a predecessor or its own earlier boot for a second board', async () => {
    const { start, observer, device } = await fleet();
    await observer.publish(`${device}/status`, { state: 'lost', boot_id: 'replaced' }, { retain: true });
    const config = { state_dir: scratchFolder() };
    const earlier = await start({ config });
    await earlier.agent.stop();
    const { agent } = await start({ config });
    const announcements = () => observer.on(`${device}/status`).filter((s) => s.boot_id === agent.bootId).length;
    await observer.next(`${device}/status`, (status) => status.boot_id === agent.bootId && status.state === 'ready');
    const before = announcements();
    await observer.publish(`${device}/status`, { state: 'lost', boot_id: earlier.agent.bootId }, { retain: true });
    await until(() => announcements() > before);
    await agent.stop();
    expect(observer.on(`${device}/events`)).toMatchObject([{ type: 'reconnected', cause: 'stopped' }]);
  });

  it('leaves a group that only its session on the broker remembers', async () => {
    const { start, observer, root, broker } = await fleet();
    const proxy = await testProxy(broker.port);
    const earlier = await start({ config: { groups: 'old', broker: proxy.url } });
    proxy.stop();
    await earlier.agent.stop();
    await start();
    const { engine } = await start({ config: { device_id: 'd2', groups: 'old' } });
    for (let sent = 0; sent < 10; sent++) {
      await observer.publish(`${root}/groups/old/prompt`, 'x');
      await observer.publish(`${root}/devices/d1/prompt`, { id: `sync${sent}`, prompt: 'x' });
      await observer.final(`sync${sent}`);
    }
    await until(() => engine.requests.length === 9);
  });

  it('swaps an engine between requests, and keeps the old one if the swap cannot be recorded', async () => {
    const { start, observer, device } = await fleet();
    const { agent, engine } = await start();
    const [model] = agent.models.all;
    const opened = (name: string) => ({ engine: new ScriptedEngine(name), settings: {} });
    await expect(model.put(opened('lost'), undefined, () => Promise.reject(new Error('full')))).rejects.toThrow('full');
    engine.holding = true;
    await observer.publish(`${device}/prompt`, { id: 'before', prompt: 'one two' });
    await until(() => engine.requests.length === 1);
    void model.put(opened('next'));
    await observer.publish(`${device}/prompt`, { id: 'after', prompt: 'x' });
    await observer.publish(`${device}/prompt`, { id: 'late', prompt: 'x', timeout_ms: 5 });
    await observer.publish(`${device}/prompt`, { id: 'dropped', prompt: 'x' });
    await observer.publish(`${device}/cancel`, { id: 'dropped' });
    expect(await observer.final('late')).toMatchObject({ code: 'timeout' });
    expect(await observer.final('dropped')).toMatchObject({ finish_reason: 'cancelled', text: '' });
    engine.holding = false;
    expect(await observer.final('before')).toMatchObject({ model: 'scripted', text: 'one two' });
    expect(await observer.final('after')).toMatchObject({ model: 'next' });
    expect(engine.closed).toBe(true);
    await observer.next(`${device}/reported`, (reported) => reported.model?.name === 'next');
  });

  it('gives its figures over MQTT and to Prometheus', async () => {
    const { start, observer, device } = await fleet();
    const sysfs_root = scratchFolder();
    const zone = join(sysfs_root, 'class/thermal/thermal_zone0');
    mkdirSync(zone, { recursive: true });
    writeFileSync(join(zone, 'type'), 'gpuss0-thermal\n');
    writeFileSync(join(zone, 'temp'), '61500\n');
    const { logs } = await start({ config: { sysfs_root, telemetry: { interval_seconds: 0.05, prometheus_port: 0 } } });
    for (const body of ['one two three', '{']) await observer.publish(`${device}/prompt`, body);
    expect(
      await observer.next(`${device}/telemetry`, (body) => body.answered && body.errors.invalid_request),
    ).toMatchObject({
      tokens: { prompt: 3, completion: 3 },
      decode_tps: 40,
      first_token_ms: expect.any(Number),
      queue: { running: 0, waiting: 0 },
      backends: [{ name: 'cpu', emulated: false, busy_ms: 12, ops: 7 }],
      celsius: { gpu: 61.5 },
    });
    const { host, port } = logs.map((line) => JSON.parse(line)).find(({ msg }) => msg === 'Serving metrics');
    expect(host).toBe('127.0.0.1');
    expect((await (await fetch(`http://${host}:${port}/metrics`)).text()).split('\n')).toEqual(
      expect.arrayContaining([
        'hexling_prompts_total{outcome="stop"} 1',
        'hexling_prompts_total{outcome="invalid_request"} 1',
        'hexling_tokens_total{kind="completion"} 3',
        'hexling_first_token_seconds_count 1',
        'hexling_backends_busy_ms{name="cpu"} 12',
        'hexling_celsius_gpu 61.5',
      ]),
    );
    expect((await fetch(`http://${host}:${port}/`)).status).toBe(404);
  });
});
