import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { SILENCE_SECONDS, type Temperatures } from '../../../agent/placement/governor.js';
import { rulesOf, type ThermalPolicy } from '../../../agent/placement/governor-rules.js';
import { hasWrittenPlacement } from '../../../agent/service/thermal/watch.js';
import { scratchFolder } from '../../support/cli.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { generateModel } from '../../support/generated-model.js';
import { BOARD_ZONES, type BoardName, governorRig, simulateHeat } from '../../support/simulated-board.js';

async function bench(policy?: ThermalPolicy, levers?) {
  const rig = await governorRig(policy, levers);
  /** One sample a second. */
  async function feed(celsius: Temperatures, seconds = 1) {
    for (let left = seconds; left > 0; left--, rig.seconds++) await rig.governor.sample(celsius);
  }
  const types = () => rig.events.map(({ type }) => type.replace('thermal_', ''));
  const moves = () => rig.events.filter((event) => 'layers' in event).map(({ seconds, layers }) => [seconds, layers]);
  return { rig, levers: rig.levers, feed, types, moves };
}

describe('layers', () => {
  test('leave a plugin that is not registered, when the unit of its handshake is hot', async () => {
    const modelPath = await generateModel({ family: 'llama', type: 'Q8_0', blocks: 2 });
    const plugins = faultyPlugin({ capabilities: { unit: 'gpu' } });
    const engine = await openEngine({ modelPath, threads: 1, context: 64, placement: 'faulty', plugins });
    onTestFinished(() => engine.close());
    const { feed, moves } = await bench({ samples: 1 }, engine.device);
    expect(engine.device.layers().faulty).toBe(4);
    // A real price would take a profile.
    vi.spyOn(engine.device, 'propose').mockResolvedValue({
      layers: {},
      msPerToken: 1,
      currentMsPerToken: 1,
      movedLayers: 1,
      moveMs: 0,
    });
    await feed({ gpu: 70 });
    expect(engine.device.layers().faulty).toBe(3);
    expect(moves()).toEqual([[0, 3]]);
  });

  test('leave a hot GPU a quarter each dwell, hold in between, and return half as fast', async () => {
    const { feed, moves, levers } = await bench();
    await feed({ gpu: 59.9 }, 10);
    await feed({ gpu: 60 }, 40);
    expect(moves()).toEqual([
      [12, 24],
      [42, 16],
    ]);
    expect(levers.layers()).toEqual({ opencl: 16, htp: 16, cpu: 0 });
    await feed({ gpu: 50.1 }, 950);
    await feed({ gpu: 50 }, 500);
    expect(moves().slice(2)).toEqual([
      [1002, 20],
      [1032, 24],
      [1062, 28],
      [1092, 32],
    ]);
    expect(levers.caps).toEqual({});
  });

  test('stay through spikes that are shorter than the samples', async () => {
    const { feed, types } = await bench({ samples: 4 });
    for (let spike = 0; spike < 30; spike++) {
      await feed({ gpu: 110 }, 3);
      await feed({ gpu: 55 });
    }
    expect(types()).toEqual([]);
  });

  test('leave the NPU only if it has thresholds, and never land on a hot one', async () => {
    const { rig, feed, levers } = await bench();
    await feed({ gpu: 70, npu: 80 }, 3);
    expect(levers.layers()).toEqual({ opencl: 24, htp: 8, cpu: 0 });
    rig.policy = { npu: { hot_celsius: 75 } };
    await feed({ gpu: 70, npu: 80 }, 200);
    expect(levers.layers()).toEqual({ opencl: 0, htp: 0, cpu: 32 });
    rig.policy = {};
    await feed({ gpu: 70, npu: 80 }, 300);
    expect(levers.caps).toEqual({ opencl: 0 });
  });

  test('stay when moving costs more than it gains, which is said once', async () => {
    const { rig, feed, levers, types } = await bench();
    levers.moveMsPerLayer = 4000;
    await feed({ gpu: 70 }, 300);
    expect([types(), levers.caps]).toEqual([['move_declined'], {}]);
    expect(rig.events[0].message).toContain('take 32000 ms and gain 30000');
  });

  test.each([
    [false, 24],
    [true, 32],
  ])('return at a loss only to a fixed placement (%s)', async (isFixed, layers) => {
    const { rig, feed, levers } = await bench();
    await feed({ gpu: 70 }, 3);
    [rig.isFixed, levers.moveMsPerLayer] = [isFixed, 2000];
    await feed({ gpu: 40 }, 300);
    expect(levers.layers().opencl).toBe(layers);
  });

  test.each([
    [{}, {}, false],
    [{ placement: 'AUTO' }, { placement: 'opencl' }, false],
    [{ prefill_placement: 'opencl' }, {}, true],
    [{ placement: 'auto' }, { prefill_placement: 'opencl' }, true],
  ])('under the policy %o and the configuration %o are fixed: %s', (policy, config, isFixed) => {
    expect(hasWrittenPlacement(policy, config)).toBe(isFixed);
  });

  test('leave without a price if the planner is slow to name one', async () => {
    const { feed, levers } = await bench();
    vi.spyOn(levers, 'propose').mockReturnValueOnce(new Promise(() => {}));
    await feed({ gpu: 70 }, 3);
    expect(levers.caps).toEqual({ opencl: 24 });
  });

  test('are moved again after a move that failed', async () => {
    const { rig, feed, levers, types } = await bench();
    const { cap } = levers;
    levers.cap = () => Promise.reject(new Error('no memory'));
    await feed({ gpu: 70 }, 10);
    expect([rig.events[0].message, rig.governor.caps]).toEqual([expect.stringContaining('no memory'), {}]);
    levers.cap = cap;
    await feed({ gpu: 70 }, 30);
    expect(types()).toEqual(['move_declined', 'hot']);
  });
});

describe('speed', () => {
  test('halves at throttle, stops at critical, and comes back by steps', async () => {
    const { rig, feed } = await bench();
    for (const [cpu, seconds] of [
      [85, 35],
      [95, 5],
      [90.1, 100],
      [90, 10],
      [80.1, 100],
      [80, 100],
    ])
      await feed({ cpu }, seconds);
    expect(rig.events.map(({ seconds, type, duty }) => [seconds, type, duty])).toEqual([
      [2, 'thermal_throttled', 1 / 2],
      [32, 'thermal_throttled', 1 / 4],
      [37, 'thermal_paused', 0],
      [142, 'thermal_resumed', 1 / 8],
      [252, 'thermal_throttled', 1 / 4],
      [282, 'thermal_throttled', 1 / 2],
      [312, 'thermal_unthrottled', 1],
    ]);
  });

  test('does not wait for a move that hangs', async () => {
    const { rig, feed, levers } = await bench();
    levers.cap = () => new Promise(() => {});
    await feed({ gpu: 70 }, 2);
    void feed({ gpu: 70 });
    await feed({ gpu: 99 }, 3);
    expect(levers.duty).toBe(0);
    expect(rig.governor.caps).toEqual({});
  });

  test.each([
    [{}, { cpu: 40, other: 99 }, 1],
    [{}, { other: 99 }, 0],
    [{ other: { critical_celsius: 70 } }, { cpu: 40, other: 71 }, 0],
    [{ memory: { throttle_celsius: 70 } }, { cpu: 80, memory: 71 }, 1 / 2],
    [{ cpu: { throttle_celsius: 100 } }, { cpu: 99 }, 1],
  ])('under %j at %j is %d', async (policy, celsius, duty) => {
    const { feed, levers } = await bench(policy);
    await feed(celsius, 5);
    expect(levers.duty).toBe(duty);
  });
});

test('a threshold that is left out gives way to one that is written', () => {
  const { gpu, npu, cpu } = rulesOf({ hot_celsius: 45, critical_celsius: 80, npu: { cool_celsius: 70 } }).units;
  expect([gpu.move, gpu.slow, npu.move, cpu.move]).toEqual([[35, 45], [70, 80], [70, 80], undefined]);
});

// With one sample and no dwell, only the gap between the thresholds is left to prevent it.
test.each([50, 60, 80, 85, 90, 95])('noise around %d °C never turns a decision round', async (middle) => {
  const noise = fc.array(fc.double({ min: -2.4, max: 2.4, noNaN: true }), { minLength: 200, maxLength: 200 });
  const policies = fc.constantFrom({}, { samples: 1, dwell_seconds: 0 });
  const property = fc.asyncProperty(noise, policies, fc.constantFrom(30, 70, 99), async (offsets, policy, before) => {
    const { feed, levers } = await bench(policy);
    await feed({ gpu: before }, 40);
    await feed({ gpu: middle }, 3);
    const [layers, duties]: number[][] = [[], []];
    for (const offset of offsets) {
      await feed({ gpu: middle + offset });
      layers.push(levers.layers().opencl);
      duties.push(levers.duty);
    }
    for (const values of [layers, duties]) {
      const rising = values.toSorted((a, b) => a - b);
      expect([rising, rising.toReversed()]).toContainEqual(values);
    }
  });
  await fc.assert(property, { seed: middle, numRuns: 25 });
});

describe('a sensor', () => {
  test('that is silent for a while changes nothing', async () => {
    const { feed, types } = await bench({ dwell_seconds: 5 });
    await feed({ gpu: 86 }, 3);
    await feed({}, SILENCE_SECONDS - 1);
    await feed({ gpu: 55, cpu: 40 });
    expect(types()).toEqual(['throttled', 'hot']);
  });

  test('that answers every other time still pauses', async () => {
    const { feed, levers } = await bench();
    for (const celsius of [{ cpu: 99 }, {}, { cpu: 99 }, {}, { cpu: 99 }]) await feed(celsius);
    expect(levers.duty).toBe(0);
  });

  test.each([
    ['of the CPU', { cpu: 99, gpu: 40 }, { gpu: 40 }],
    ['of the memory', { cpu: 40, memory: 99 }, { cpu: 40 }],
    ['with all the others', { cpu: 40, gpu: 99 }, {}],
  ])('that vanishes %s does not end a pause', async (_, hot, rest) => {
    const { feed, levers } = await bench();
    await feed(hot, 3);
    await feed(rest, 600);
    expect(levers.duty).toBe(0);
    await feed({ cpu: 40, gpu: 40, memory: 40 }, 3);
    expect(levers.duty).toBe(1);
  });

  test('of a GPU whose layers cannot leave does not end a pause', async () => {
    const { feed, levers } = await bench();
    await feed({ cpu: 40, gpu: 99 }, 3);
    levers.cap = () => Promise.reject(new Error('no room'));
    await feed({ cpu: 40 }, 600);
    expect(levers.duty).toBe(0);
  });

  test('of a GPU ends a pause once no layer is there, and is heeded when it is back', async () => {
    const { feed, levers, types } = await bench();
    await feed({ gpu: 99 }, 3);
    await feed({ cpu: 40 }, SILENCE_SECONDS);
    expect([levers.duty, levers.layers().opencl]).toEqual([0, 0]);
    await feed({ cpu: 40 });
    expect(levers.duty).toBe(1 / 8);
    // One step returns, to wake it. The rest wait for a reading.
    await feed({ cpu: 40 }, 600);
    expect([levers.duty, levers.layers().opencl]).toEqual([1, 4]);
    await feed({ gpu: 99 }, 3);
    expect(types().filter((type) => /sensor|paused/.test(type))).toEqual([
      'paused',
      'sensor_lost',
      'sensor_back',
      'paused',
    ]);
  });
});

test.each(Object.keys(BOARD_ZONES).map((board, index) => [board as BoardName, index % 2 ? '-thermal' : ''] as const))(
  'a %s goes through a heat wave and back (zone suffix "%s")',
  async (board, suffix) => {
    const { trace, events } = await simulateHeat(board, scratchFolder(), { suffix, stepSeconds: 4 });
    const at = (seconds: number) => trace[seconds / 4];
    const home = { layers: { opencl: 32, htp: 0, cpu: 0 }, duty: 1 };
    expect(at(100)).toMatchObject(home);
    // In the warm spell, moving layers is enough.
    expect(at(448).celsius.gpu).toBeLessThan(61);
    expect(at(448).duty).toBe(1);
    expect(at(700).layers).toMatchObject(board === 'QRB2210' ? { cpu: 32 } : { htp: 32 });
    expect(at(700).duty).toBeLessThan(1);
    expect(at(840).duty).toBe(0);
    expect(trace.at(-1)).toMatchObject(home);
    const moves = events.filter((event) => 'layers' in event).map(({ type }) => type);
    expect(moves).toEqual([...Array(4).fill('thermal_hot'), ...Array(8).fill('thermal_cool')]);
  },
);
