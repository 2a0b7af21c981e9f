// A pass that is longer than a tower's usual one, on the emulator, against the CPU.
import { describe, expect, test } from 'vitest';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import { readGgufMetadata } from '../../../../agent/model/gguf/reader.js';
import { AXES } from '../../../../agent/model/ops.js';
import { openTower, projectorPathOf } from '../../../../agent/model/vision/projector.js';
import { part } from '../../../reference/ops.js';
import { layerError, MAX_LAYER_ERROR } from '../../../support/agreement.js';
import { visionModel } from '../../../support/vision-models.js';
import { canEmulate, emulatedQnn, emulating, rowsThrough, SESSION, started, startedCpu } from './emulator.js';

describe.skipIf(!canEmulate).each([73, 68])("Qwen3.5's tower on an emulated v%i", (hexagon) => {
  test('a long pass agrees, compiles nothing that was not prepared, and leaves nothing in memory', async () => {
    const path = await visionModel('qwen35', 'Q8_0');
    const [, layer] = (await openTower(await readGgufMetadata(path), projectorPathOf(path))).layers;
    const [session, width] = [{ ...SESSION, context: 160, maxRows: 600, slots: 2 }, layer.inputWidth];
    const [qnn, cpu] = [
      await started(emulatedQnn(emulating(hexagon)), [], session),
      await startedCpu([layer], session),
    ];
    await qnn.prepare([layer]);
    await qnn.load(layer);

    /** A sequence of each length, in one run. */
    async function pass(lengths: number[], loudness = 1) {
      const positions = Int32Array.from(lengths.flatMap((length) => [...new Array(length).keys()]));
      const input = noise(positions.length * width, positions.length);
      input[input.length - 1] *= loudness;
      const slots = Int32Array.from(lengths.flatMap((length, slot) => new Array(length).fill(slot)));
      const coordinates = Int32Array.from(noise(AXES * positions.length, 1), (value) => 12 * (value + 1));
      const request = { ...rowsThrough([layer], 0, input), slots, positions, coordinates };
      const [{ output, counters }, expected] = [await qnn.run(request), (await cpu.run(request)).output];
      for (const row of request.outputs) {
        const [got, due, given] = [output, expected, input].map((values) => part(values, row, width));
        expect(layerError(got, due, width, given), `row ${row} of ${lengths}`).toBeLessThan(MAX_LAYER_ERROR);
      }
      return counters;
    }

    const { compiles, buffers } = await pass([160]);
    for (const lengths of [[600], [161], [130, 40]]) {
      expect(await pass(lengths)).toMatchObject({ compiles, buffers, graphs: 1, redone: 0 });
    }
    expect(await pass([200], 1e7)).toMatchObject({ compiles, buffers, redone: 1 });
  });
});
