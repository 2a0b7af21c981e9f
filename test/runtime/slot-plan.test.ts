import { expect, it } from 'vitest';
import { stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { memoryNeed } from '../../agent/runtime/memory.js';
import { planSlots } from '../../agent/runtime/slot-plan.js';
import { testEngine } from '../support/engines.js';
import { faultyPlugin } from '../support/faulty-plugin.js';
import { generateModel } from '../support/generated-model.js';

const model = await openModel(await generateModel({ family: 'qwen35', mtp: true }));
const session = { context: 4096, maxRows: 128, threads: 1, activations: 'int8' } as const;
const alone = memoryNeed(model, { ...session, slots: 1, maxOutputs: 1 });
const slotBytes = model.layers.reduce((sum, layer) => sum + stateBytes(layer, 4096), 0);
const plan = (bytes: number, wishes = {}) => planSlots(model, [model.mtp.block], session, bytes, wishes);

it('never plans more than fits, when one sequence does', () => {
  for (let bytes = alone; bytes < alone + 100 * slotBytes; bytes += slotBytes / 3) {
    for (const wishes of [{}, { cacheMb: 1000 }]) {
      const { slots, maxOutputs, parallel, drafts } = plan(bytes, wishes);
      const layers = drafts ? [...model.layers, model.mtp.block] : model.layers;
      expect(memoryNeed({ ...model, layers }, { ...session, slots, maxOutputs })).toBeLessThanOrEqual(bytes);
      expect(parallel).toBe(Math.min(4, slots));
    }
  }
  expect(plan(alone)).toMatchObject({ slots: 1, drafts: false });
});

it('keeps to the budget, unless more requests at once are asked for', () => {
  expect(plan(1e12)).toEqual({ slots: 8, maxOutputs: 8, parallel: 4, drafts: true });
  // A slot has 1.1 MB for the model and 1.0 MB for the MTP block.
  expect(plan(1e12, { cacheMb: 5 })).toMatchObject({ slots: 3, parallel: 3 });
  expect(plan(1e12, { cacheMb: 0, parallel: 12 })).toMatchObject({ slots: 12, maxOutputs: 12, parallel: 12 });
});

it.each([
  ['keeps one sequence', { maxSlots: 1 }],
  ['has memory for one', { memoryBytes: 500_000 }],
])('takes fewer slots from a back end that %s', async (_, capabilities) => {
  const options = { placement: 'faulty:0', plugins: faultyPlugin({ capabilities }), context: 1024 };
  const engine = await testEngine({ family: 'llama', type: 'Q8_0' }, { ...options, cacheMb: 4 });
  expect(engine.status()).toMatchObject({ placement: expect.stringContaining('faulty:0') });
  expect(engine.status().batching.slots).toBe(1);
  await expect(
    testEngine({ family: 'llama', type: 'Q8_0' }, { ...options, parallel: 4, cacheMb: 0 }),
  ).rejects.toMatchObject({
    code: 'invalid_placement',
  });
});
