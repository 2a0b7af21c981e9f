import { describe, expect, it, onTestFinished } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { cpuMemoryBytes } from '../../../agent/backend/cpu/support.js';
import { defineLayer } from '../../../agent/model/layer.js';
import { KV_TYPES } from '../../../agent/model/ops.js';
import { scratchFolder } from '../../support/cli.js';
import { attentionOf } from '../op-cases-attention.js';
import { CaseData, SELECT_WIDTH } from '../op-data.js';

const LENGTH = 330;
const SESSION = { context: LENGTH, slots: 2, maxRows: LENGTH, maxOutputs: 1, threads: 1, activations: 'int8' } as const;
const data = new CaseData('attention', scratchFolder());
const input = data.grid(LENGTH, SELECT_WIDTH);
const layerOf = (kvType, form = {}, shape = [6, 2, 64], id = 1) =>
  defineLayer(id, '0', SELECT_WIDTH, attentionOf(kvType, form, shape)(data));

async function opened(layer, session = {}) {
  const backend = new CpuBackend();
  onTestFinished(() => backend.close());
  await backend.open({ ...SESSION, ...session });
  await backend.load(layer);
  return backend;
}

/** Each span is a slot and a range of `input`'s rows, which are its positions too. */
async function run(backend, spans, id = 1) {
  const rows = spans.flatMap(([slot, from, to]) => Array.from({ length: to - from }, (_, at) => [slot, from + at]));
  const [slots, positions] = [0, 1].map((column) => Int32Array.from(rows, (row) => row[column]));
  const values = spans.flatMap(([, from, to]) => [...input.subarray(from * SELECT_WIDTH, to * SELECT_WIDTH)]);
  const request = {
    slots,
    positions,
    tokens: slots,
    input: Float32Array.from(values),
    outputs: Int32Array.from(rows.keys()),
  };
  const { output } = await backend.run({ first: id, last: id, ...request });
  return Buffer.from(output.buffer, output.byteOffset, output.byteLength);
}

describe.each(KV_TYPES)('attention over %s on the CPU', (kvType) => {
  it.each([undefined, 75])(
    'gives the same bits whatever the chunk and the threads, with a window of %s',
    async (window) => {
      const layer = layerOf(kvType, { window });
      const whole = await run(await opened(layer), [[0, 0, LENGTH]]);
      for (const [chunk, threads] of [
        [1, 1],
        [3, 3],
        [22, 2],
      ]) {
        const backend = await opened(layer, { maxRows: chunk, threads });
        const parts = [];
        for (let at = 0; at < LENGTH; at += chunk) parts.push(await run(backend, [[1, at, at + chunk]]));
        expect(Buffer.concat(parts).equals(whole), `chunks of ${chunk}`).toBe(true);
      }
    },
  );

  it('gives an unmasked sequence the same bits alone and after another', async () => {
    const backend = await opened(layerOf(kvType, { cache: 'none' }));
    const alone = await run(backend, [[0, 0, 150]]);
    const second = (
      await run(backend, [
        [0, 0, 37],
        [1, 0, 150],
      ])
    ).subarray(-alone.length);
    expect(second.equals(alone)).toBe(true);
  });

  it('goes on with the same bits after its state has moved', async () => {
    const layer = layerOf(kvType);
    const [first, second] = [await opened(layer), await opened(layer)];
    await run(first, [[0, 0, 300]]);
    await second.restore(1, 1, await first.save(1, 0, 300));
    expect((await run(second, [[1, 300, LENGTH]])).equals(await run(first, [[0, 300, LENGTH]]))).toBe(true);
  });

  it('refuses to share a cache that is missing or of another shape', async () => {
    const backend = await opened(layerOf(kvType, { cache: 'shared', layer: 1 }, [6, 2, 64], 2));
    await expect(run(backend, [[0, 0, 1]], 2)).rejects.toThrow('layer 1 is not loaded');
    await backend.load(layerOf(kvType, {}, [6, 1, 64]));
    await expect(run(backend, [[0, 0, 1]], 2)).rejects.toThrow('no such cache');
  });
});

it('holds about half for int8, and little more than the window for a window', () => {
  const cacheBytes = (...form) => {
    const bytes = (slots) =>
      cpuMemoryBytes([layerOf(form[0], form[1], [2, 1, 128])], { ...SESSION, context: 8192, maxRows: 32, slots });
    return bytes(2) - bytes(1);
  };
  expect(cacheBytes('int8') / cacheBytes('f16')).toBeLessThan(0.53);
  expect(cacheBytes('f16', { window: 512 }) / cacheBytes('f16')).toBeLessThan(0.07);
});
