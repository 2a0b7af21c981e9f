// Windows as long as a real model's, whose rings the shortest graphs read only in part. On the emulator, against the CPU.
import { describe, expect, test } from 'vitest';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import { defineLayer } from '../../../../agent/model/layer.js';
import type { Layer, Op } from '../../../../agent/model/ops.js';
import { part } from '../../../reference/ops.js';
import { layerError, MAX_LAYER_ERROR } from '../../../support/agreement.js';
import { canEmulate, emulatedQnn, emulating, rowsThrough, SESSION, started, startedCpu } from './emulator.js';

const WIDTH = 32;
const [OWNER, READER] = [1, 2];

/** Attention alone, so that one key too many or too few shows. Keys and values are the side input. */
function ownerAndReader(window: number): Layer[] {
  const sizes = { heads: 1, kvHeads: 1, headSize: WIDTH, scale: 1, kvType: 'f16', window } as const;
  const attention = { op: 'attention', query: 'x', output: 'y', ...sizes } as const;
  const sides = ['k', 'v'].map((output, at): Op => ({ op: 'side', output, offset: at * WIDTH, width: WIDTH }));
  return [
    defineLayer(OWNER, '0', WIDTH, [...sides, { ...attention, cache: 'own', key: 'k', value: 'v' }]),
    defineLayer(READER, '1', WIDTH, [{ ...attention, cache: 'shared', layer: OWNER }]),
  ];
}

describe.skipIf(!canEmulate).each([73, 68])('on an emulated v%i', (hexagon) => {
  test.each([
    [512, 128],
    [200, 128],
    [200, 300],
  ])('a window of %i has its exact edges, in runs of up to %i rows', async (window, maxRows) => {
    const layers = ownerAndReader(window);
    const session = { ...SESSION, context: 1100, slots: 2, maxRows };
    const [qnn, cpu] = [
      await started(emulatedQnn(emulating(hexagon)), layers, session),
      await startedCpu(layers, session),
    ];
    const keyAt = (position: number) => noise(WIDTH, 5000 + position).map(Math.sign);
    let runs = 0;

    /** Each span is a slot, a position and a count. A row's query matches the oldest key that it sees, or the one before. */
    async function step(...spans: [number, number, number][]) {
      const rows = spans.flatMap(([slot, start, count]) =>
        Array.from({ length: count }, (_, row) => ({ slot, position: start + row })),
      );
      const queries = rows.flatMap(({ position }) => [...keyAt(position - window + (position % 2))].map((x) => x / 4));
      const values = noise(rows.length * WIDTH, runs++);
      const side = Float32Array.from(rows.flatMap((row, at) => [...keyAt(row.position), ...part(values, at, WIDTH)]));
      const [slots, positions] = (['slot', 'position'] as const).map((key) => Int32Array.from(rows, (row) => row[key]));
      for (const layer of layers) {
        const request = { ...rowsThrough([layer], 0, Float32Array.from(queries)), slots, positions, side };
        const [{ output, counters }, expected] = [await qnn.run(request), (await cpu.run(request)).output];
        expect(counters.redone).toBe(0);
        for (const [at, { slot, position }] of rows.entries()) {
          const error = layerError(part(output, at, WIDTH), part(expected, at, WIDTH), WIDTH);
          expect(error, `layer ${layer.id}, slot ${slot}, position ${position}`).toBeLessThan(MAX_LAYER_ERROR);
        }
      }
    }

    await step([0, 0, 128]);
    await step([0, 128, 127]);
    for (const position of [255, 256, 257]) await step([0, position, 1]);
    await step([0, 258, 100]);
    await step([0, 259, 1], [1, 0, 100]);
    let position = 260;
    for (; position < window + maxRows; position += maxRows) await step([0, position, maxRows]);
    await step([1, 100, 20], [0, position, 100]);
    for (const each of [qnn, cpu]) await each.copy(0, 1, position + 1);
    await step([0, position + 100, 1], [1, position + 1, 9]);
    const state = await qnn.save(OWNER, 1, position + 2);
    for (const each of [qnn, cpu]) await each.restore(OWNER, 0, state);
    await step([0, position + 2, maxRows]);
  });
});
