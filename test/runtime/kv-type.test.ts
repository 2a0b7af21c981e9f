// An int8 cache beside back ends that have none.
import { describe, expect, onTestFinished, test } from 'vitest';
import { savedBytes, stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { extraBytes } from '../../agent/placement/placement.js';
import { footprintOf } from '../../agent/runtime/backends.js';
import { batchOf } from '../../agent/runtime/batch.js';
import { canEmulate, EMULATOR } from '../plugins/htp/emulated-board.js';
import { modelAgreement, randomTokens } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import { openStepper } from '../support/stepper.js';

const path = await generateModel({ family: 'llama', blocks: 2, type: 'Q8_0' });
const model = await openModel(path, { context: 64, kvType: 'int8' });

test('the wider cache of such a back end counts against the memory', () => {
  const { layers } = model;
  const where = layers.map(({ id }) => (id === 1 ? 'plugin' : 'cpu'));
  const extraWith = (ops) =>
    extraBytes({ prefill: where, decode: where }, layers, { context: 64, slots: 3 }, (name) =>
      footprintOf(name === 'cpu' ? undefined : ({ capabilities: { ops } } as never)),
    );
  expect(extraWith(['attention', 'int8 attention'])).toBe(0);
  expect(extraWith(['attention'])).toBe(3 * (savedBytes(layers[1], 64) - stateBytes(layers[1], 64)));
});

describe.skipIf(!canEmulate)('on the emulated HTP', () => {
  test('layers move there and back in mid-sequence, with their state', { timeout: 300_000 }, async () => {
    const tokens = randomTokens(24, model.vocabSize);
    async function logitsOn(...placements: string[]) {
      const plugins = { env: EMULATOR };
      const stepper = await openStepper(model, { placement: 'cpu', threads: 1, maxOutputs: 8, plugins });
      onTestFinished(() => stepper.close());
      const logits: number[] = [];
      for (const [at, placement] of placements.entries()) {
        await stepper.place(placement);
        logits.push(...(await stepper.step(batchOf(tokens, 8 * at, 8 * at + 8, 8))));
        expect(stepper.placement.includes('htp')).toBe(placement !== 'cpu');
      }
      return Float32Array.from(logits);
    }
    const [moved, still] = [await logitsOn('cpu', 'htp:0-1', 'cpu'), await logitsOn('cpu', 'cpu', 'cpu')];
    expect(modelAgreement(moved, still, model.vocabSize).klDivergence).toBeLessThan(0.005);
  });
});
