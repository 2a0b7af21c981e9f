// How the emulated qnn cuts a split, and what it refuses.
import { describe, expect, test } from 'vitest';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import { bytesPerStep, defineLayer, weightsOf } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import { assertLayerAgrees, layerError } from '../../../support/agreement.js';
import { generateModel } from '../../../support/generated-model.js';
import {
  canEmulate,
  emulatedQnn,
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

  test('reports and refuses embeddings, delta-net layers and other weight types', async () => {
    const qnn = await started(emulatedQnn(), []);
    const { layers } = await openModel(await generateModel({ family: 'qwen35', type: 'Q8_0' }));
    const [other] = await smallestBlocks({ type: 'Q5_0' });
    for (const [layer, reason] of [
      [layers[0], 'no embed op'],
      [layers[1], 'no conv op'],
      [other, 'is Q5_0'],
    ] as const) {
      await expect(qnn.load(layer)).rejects.toThrow(reason);
    }
  });

  test('fails where the NPU would be silently wrong: past 16 bits, and on a weight of one block', async () => {
    const [weight] = weightsOf((await smallestBlocks())[0]);
    const lone = { ...weight, rows: 1, columns: 32, ranges: [{ ...weight.ranges[0], rows: 1 }] };
    const square = defineLayer(1, '0', 32, [{ op: 'glu', gate: 'x', input: 'x', output: 'x', activation: 'silu' }]);
    const narrow = defineLayer(2, '1', 32, [{ op: 'matmul', input: 'x', output: 'y', weight: lone }]);
    const qnn = await started(emulatedQnn(), [square, narrow]);
    const run = (layer: typeof square, value: number) =>
      qnn.run(rowsThrough([layer], 0, new Float32Array(32).fill(value)));
    expect((await run(square, 128)).output[0] / 128 ** 2).toBeCloseTo(1, 2);
    await expect(run(square, 1000)).rejects.toThrow('overflow 16-bit floats');
    await expect(run(narrow, 1)).rejects.toThrow('is one block');
  });
});
