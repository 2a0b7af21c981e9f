// Every weight type on the emulator, against plain arithmetic on the file's own values.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { noise, WIDTH, writeTable } from '../../../../agent/backend/self-test-layers.js';
import { defineLayer } from '../../../../agent/model/layer.js';
import { WEIGHT_TYPE_NAMES } from '../../../../agent/model/weight-types.js';
import { ReferenceBackend } from '../../../reference/reference-backend.js';
import { layerError } from '../../../support/agreement.js';
import { scratchFolder } from '../../../support/cli.js';
import { canEmulate, emulatedQnn, emulating, rowsThrough, started } from './emulator.js';

describe.skipIf(!canEmulate)('the emulated qnn', () => {
  test.each([68, 73])('on v%i multiplies by a weight of each type to within a hundredth', async (hexagon) => {
    const folder = scratchFolder();
    const weights = await Promise.all(
      WEIGHT_TYPE_NAMES.map(async (type) => (await writeTable(join(folder, type), type))(5, 96)),
    );
    const layers = weights.map((weight, id) =>
      defineLayer(id, weight.type, WIDTH, [{ op: 'matmul', input: 'x', output: 'y', weight }]),
    );
    const [qnn, reference] = [
      await started(emulatedQnn(emulating(hexagon)), layers),
      await started(new ReferenceBackend(), layers),
    ];
    for (const layer of layers) {
      const request = rowsThrough([layer], 0, noise(WIDTH, 1));
      const [{ output, counters }, expected] = [await qnn.run(request), (await reference.run(request)).output];
      expect(layerError(output, expected, expected.length), layer.name).toBeLessThan(0.01);
      expect(counters.redone).toBe(0);
    }
  });
});
