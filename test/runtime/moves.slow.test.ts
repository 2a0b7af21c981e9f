// The boundaries move at every token, across the CPU, OpenCL (PoCL) and the emulated HTP.
import { describe, expect, test } from 'vitest';
import { openModel } from '../../agent/model/model.js';
import { batchOf } from '../../agent/runtime/batch.js';
import { canEmulate, EMULATOR } from '../plugins/htp/emulated-board.js';
import { hasPocl, POCL } from '../plugins/opencl/devices.js';
import { assertModelAgrees, MIN_TOKENS, randomTokens } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import type { Stepper } from '../support/stepper.js';
import { open, step } from './exercise.js';

const plugins = { env: { ...POCL, ...EMULATOR } };

/** The first and the last block pass between each two back ends, both ways. */
const PLACEMENTS = ['cpu', 'opencl', 'htp', 'cpu', 'htp', 'opencl'].map(
  (first, at, all) => `${first}:embed-${at % 2},${all[(at + 1) % 6]}:${(at % 2) + 1}-2,${all[(at + 2) % 6]}:3-head`,
);

describe.skipIf(!hasPocl || !canEmulate).each(['llama', 'qwen35'] as const)('%s', (family) => {
  test('agrees with the CPU', async () => {
    const model = await openModel(await generateModel({ family, blocks: 4, type: 'Q8_0' }), { context: MIN_TOKENS });
    const tokens = randomTokens(MIN_TOKENS, model.vocabSize);
    async function logitsOf(stepper: Stepper, before = async (_at: number) => {}) {
      const logits = new Float32Array(tokens.length * model.vocabSize);
      for (const at of tokens.keys()) {
        await before(at);
        logits.set(await stepper.step(batchOf(tokens, at, at + 1, 1)), at * model.vocabSize);
      }
      return logits;
    }
    const options = { placement: 'cpu', slots: 1, plugins };
    const expected = await logitsOf((await open(options, model)).stepper);
    const { stepper, events } = await open(options, model);
    const moved = await logitsOf(stepper, (at) => stepper.place(PLACEMENTS[at % PLACEMENTS.length]));
    console.info(family, assertModelAgrees(moved, expected, model.vocabSize));
    expect(events.map(({ type }) => type)).toEqual(tokens.map(() => 'placement_changed'));
  });
});

test.skipIf(!hasPocl || !canEmulate)('a capped GPU gives its layers to the NPU', async () => {
  const model = await openModel(await generateModel({ family: 'llama', blocks: 4, type: 'Q8_0' }), { context: 32 });
  const { stepper } = await open({ placement: 'opencl:0-3', plugins }, model);
  await stepper.device.cap({ opencl: 1, htp: 2 });
  expect(stepper.placement).toBe('cpu:embed,opencl:0,cpu:1,htp:2-3,cpu:head');
});

test.skipIf(!hasPocl)('a change of activations reaches OpenCL, and keeps the state', async () => {
  const options = { placement: 'opencl:0-3', plugins };
  const [{ stepper }, { stepper: floats }] = [await open(options), await open({ ...options, activations: 'f32' })];
  const expected = await step(floats, [0, 0, 5]);
  expect(await step(stepper, [0, 0, 5])).not.toEqual(expected);
  await stepper.configure({ activations: 'f32' });
  expect(await step(stepper, [0, 0, 5])).toEqual(expected);
  await stepper.configure({});
  await stepper.configure({ activations: 'f32' });
  expect(await step(stepper, [0, 5, 1])).toEqual(await step(floats, [0, 5, 1]));
});
