import { expect, test } from 'vitest';
import { merge } from '../../agent/protocol/policy/layers.js';
import { parsePolicy } from '../../agent/protocol/policy/schema.js';
import { withSettings } from '../../agent/service/policy/settings.js';

const EVERY_KEY = {
  version: 7,
  placement: 'htp:0-11',
  prefill_placement: 'auto',
  backends: ['cpu', 'opencl', 'htp', 'qnn'],
  power: 'balanced',
  speculation: 'auto',
  activations: 'int8',
  limits: { tokens_per_second: 10, bandwidth_mb_per_second: 8000, threads: 4, memory_mb: 3000 },
  thermal: {
    hot_celsius: 60,
    cool_celsius: 50,
    throttle_celsius: 85,
    critical_celsius: 95,
    samples: 3,
    dwell_seconds: 30,
  },
};

const layers = (...policies: object[]) =>
  policies.map((keys) => ({ target: '', policy: parsePolicy({ version: 1, ...keys }) }));

test("every key reaches the engine, in the engine's units", async () => {
  expect(parsePolicy(EVERY_KEY)).toEqual(EVERY_KEY);
  expect(await withSettings(merge(layers(EVERY_KEY)), async (settings) => settings)).toStrictEqual({
    placement: 'htp:0-11',
    prefillPlacement: 'auto',
    backends: ['cpu', 'opencl', 'htp', 'qnn'],
    power: 'balanced',
    speculation: 'auto',
    activations: 'int8',
    tokensPerSecond: 10,
    bytesPerSecond: 8e9,
    threads: 4,
    memoryMb: 3000,
  });
});

test('a stronger policy wins key by key, replaces a list whole, and can lift a limit', async () => {
  const merged = merge(
    layers(
      { backends: ['htp', 'opencl'], limits: { threads: 2, memory_mb: 900 }, thermal: { npu: { hot_celsius: 80 } } },
      { backends: [], limits: { threads: 'None' }, thermal: { npu: { cool_celsius: 70 } }, power: null },
    ),
  );
  expect(merged.thermal).toEqual({ npu: { hot_celsius: 80, cool_celsius: 70 } });
  expect(await withSettings(merged, async (settings) => settings)).toStrictEqual({ backends: [], memoryMb: 900 });
});

test.each([
  [{ version: undefined }, 'version', 'must be a whole number of at least 0'],
  [{ version: 1.5 }, 'version', 'whole number'],
  [{ placment: 'cpu' }, 'placment', 'the nearest known one is "placement"'],
  [{ limits: { tokens_per_sec: 3 } }, 'limits.tokens_per_sec', 'the nearest known one is "tokens_per_second"'],
  [{ tokens_per_second: 3 }, 'tokens_per_second', 'belongs under limits'],
  [{ limits: { hot_celsius: 3 } }, 'limits.hot_celsius', 'belongs under thermal'],
  [{ limits: { tokens_per_second: 0 } }, 'limits.tokens_per_second', 'a number of at least 0.01, or none'],
  [{ limits: { memory_mb: '3 GB' } }, 'limits.memory_mb', 'a number of at least 1, or none'],
  [{ limits: { threads: 2.5 } }, 'limits.threads', 'a whole number from 1 to 256, or none'],
  [{ limits: 5 }, 'limits', 'must be an object'],
  [{ power: 'turbo' }, 'power', 'must be one of: burst'],
  [{ placement: 'htp:9-2' }, 'placement', 'write htp:2-9'],
  [{ prefill_placement: 'htp.1', backends: ['opencl'] }, 'prefill_placement', 'uses htp, which is not in backends'],
  [{ backends: ['htp:0-3'] }, 'backends[0]', 'must be a back end'],
  [{ thermal: { hot_celsius: 60000 } }, 'thermal.hot_celsius', 'from 0 to 150'],
  [{ thermal: { hot_celsius: 50, cool_celsius: 50 } }, 'thermal.cool_celsius', 'must be below hot_celsius (50)'],
  [{ thermal: { npu: { throttle_celsius: 90, critical_celsius: 80 } } }, 'thermal.npu.throttle_celsius', 'below'],
  [{ thermal: { cpu: { hot_celsius: 70 } } }, 'thermal.cpu.hot_celsius', 'unknown key'],
])('refuses %j at %s', (keys, key, reason) => {
  expect(() => parsePolicy({ version: 1, ...keys })).toThrow(
    expect.objectContaining({ key, message: expect.stringContaining(reason) }),
  );
});
