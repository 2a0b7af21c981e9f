// Convolutions on the emulator, against the CPU: LFM2's blocks, a whole model, and steps that are redone or taken back.
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { CpuBackend } from '../../../../agent/backend/cpu/cpu-backend.js';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import type { EngineEvent } from '../../../../agent/engine/types.js';
import { defineLayer } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import type { Layer } from '../../../../agent/model/ops.js';
import { batchOf } from '../../../../agent/runtime/batch.js';
import { part } from '../../../reference/ops.js';
import { stateValues } from '../../../reference/state.js';
import {
  assertModelAgrees,
  layerError,
  MAX_LAYER_ERROR,
  modelLogits,
  randomTokens,
} from '../../../support/agreement.js';
import { scratchFolder } from '../../../support/cli.js';
import { PLAIN, testEngine } from '../../../support/engines.js';
import { generateModel } from '../../../support/generated-model.js';
import { openStepper } from '../../../support/stepper.js';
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

const script = vi.hoisted(() => ({ tokenAt: (_: number) => 0 }));
vi.mock('../../../../agent/engine/speculation/ngram.js', () => ({
  lookUp: ({ length }, count) => ({
    matched: 16,
    tokens: Array.from({ length: count }, (_, at) => script.tokenAt(length + at)),
  }),
}));

const LFM2 = { family: 'lfm2', type: 'Q8_0', ...SMALLEST, blocks: 3, attending: [1] } as const;
const CHANNELS = 32;

function convolution(id: number, weights: readonly number[], activation: 'none' | 'silu' = 'none'): Layer {
  const taps = weights.length;
  const kernel = Float32Array.from({ length: CHANNELS * taps }, (_, at) => weights[at % taps]);
  return defineLayer(id, String(id - 1), CHANNELS, [{ op: 'conv', input: 'x', output: 'y', kernel, taps, activation }]);
}

describe.skipIf(!canEmulate).each([73, 68])('on an emulated v%i', (hexagon) => {
  const plugins = emulating(hexagon);
  const cacheFolder = scratchFolder();

  async function pair(layers: readonly Layer[]) {
    const session = { ...SESSION, slots: 2 };
    const [qnn, cpu] = [await started(emulatedQnn(plugins), layers, session), await startedCpu(layers, session)];
    const width = layers[0].inputWidth;

    /** Holds every row, and the saved state, to the CPU's. Gives the count of redone steps. */
    async function step(slot: number, position: number, input: Float32Array): Promise<number> {
      const request = rowsThrough(layers, position, input);
      request.slots.fill(slot);
      const [{ output, counters }, expected] = [await qnn.run(request), (await cpu.run(request)).output];
      for (const row of request.outputs) {
        const [got, due, given] = [output, expected, input].map((values) => part(values, row, width));
        const error = layerError(got, due, width, layers[0].output === 'x' ? given : undefined);
        expect(error, `position ${position + row}`).toBeLessThan(MAX_LAYER_ERROR);
      }
      for (const { id } of layers) {
        const length = position + request.slots.length;
        const [[got], [due]] = [(await qnn.save(id, slot, length)).ops, (await cpu.save(id, slot, length)).ops];
        expect(got.elementType).toBe(due.elementType);
        expect(layerError(stateValues(got), stateValues(due), stateValues(due).length)).toBeLessThan(MAX_LAYER_ERROR);
      }
      return counters.redone;
    }
    return { qnn, cpu, step, rows: (count: number, seed: number) => noise(count * width, seed) };
  }

  test("LFM2's blocks agree in full, padded and single rows, in two slots, after a copy and a restore", async () => {
    // With quantized weights the CPU rounds its activations, which alone moves a row of one block by up to 2%.
    const layers = await smallestBlocks({ ...LFM2, type: 'F16' });
    const { qnn, cpu, step, rows } = await pair(layers);
    const lengths = [0, 0];
    const add = async (slot: number, count: number) => {
      expect(await step(slot, lengths[slot], rows(count, 1000 * slot + lengths[slot]))).toBe(0);
      lengths[slot] += count;
    };
    for (const count of [128, 1, 2, 1]) await add(0, count);
    for (const count of [1, 1, 5]) await add(1, count);
    await add(0, 3);

    for (const each of [qnn, cpu]) await each.copy(0, 1, lengths[0]);
    lengths[1] = lengths[0];
    for (const slot of [1, 0, 1]) await add(slot, 1);

    for (const { id } of layers) {
      const state = await cpu.save(id, 1, lengths[1]);
      for (const each of [qnn, cpu]) await each.restore(id, 0, state);
    }
    [lengths[0], lengths[1]] = [lengths[1], 0];
    for (const slot of [0, 1, 1]) await add(slot, 1);
  });

  test('four taps with SiLU agree', async () => {
    const { step, rows } = await pair([convolution(1, [0.3, -0.7, 0.5, 1.1], 'silu')]);
    expect([await step(0, 0, rows(2, 1)), await step(0, 2, rows(9, 2))]).toEqual([0, 0]);
  });

  test('an input that no graph can hold is remembered, and the CPU redoes the steps that look back on it', async () => {
    const { step, rows } = await pair([convolution(1, [0.5, -0.25, 1])]);
    const redone = [];
    for (const [position, loudness] of [1, 1e6, 1, 1, 1].entries()) {
      const row = rows(1, position).map((value) => loudness * value);
      redone.push(await step(0, position, row));
    }
    expect(redone).toEqual([0, 1, 2, 3, 3]);
  });

  test.runIf(hexagon === 73)('a step that clips in a later layer counts once in an earlier one', async () => {
    const [first, second] = [convolution(1, [0.5, -0.25, 1]), convolution(2, [1, 2, 100])];
    const { step, rows } = await pair([first, second]);
    const loud = rows(1, 2).map((value) => 2000 * value);
    expect([await step(0, 0, rows(1, 1)), await step(0, 1, loud)]).toEqual([0, 1]);
  });

  test.runIf(hexagon === 73)('terms that overflow and then cancel are not clipped', async () => {
    const { step } = await pair([convolution(1, [-4, 4])]);
    const levels = [15_000, 30_000, 45_000];
    const input = Float32Array.from({ length: 3 * CHANNELS }, (_, at) => levels[Math.floor(at / CHANNELS)]);
    expect(await step(0, 0, input)).toBe(0);
  });

  test('a whole LFM2 agrees across chunks, also after its layers have been away', async () => {
    const [length, chunk] = [160, 32];
    const model = await openModel(await generateModel(LFM2), { context: length });
    const events: EngineEvent[] = [];
    const placement = 'qnn:0-head';
    const options = { threads: 1, chunk, maxOutputs: chunk, plugins, cacheFolder, placement };
    const stepper = await openStepper(model, { ...options, onEvent: (event) => events.push(event) });
    onTestFinished(() => stepper.close());
    const tokens = randomTokens(length, model.vocabSize);
    const ours: number[] = [];
    for (let start = 0, step = 0; start < length; step++) {
      if (step === 4 || step === 6) await stepper.place(step === 4 ? 'cpu' : placement);
      const end = Math.min(length, start + [chunk, 1, 7, chunk, 1][step % 5]);
      ours.push(...(await stepper.step(batchOf(tokens, start, end, end - start))));
      start = end;
    }
    const due = await modelLogits(new CpuBackend(), model, tokens);
    assertModelAgrees(Float32Array.from(ours), due, model.vocabSize);
    expect(stepper.placement).toBe('cpu:embed,qnn:0-2,qnn:head');
    expect(events.filter(({ type }) => type === 'backend_fault' || type === 'step_redone')).toEqual([]);
  });

  test('rejected drafts leave no trace', async () => {
    const options = { placement: 'qnn:0-2', plugins, cacheFolder };
    const request = { prompt: { tokens: randomTokens(10, 256) }, maxTokens: 14, temperature: 0, logprobs: 1 };
    const expected = await (await testEngine(LFM2, { ...options, ...PLAIN })).generate(request);
    const truth = [...expected.promptTokens, ...expected.tokens];
    script.tokenAt = (position) => (position % 3 === 0 ? (truth[position] + 1) % 256 : truth[position]) || 0;
    const engine = await testEngine(LFM2, { ...options, speculation: 'ngram', draftTokens: 3 });
    const answer = await engine.generate(request);
    expect(answer.speculation.accepted).toBeGreaterThan(2);
    expect(answer.speculation.judged - answer.speculation.accepted).toBeGreaterThan(2);
    expect(answer.tokens).toEqual(expected.tokens);
    for (const [step, [best]] of answer.logprobs.entries()) {
      expect(best.logprob).toBeCloseTo(expected.logprobs[step][0].logprob, 1);
    }
    expect(engine.status().placement).toContain('qnn:0-2');
  });
});
