// Whole models of the families with windows, shared caches, convolutions or scales, on the GPU and the DSP.
import { describe, expect, onTestFinished, test } from 'vitest';
import { CpuBackend } from '../../agent/backend/cpu/cpu-backend.js';
import type { EngineEvent } from '../../agent/engine/types.js';
import { openModel } from '../../agent/model/model.js';
import { kindOf } from '../../agent/placement/profile.js';
import { batchOf } from '../../agent/runtime/batch.js';
import { Profiler } from '../../agent/runtime/profiler/profiler.js';
import { assertModelAgrees, modelLogits, randomTokens } from '../support/agreement.js';
import { generateModel, type ModelSpec } from '../support/generated-model.js';
import { openStepper } from '../support/stepper.js';
import { canEmulate, EMULATOR } from './htp/emulated-board.js';
import { hasPocl, POCL } from './opencl/devices.js';

const [LENGTH, CHUNK] = [192, 16];
const plugins = { env: { ...POCL, ...EMULATOR } };

describe.each([
  ['opencl', hasPocl],
  ['htp', canEmulate],
] as const)('%s', (backend, isThere) => {
  async function started(spec: ModelSpec, placement: string) {
    const model = await openModel(await generateModel({ type: 'Q8_0', ...spec }), { context: LENGTH });
    const events: EngineEvent[] = [];
    const options = { threads: 1, chunk: CHUNK, maxOutputs: CHUNK, plugins, placement };
    const stepper = await openStepper(model, { ...options, onEvent: (event) => events.push(event) });
    onTestFinished(() => stepper.close());
    return { model, stepper, events };
  }

  test.skipIf(!isThere).each<ModelSpec>([
    { family: 'gemma3' },
    // E2B's heads.
    {
      family: 'gemma4',
      blocks: 6,
      heads: 2,
      kvHeads: 1,
      headSize: 512,
      window: { size: 21, interval: 2, headSize: 256 },
    },
    { family: 'granite' },
    { family: 'lfm2' },
    { family: 'smollm3' },
    { family: 'mistral3' },
  ])('runs $family as the CPU does, also after its layers have been away', async (spec) => {
    const { model, stepper, events } = await started(spec, backend);
    const tokens = randomTokens(LENGTH, model.vocabSize);
    const due = await modelLogits(new CpuBackend(), model, tokens);
    const [ours, theirs]: number[][] = [[], []];
    for (let start = 0, step = 0; start < LENGTH; step++) {
      if (step === 8 || step === 12) await stepper.place(step === 8 ? 'cpu' : backend);
      // Whole chunks, a prompt's last row, and a step of one.
      const [rows, wanted] = [
        [CHUNK, CHUNK],
        [CHUNK, CHUNK],
        [7, 1],
        [1, 1],
      ][step % 4];
      const end = Math.min(LENGTH, start + rows);
      const outputs = Math.min(wanted, end - start);
      ours.push(...(await stepper.step(batchOf(tokens, start, end, outputs))));
      theirs.push(...due.subarray((end - outputs) * model.vocabSize, end * model.vocabSize));
      start = end;
    }
    assertModelAgrees(Float32Array.from(ours), Float32Array.from(theirs), model.vocabSize);
    const embedsOn = spec.family === 'gemma4' ? 'cpu' : backend;
    expect(stepper.placement).toBe(`${embedsOn}:embed,${backend}:0-${model.layers.length - 3},${backend}:head`);
    expect(events.filter(({ type }) => type !== 'placement_changed')).toEqual([]);
  });

  test.skipIf(!isThere)("times each kind of Gemma 4's layers for the planner", async () => {
    const { model, stepper } = await started({ family: 'gemma4' }, 'cpu');
    const { backends } = stepper.runner;
    const profiler = new Profiler(model, backends.session, backends, {});
    await profiler.cover([backend]);
    expect(profiler.failures).toEqual(new Map());
    const kinds = model.layers.map(kindOf);
    expect(Object.keys(profiler.profile().cpu.layers)).toEqual(kinds);
    expect(Object.keys(profiler.profile()[backend].layers)).toEqual(kinds.slice(1));
  });
});
