// Gemma 4 on the emulator, against the CPU: windows, shared caches, the side input, and steps that are redone.
import { describe, expect, onTestFinished, test } from 'vitest';
import { CpuBackend } from '../../../../agent/backend/cpu/cpu-backend.js';
import { type LayerPeaks, PeakMeter, sessionForPeaks } from '../../../../agent/backend/peaks.js';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import type { EngineEvent } from '../../../../agent/engine/types.js';
import { defineLayer, sideWidthOf } from '../../../../agent/model/layer.js';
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

/** Blocks 0 and 2 have a window of 21, in a ring of 149. Block 2 reads the cache of block 0, and block 3 that of block 1. */
const GEMMA4 = { family: 'gemma4', type: 'Q8_0', ...SMALLEST, headSize: 64, blocks: 4 } as const;
const LOUD = 1e6;

/** Of the layers one after the other, on noise. */
async function peaksOf(layers: readonly Layer[], rows = 256): Promise<LayerPeaks[]> {
  const meter = new PeakMeter(await startedCpu([], sessionForPeaks(SESSION, rows)), layers);
  const sample = {
    ...rowsThrough(layers, 0, noise(rows * layers[0].inputWidth, 0)),
    side: noise(rows * sideWidthOf(layers), 1),
  };
  const all: LayerPeaks[] = [];
  for (const layer of layers) {
    const { peaks, output } = await meter.measure(layer, sample);
    all.push(peaks);
    sample.input = output;
  }
  return all;
}

describe.skipIf(!canEmulate).each([73, 68])('on an emulated v%i', (hexagon) => {
  const plugins = emulating(hexagon);
  const cacheFolder = scratchFolder();

  /** The whole model but its embedding on qnn, and the CPU's logits for each of its tokens. */
  async function placed() {
    const [length, chunk] = [300, 64];
    const model = await openModel(await generateModel(GEMMA4), { context: length });
    const events: EngineEvent[] = [];
    const options = { threads: 1, chunk, maxOutputs: chunk, plugins, cacheFolder, placement: 'qnn:0-head' };
    const stepper = await openStepper(model, { ...options, onEvent: (event) => events.push(event) });
    onTestFinished(() => stepper.close());
    const tokens = randomTokens(length, model.vocabSize);
    const due = await modelLogits(new CpuBackend(), model, tokens);
    const counters = () => stepper.backends().find(({ name }) => name === 'qnn').counters;
    const troubles = () => events.filter(({ type }) => type === 'backend_fault' || type === 'step_redone');
    return { stepper, tokens, due, width: model.vocabSize, counters, troubles };
  }

  test('a whole model agrees across chunks and twice round the ring, also after its layers have been away', async () => {
    const { stepper, tokens, due, width, troubles } = await placed();
    const ours: number[] = [];
    for (let start = 0, step = 0; start < tokens.length; step++) {
      if (step === 6 || step === 7) await stepper.place(step === 6 ? 'cpu' : 'qnn:0-head');
      const end = Math.min(tokens.length, start + [64, 1, 7, 50, 1][step % 5]);
      ours.push(...(await stepper.step(batchOf(tokens, start, end, end - start))));
      start = end;
    }
    console.info(hexagon, assertModelAgrees(Float32Array.from(ours), due, width));
    expect(stepper.placement).toBe('cpu:embed,qnn:0-3,qnn:head');
    expect(troubles()).toEqual([]);
  });

  test('a prompt skips the blocks that share a cache, and needs no graph that was not prepared', async () => {
    const { stepper, tokens, due, width, counters, troubles } = await placed();
    const seen = [];
    for (let start = 0; start < 256; start += 64) {
      await stepper.step(batchOf(tokens, start, start + 64, 0));
      seen.push(counters());
    }
    const ours = await stepper.step(batchOf(tokens, 256, 280, 1));
    seen.push(counters());
    expect(seen.map(({ executions }) => executions - seen[0].executions)).toEqual([0, 1, 2, 3, 5]);
    expect(seen[4].compiles).toBe(seen[0].compiles);
    expect(layerError(ours, part(due, 279, width), width)).toBeLessThan(MAX_LAYER_ERROR);
    expect(troubles()).toEqual([]);
  });

  async function pair(layers: readonly Layer[]) {
    const session = { ...SESSION, context: 256, slots: 2 };
    const [qnn, cpu] = [await started(emulatedQnn(plugins), [], session), await startedCpu(layers, session)];
    if (hexagon < 73) await qnn.setPeaks(await peaksOf(layers));
    for (const layer of layers) await qnn.load(layer);
    const [width, sideWidth] = [layers[0].inputWidth, sideWidthOf(layers)];

    /** Holds every row, and the saved state, to the CPU's. `loudAt` makes one value of the side input too large. */
    async function step(slot: number, position: number, count: number, loudAt?: number) {
      const side = noise(count * sideWidth, 1000 + position);
      if (loudAt !== undefined) side[loudAt] = LOUD;
      const request = { ...rowsThrough(layers, position, noise(count * width, position)), side };
      request.slots.fill(slot);
      const [{ output, counters }, expected] = [await qnn.run(request), (await cpu.run(request)).output];
      for (const row of request.outputs) {
        const error = layerError(part(output, row, width), part(expected, row, width), width);
        expect(error, `position ${position + row}`).toBeLessThan(MAX_LAYER_ERROR);
      }
      const [[got], [due]] = await Promise.all(
        [qnn, cpu].map(async (each) => (await each.save(layers[0].id, slot, position + count)).ops.map(stateValues)),
      );
      expect(got.length).toBe(due.length);
      expect(layerError(got, due, due.length)).toBeLessThan(MAX_LAYER_ERROR);
      return counters;
    }
    return { qnn, cpu, step };
  }

  /** A block with a window, and one that reads its cache. With F16 the CPU does not round its activations. */
  const ownerAndReader = () =>
    smallestBlocks({ ...GEMMA4, type: 'F16', blocks: 2, sharing: 1, window: { size: 21, interval: 3, headSize: 32 } });

  test('a ring is copied, gone back into and restored, also for an owner that was loaded anew', async () => {
    const layers = await ownerAndReader();
    const { qnn, cpu, step } = await pair(layers);
    await step(0, 0, 100);
    await step(0, 100, 100);
    for (const each of [qnn, cpu]) await each.copy(0, 1, 155);
    await step(1, 155, 2);
    await step(0, 101, 1);
    const state = await cpu.save(layers[0].id, 1, 157);
    await qnn.load(layers[0]);
    for (const each of [qnn, cpu]) await each.restore(layers[0].id, 0, state);
    expect((await step(0, 157, 1)).redone).toBe(0);
  });

  test('the CPU redoes more rows than a window across the end of a ring, for its owner or its reader alone', async () => {
    const layers = await ownerAndReader();
    const { step } = await pair(layers);
    const [ofOwner, ofReader] = [0, sideWidthOf(layers) - 1];
    expect(await step(0, 0, 120)).toMatchObject({ redone: 0 });
    expect(await step(0, 120, 50, ofOwner)).toMatchObject({ redone: 1, redone_layer: layers[0].id });
    expect(await step(0, 170, 1)).toMatchObject({ redone: 1 });
    expect(await step(0, 140, 50, ofReader)).toMatchObject({ redone: 2, redone_layer: layers[1].id });
    expect(await step(0, 190, 1)).toMatchObject({ redone: 2 });
  });

  test.each([
    ['a sum', { op: 'add', input: 'x', addend: 'x', output: 'y', scale: 1 }, 40_000],
    ['a scaled value', { op: 'add', input: 'x', output: 'y', scale: 3 }, 30_000],
    ['a term that its addend brings back', { op: 'add', input: 'x', addend: 'x', output: 'y', scale: -2 }, 40_000],
  ] as const)('%s is not clipped unseen', async (_, op, size) => {
    const layer = defineLayer(1, '0', 32, [op]);
    const [qnn, cpu] = [await started(emulatedQnn(plugins), []), await startedCpu([layer])];
    const ops = [{ result: 1000, inner: 0, levels: new Float32Array(0) }];
    await qnn.setPeaks([{ layerId: 1, input: 30_000, ops }]);
    await qnn.load(layer);
    const redone = [];
    for (const peak of [600, size]) {
      const request = rowsThrough(
        [layer],
        1,
        noise(2 * 32, 1)
          .map((value) => 600 * value)
          .with(40, peak),
      );
      const { output, counters } = await qnn.run(request);
      expect(layerError(output, (await cpu.run(request)).output, output.length)).toBeLessThan(0.01);
      redone.push(counters.redone);
    }
    expect(redone).toEqual([0, 1]);
  });
});
