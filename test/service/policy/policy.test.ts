// Mosquitto, the real engine and a tiny model.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { useFleet } from '../../support/agent.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { ON_CPU, policyScene } from '../../support/policy.js';
import { testKey, tinyModel } from '../../support/updates.js';

const SPLIT = 'cpu:embed,opencl:0-2,htp:3-5,cpu:head';

describe.skipIf(!MOSQUITTO)('a policy', () => {
  const fleet = useFleet();

  test('moves layers and caps the rate in mid-answer, and the text is the same', async () => {
    const { start, observer, apply, placed, begin } = await policyScene(fleet);
    await start();
    await begin('free');
    const free = await observer.final('free');
    expect(free.usage.completion_tokens).toBe(60);

    // At this rate the answer would take two minutes, so all that follows happens within it.
    await apply({ version: 1, limits: { tokens_per_second: 0.5 } });
    const begunAt = performance.now();
    await begin('steered');
    await apply({ version: 2, placement: 'opencl:0-2,htp:3-5', limits: { tokens_per_second: 0.5 } });
    await placed(SPLIT);
    expect(observer.finals('steered')).toEqual([]);
    const raisedAt = performance.now();
    await apply({ version: 3, placement: 'opencl:0-2,htp:3-5', limits: { tokens_per_second: 20 } });
    const steered = await observer.final('steered');
    expect(steered.text).toBe(free.text);
    // Load can only make it slower.
    const allowed = (0.5 * (raisedAt - begunAt) + 20 * (performance.now() - raisedAt)) / 1000;
    expect(allowed + 5).toBeGreaterThan(60);
  });

  test('of the device overrides its groups in order, and those override all, key by key', async () => {
    const { start, root, all, device, send, apply, policy, placed, reported, events } = await policyScene(fleet);
    const [lab, east] = [`${root}/groups/lab`, `${root}/groups/east`];
    await send({ version: 90, power: 'burst', limits: { tokens_per_second: 900, memory_mb: 500 } }, all);
    await send({ version: 5, power: 'balanced', limits: { tokens_per_second: 800 } }, east);
    await send({ version: 7, power: 'power_saver', speculation: 'off' }, lab);
    await start({ groups: ['lab', 'east'] });
    await apply({ version: 1, placement: 'opencl:1', limits: { tokens_per_second: 700 } });
    expect(await policy(({ accepted }) => Object.keys(accepted).length === 4)).toMatchObject({
      version: 1,
      power: 'balanced',
      speculation: 'off',
      limits: { tokens_per_second: 700, memory_mb: 500 },
    });
    await placed('cpu:embed,cpu:0,opencl:1,cpu:2-5,cpu:head');

    await send('');
    expect(await policy(({ version }) => version === 5)).not.toHaveProperty('placement');
    expect(reported().policy.limits.tokens_per_second).toBe(800);
    await placed(ON_CPU);
    for (const target of [all, lab, east]) await send('', target);
    await until(() => reported().policy === null);
    // A withdrawal starts the topic's versions afresh.
    await apply({ version: 0 }, all);
    expect(events('policy_withdrawn').map(({ target }) => target)).toEqual([device, all, lab, east]);
  });

  test('that is invalid, impossible or older is refused with key and reason, and the last good one stays', async () => {
    const { start, apply, refuse, reported, ask, all, events } = await policyScene(fleet);
    await start();
    await apply({ version: 1, thermal: { cool_celsius: 55 } }, all);
    const good = await apply({ version: 5, placement: 'opencl:0-2,htp:3-5', limits: { tokens_per_second: 500 } });
    const cases = [
      ['{"version": 6,', undefined, 'not valid JSON'],
      [Buffer.from([0x7b, 0xe9, 0x7d]), undefined, 'not UTF-8'],
      ['[]', undefined, 'must be an object'],
      [`{"version": 6${' '.repeat(16_000)}}`, undefined, 'Keep it under 16000'],
      [{ version: 6, limits: { treads: 1 } }, 'limits.treads', '"threads"'],
      [{ version: 4 }, 'version', 'has accepted version 5'],
      [{ version: 5 }, 'version', 'another policy of that version'],
      [{ version: 6, placement: 'htp:0-40', limits: { tokens_per_second: 0.01 } }, 'placement', 'layer 40'],
      [{ version: 6, prefill_placement: 'gpu' }, 'prefill_placement', 'no back end gpu'],
      [{ version: 6, backends: ['opncl'] }, 'backends', 'opncl'],
      [{ version: 6, limits: { memory_mb: 1 } }, 'limits.memory_mb', 'MB'],
      [{ version: 6, thermal: { hot_celsius: 52 } }, 'thermal.cool_celsius', 'other policies'],
    ] as const;
    for (const [body, key, reason] of cases) {
      const refusal = await refuse(body);
      expect([refusal.key, refusal.message]).toEqual([key, expect.stringContaining(reason)]);
      expect({ ...reported().policy, refused: undefined }).toEqual(good);
    }
    expect((await ask()).type).toBe('done');
    expect(reported().placement).toBe(SPLIT);
    expect(events('policy_refused')).toHaveLength(cases.length);
    expect(await apply({ version: 6 })).not.toHaveProperty('refused');
  });

  test('is good even if a bad one follows at once', async () => {
    const { start, send, refuse, reported } = await policyScene(fleet);
    await start();
    void send({ version: 1, power: 'burst' });
    await refuse({ version: 2, placement: 'htp:77' });
    expect(reported().policy).toMatchObject({ version: 1, refused: [{ version: 2 }] });
  });

  test('holds from the first load after a restart, and a repeat changes nothing', async () => {
    const { start, apply, opened, folder, events, reported } = await policyScene(fleet);
    const first = await start();
    await apply({ version: 3, placement: 'opencl:0-5' });
    await first.stop();
    expect(JSON.parse(readFileSync(join(folder, 'policy.json'), 'utf8')).format).toBe(1);
    const second = await start();
    expect(opened.map(({ settings }) => settings?.placement)).toEqual([undefined, 'opencl:0-5']);
    expect(second.models.statuses()[0]?.placement).toBe('cpu:embed,opencl:0-5,cpu:head');
    await apply({ version: 1 }, second.targets[0]);
    expect(events('policy_applied').map(({ version }) => version)).toEqual([3, 1]);
    expect(reported().policy.refused).toBeUndefined();
  });

  test('is rebuilt from the broker if its record is damaged, and applied even if it cannot be stored', async () => {
    const { start, send, policy, folder, events } = await policyScene(fleet);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'policy.json'), '{"format": 2}');
    await send({ version: 3 });
    const agent = await start();
    await policy(({ version }) => version === 3);
    expect(events('policy_record_lost')[0].message).toContain('format 2');
    await agent.stop();

    const other = await start({ device_id: 'd2' });
    mkdirSync(join(folder, '../d2/policy.json'));
    const heard: string[] = [];
    other.events.on('event', ({ type }) => heard.push(type));
    await send({ version: 1 }, other.topic);
    await until(() => heard.includes('policy_not_stored'));
    expect(heard[0]).toBe('policy_applied');
  });

  test('is mended by the retained message if damage has left its record valid', async () => {
    const { start, apply, folder } = await policyScene(fleet);
    const first = await start();
    await apply({ version: 1, thermal: { critical_celsius: 90 } });
    await first.stop();
    const path = join(folder, 'policy.json');
    writeFileSync(path, readFileSync(path, 'utf8').replace('"critical_celsius":90', '"critical_celsius":98'));
    expect(readFileSync(path, 'utf8')).toContain('"critical_celsius":98');
    const agent = await start();
    await until(() => agent.policies.inForce.thermal?.critical_celsius === 90);
  });

  test('follows a model update: what no longer fits is set aside, and what now fits is applied', async () => {
    const { start, apply, refuse, push, reaches, policy, placed, all, opened } = await policyScene(fleet);
    await start();
    await apply({ version: 1, placement: 'opencl:5', limits: { tokens_per_second: 500 } });
    await push(await tinyModel(2, { blocks: 2 }));
    await reaches('active');
    const partly = await policy(({ refused }) => refused);
    expect(partly).toMatchObject({
      limits: { tokens_per_second: 500 },
      refused: [{ key: 'placement', partial: true }],
    });
    expect(partly).not.toHaveProperty('placement');
    expect(opened.at(-1)?.settings).toEqual({ tokensPerSecond: 500 });
    // The key that is set aside does not stand in the way of other targets.
    await apply({ version: 1, power: 'balanced' }, all);

    await refuse({ version: 2, placement: 'opencl:7' });
    await push(await tinyModel(3, { blocks: 8 }), { version: 2 });
    await policy(({ version, refused }) => version === 2 && !refused);
    await placed('cpu:embed,cpu:0-6,opencl:7,cpu:head');
  });

  test('keeps out a model that is over its memory limit', async () => {
    const { start, apply, push, reaches, reported, ask } = await policyScene(fleet);
    const agent = await start();
    const path = agent.models.statuses()[0]?.modelPath;
    await apply({ version: 1, limits: { memory_mb: 200 } });
    await push(await tinyModel(2, { blocks: 12, heads: 16, kvHeads: 16, headSize: 64, type: 'Q8_0' }));
    expect((await reaches('failed')).update.error.message).toContain('limits.memory_mb');
    expect(reported().policy.limits).toEqual({ memory_mb: 200 });
    expect([(await ask()).type, path]).toEqual(['done', agent.models.statuses()[0]?.modelPath]);
  });

  test('that a withdrawal uncovers keeps its possible keys', async () => {
    const { start, apply, send, policy, all } = await policyScene(fleet);
    await start();
    await apply({ version: 1, placement: 'cpu' });
    await apply({ version: 8, placement: 'htp:0-40', power: 'burst' }, all);
    await send('');
    expect(await policy(({ version }) => version === 8)).toMatchObject({
      power: 'burst',
      refused: [{ target: all, key: 'placement', partial: true }],
    });
  });

  test('must be signed, for its topic, on a device that trusts a key', async () => {
    const { start, apply, send, refuse, policy, reported, keys, device, all } = await policyScene(fleet);
    const signed = (body: object, target = device, key = keys.key) => sign(body, { kind: 'policy', target }, key);
    const lax = await start();
    await apply({ version: Number.MAX_SAFE_INTEGER, power: 'burst', thermal: { critical_celsius: 150 } });
    await lax.stop();
    await start({ policy: {} });
    await policy(({ refused }) => refused?.[0].code === 'untrusted');

    // The stored one holds, but gives way to a signed one of any target.
    await send(await signed({ version: 1, thermal: { critical_celsius: 90 } }, all), all);
    expect(await policy(({ accepted }) => accepted[all])).toMatchObject({
      power: 'burst',
      thermal: { critical_celsius: 90 },
      sources: { power: device, 'thermal.critical_celsius': all },
    });

    // The unsigned policy has not used up the versions.
    await send(await signed({ version: 2, power: 'balanced' }));
    await policy(({ accepted }) => accepted[device].signed_by === keys.key.id);
    for (const [payload, reason] of [
      [{ version: 3 }, 'is not signed'],
      ['', 'withdraws no policy'],
      [await signed({ version: 3 }, all), 'was signed for'],
      [await signed({ version: 3 }, device, (await testKey()).key), 'does not trust'],
      [await signed({ version: 1 }), 'has accepted version 2'],
    ]) {
      expect((await refuse(payload)).message).toContain(reason);
      expect(reported().policy).toMatchObject({ version: 2, power: 'balanced' });
    }
  });
});
