// How the emulated qnn cuts a split, and what it refuses.
import { copyFileSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import { bytesPerStep, defineLayer, weightsOf } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import { assertLayerAgrees, layerError } from '../../../support/agreement.js';
import { scratchFolder } from '../../../support/cli.js';
import { generateModel } from '../../../support/generated-model.js';
import {
  canEmulate,
  emulatedQnn,
  emulating,
  rowsThrough,
  SESSION,
  SMALLEST,
  smallestBlocks,
  started,
  startedCpu,
} from './emulator.js';

describe.skipIf(!canEmulate)('the emulated qnn', () => {
  test('under a byte rate runs a graph per layer, no faster than the rate, and compiles for no other rate', async () => {
    const layers = await smallestBlocks();
    const [qnn, width] = [await started(emulatedQnn(), layers), layers[0].inputWidth];
    const request = rowsThrough(layers, 0, noise(width, 1));
    const whole = await qnn.run(request);
    const cut = await qnn.run({ ...request, bytesPerSecond: 1e9 });
    expect([whole, cut].map(({ counters }) => counters.executions)).toEqual([1, 3]);
    assertLayerAgrees(cut.output, whole.output, width, request.input);
    const startedAt = performance.now();
    const { counters } = await qnn.run({ ...request, bytesPerSecond: 4 * bytesPerStep(layers[0]) });
    expect(performance.now() - startedAt).toBeGreaterThan(490);
    expect(counters).toMatchObject({ compiles: 3, graphs: 2 });
  });

  test("cuts a split whose compilation would pass the compiler's memory limit", async () => {
    const layers = await smallestBlocks({ blocks: 3 });
    const qnn = await started(emulatedQnn({ env: { HEXLING_QNN_COMPILE_MB: '100.4' } }), layers);
    const request = rowsThrough(layers, 0, noise(layers[0].inputWidth, 1));
    const { output, counters } = await qnn.run(request);
    expect(counters.executions).toBe(2);
    assertLayerAgrees(output, (await (await startedCpu(layers)).run(request)).output, output.length, request.input);
  });

  test('takes only the rows asked for through a head of an odd size, in the same execution', async () => {
    const model = await openModel(await generateModel({ family: 'llama', type: 'Q8_0', ...SMALLEST }));
    const [layers, session] = [model.layers.slice(1), { ...SESSION, maxOutputs: 3 }];
    const [qnn, cpu] = [await started(emulatedQnn(), layers, session), await startedCpu(layers, session)];
    for (const outputs of [[4, 9], [0, 1, 11], [11]]) {
      const request = { ...rowsThrough(layers, 0, noise(12 * model.width, 1)), outputs: Int32Array.from(outputs) };
      const [{ output, counters }, expected] = [await qnn.run(request), (await cpu.run(request)).output];
      expect(layerError(output, expected, expected.length)).toBeLessThan(0.02);
      expect(counters.executions).toBe(counters.runs);
    }
  });

  test('reports and refuses embeddings and delta-net layers', async () => {
    const qnn = await started(emulatedQnn(), []);
    const { layers } = await openModel(await generateModel({ family: 'qwen35', type: 'Q8_0' }));
    for (const [layer, reason] of [
      [layers[0], 'no embed op'],
      [layers[1], 'no delta op'],
    ] as const) {
      await expect(qnn.load(layer)).rejects.toThrow(reason);
    }
  });

  test('refuses a weight of one block, for which the NPU silently computes 0', async () => {
    const [weight] = weightsOf((await smallestBlocks())[0]);
    const lone = { ...weight, rows: 1, columns: 32, ranges: [{ ...weight.ranges[0], rows: 1 }] };
    const narrow = defineLayer(2, '1', 32, [{ op: 'matmul', input: 'x', output: 'y', weight: lone }]);
    const qnn = await started(emulatedQnn(), [narrow]);
    await expect(qnn.run(rowsThrough([narrow], 0, noise(32, 1)))).rejects.toThrow('is one block');
  });

  test.each([false, true])('on v68, multiplies by rows that fade to zeros (accumulating: %s)', async (accumulate) => {
    const [size, path] = [32, join(scratchFolder(), 'weights')];
    const faded = noise(size * size, 1).map((value, at) => value * 2 ** -Math.floor(at / size));
    writeFileSync(path, faded.fill(0, -size));
    const ranges = [{ path, offset: 0, rows: size, stride: 4 * size }];
    const weight = { name: 'faded', type: 'F32', rows: size, columns: size, ranges } as const;
    const layer = defineLayer(1, '0', size, [
      { op: 'activation', input: 'x', output: 'y', activation: 'none' },
      { op: 'matmul', input: 'x', output: 'y', weight, accumulate },
    ]);
    const [qnn, cpu] = [await started(emulatedQnn(emulating(68)), [layer]), await startedCpu([layer])];
    const request = rowsThrough([layer], 0, noise(16 * size, 2));
    const { output, counters } = await qnn.run(request);
    expect(counters.redone).toBe(0);
    expect(layerError(output, (await cpu.run(request)).output, size)).toBeLessThan(0.01);
  });

  test('redoes no step with the weights of another file that has taken the same name', async () => {
    const [weight] = weightsOf((await smallestBlocks())[0]);
    const [source, path] = [weight.ranges[0].path, join(scratchFolder(), 'model.gguf')];
    copyFileSync(source, path);
    const own = { ...weight, ranges: [{ ...weight.ranges[0], path }] };
    const layer = defineLayer(1, '0', weight.columns, [{ op: 'matmul', input: 'x', output: 'y', weight: own }]);
    const qnn = await started(emulatedQnn(), [layer]);
    const loud = rowsThrough([layer], 0, new Float32Array(weight.columns).fill(1e6));
    expect((await qnn.run(loud)).counters.redone).toBe(1);
    writeFileSync(`${path}.new`, readFileSync(source).reverse());
    renameSync(`${path}.new`, path);
    await expect(qnn.run(loud)).rejects.toThrow('was changed while in use');
  });

  test.each([
    [73, 1000],
    [68, 3.5],
  ])(
    'on v%i, has the CPU redo a step with a value that is clipped and then shrinks, until that is the rule',
    async (hexagon, size) => {
      const layer = defineLayer(1, '0', 32, [
        { op: 'glu', gate: 'x', input: 'x', output: 'x', activation: 'silu' },
        { op: 'norm', kind: 'rms', input: 'x', output: 'x', size: 32, epsilon: 1e-6 },
      ]);
      const [qnn, cpu] = [await started(emulatedQnn(emulating(hexagon)), [layer]), await startedCpu([layer])];
      /** Only the last row is loud. */
      async function redoneAfter(loudness: number) {
        const request = rowsThrough(
          [layer],
          0,
          noise(3 * 32, 1).map((value, at) => (at < 64 ? value : loudness * value)),
        );
        const { output, counters } = await qnn.run(request);
        expect(layerError(output, (await cpu.run(request)).output, output.length)).toBeLessThan(0.005);
        return counters.redone;
      }
      expect([await redoneAfter(1), await redoneAfter(size), await redoneAfter(1)]).toEqual([0, 1, 1]);
      for (let step = 0; step < 8; step++) await redoneAfter(size);
      await expect(redoneAfter(size)).rejects.toThrow('the values of layer 0 leave their range at every step');
    },
  );
});
