// The governor in a whole agent: sysfs files, Mosquitto and the real engine.
import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { useFleet } from '../../support/agent.js';
import { thermalTree } from '../../support/file-tree.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { policyScene } from '../../support/policy.js';

describe.skipIf(!MOSQUITTO)('a hot board', () => {
  const fleet = useFleet();

  async function board(config: Record<string, unknown> = {}) {
    const scene = await policyScene(fleet);
    const sysfs = thermalTree({ 'gpuss0-thermal': 45_000, 'cpu0-thermal': 45_000, 'cpu-hw-trip-0': 105_000 });
    const agent = await scene.start({ sysfs_root: sysfs, thermal: { interval_seconds: 0.02 }, ...config });
    const zone = join(sysfs, 'class/thermal/thermal_zone0');
    function heat(celsius: number) {
      writeFileSync(join(zone, 'next'), `${1000 * celsius}\n`);
      renameSync(join(zone, 'next'), join(zone, 'temp'));
    }
    const state = (wanted: string) => until(() => scene.reported().thermal.state === wanted);
    return { ...scene, agent, zone, heat, state };
  }

  test('moves layers from the GPU to the NPU and back within one answer', async () => {
    const { agent, heat, apply, begin, observer, placed, events } = await board({ placement: 'opencl:0-5' });
    await begin('cold');
    const cold = await observer.final('cold');
    const thermal = { dwell_seconds: 0.05, hot_celsius: 70 };
    await apply({ version: 1, thermal, limits: { tokens_per_second: 0.5 } });
    await begin('hot');
    heat(75);
    await until(() => events('thermal_hot').at(-1)?.layers === 0);
    expect(agent.models.statuses()[0]?.placement).toContain('htp:0-5');
    heat(45);
    await placed('cpu:embed,opencl:0-5,cpu:head');
    await until(() => events('thermal_cool').at(-1)?.cap === null);
    expect(events('thermal_').map(({ layers }) => layers)).toEqual([4, 2, 0, 1, 2, 3, 4, 5, 6]);
    expect(observer.finals('hot')).toEqual([]);
    await apply({ version: 2, thermal });
    expect((await observer.final('hot')).text).toBe(cold.text);
  });

  test('holds its answer and invites a retry at critical, and goes on when it has cooled', async () => {
    const { heat, state, apply, begin, observer, device, ask } = await board();
    const thermal = { dwell_seconds: 0.05, gpu: { hot_celsius: 150 } };
    await apply({ version: 1, thermal, limits: { tokens_per_second: 0.5 } });
    await begin('held');
    heat(96);
    await state('paused');
    await apply({ version: 2, thermal });
    const prompt = { id: 'again', prompt: 'hi', max_tokens: 2 };
    await observer.publish(`${device}/prompt`, prompt);
    expect(await observer.final('again')).toMatchObject({ code: 'overheated', retryable: true });
    for (let round = 0; round < 10; round++) expect((await ask()).code).toBe('overheated');
    expect(observer.finals('held')).toEqual([]);

    heat(88);
    await state('throttled');
    expect((await observer.final('held')).usage.completion_tokens).toBe(60);
    await observer.publish(`${device}/prompt`, prompt);
    await observer.next(`${device}/response/again`, ({ type }) => type === 'done');
  });

  test('answers again when the sensor that paused it has vanished', async () => {
    const { heat, state, zone, ask, events } = await board();
    heat(99);
    await state('paused');
    rmSync(zone, { recursive: true });
    // Each poll of the test adds a second to the governor's clock.
    const now = performance.now.bind(performance);
    let skippedMs = 0;
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + skippedMs);
    onTestFinished(() => clock.mockRestore());
    await until(() => {
      skippedMs += 1000;
      return events('thermal_resumed')[0];
    });
    expect(
      events('thermal_')
        .slice(0, 3)
        .map(({ type }) => type),
    ).toEqual(['thermal_paused', 'thermal_sensor_lost', 'thermal_resumed']);
    expect((await ask()).type).toBe('done');
  });

  test('can be stopped while it holds an answer', async () => {
    const { agent, heat, state, apply, begin } = await board();
    await apply({ version: 1, limits: { tokens_per_second: 0.5 } });
    await begin('held');
    heat(99);
    await state('paused');
    expect(await agent.stop({ drainMs: 10 })).toBe(0);
  });
});
