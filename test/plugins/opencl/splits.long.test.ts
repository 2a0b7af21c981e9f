// A hybrid model split at every layer, with the two sides changing places, state and all, in mid-sequence.
import { describe, expect, onTestFinished, test } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import type { EngineEvent } from '../../../agent/engine/types.js';
import { openModel } from '../../../agent/model/model.js';
import { batchOf } from '../../../agent/runtime/batch.js';
import { assertModelAgrees, MIN_TOKENS, modelLogits, randomTokens } from '../../support/agreement.js';
import { generateModel } from '../../support/generated-model.js';
import { openStepper } from '../../support/stepper.js';
import { hasPocl, POCL } from './devices.js';

describe.skipIf(!hasPocl)('a model split between opencl and cpu', () => {
  test.each([
    ['embed', '0-head'],
    ['embed-0', '1-head'],
    ['embed-1', '2-head'],
    ['embed-2', '3-head'],
    ['embed-3', 'head'],
  ])('agrees with opencl on %s, then on %s', async (front, back) => {
    const model = await openModel(await generateModel({ family: 'qwen35', type: 'Q4_0' }), { context: MIN_TOKENS });
    const tokens = randomTokens(MIN_TOKENS, model.vocabSize);
    const events: EngineEvent[] = [];
    const options = { threads: 1, chunk: 64, maxOutputs: 64, plugins: { env: POCL } };
    const stepper = await openStepper(model, {
      ...options,
      placement: `opencl:${front}`,
      onEvent: (event) => events.push(event),
    });
    onTestFinished(() => stepper.close());

    const first = await stepper.step(batchOf(tokens, 0, 64, 64));
    await stepper.place(`opencl:${back}`);
    const logits = Float32Array.from([...first, ...(await stepper.step(batchOf(tokens, 64, 128, 64)))]);
    assertModelAgrees(logits, await modelLogits(new CpuBackend(), model, tokens), model.vocabSize);
    expect(stepper.placement).toMatch(/^cpu:embed.*opencl:head$/);
    expect(events.filter(({ type }) => type === 'backend_fault')).toEqual([]);
  });
});
