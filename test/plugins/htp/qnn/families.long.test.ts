// Each family's blocks on the emulator, against the CPU, across the edges of the static shapes.
import { describe, expect, test } from 'vitest';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import { part } from '../../../reference/ops.js';
import { stateValues } from '../../../reference/state.js';
import { layerError, MAX_LAYER_ERROR } from '../../../support/agreement.js';
import {
  canEmulate,
  emulatedQnn,
  emulating,
  rowsThrough,
  SESSION,
  smallestBlocks,
  started,
  startedCpu,
} from './emulator.js';

const CHUNK = 128;

describe.skipIf(!canEmulate).each([
  ['llama', 'Q4_0', 73],
  ['qwen2', 'Q8_0', 73],
  ['qwen3', 'Q5_0', 73],
  ['phi3', 'F16', 73],
  ['llama', 'Q8_0', 68],
  ['qwen2', 'Q4_0', 68],
  ['qwen3', 'BF16', 68],
  ['phi3', 'Q5_1', 69],
] as const)('%s in %s on an emulated v%i', (family, type, hexagon) => {
  async function pair(blocks: number) {
    const layers = await smallestBlocks({ family, type, blocks });
    const width = layers[0].inputWidth;
    const [qnn, cpu] = [await started(emulatedQnn(emulating(hexagon)), layers), await startedCpu(layers)];

    /** Holds every row to the bound of the median, so that a fault at an edge cannot hide. */
    async function step(position: number, count: number, seed = position) {
      const request = rowsThrough(layers, position, noise(count * width, seed));
      const [{ output, counters }, expected] = [await qnn.run(request), (await cpu.run(request)).output];
      for (let row = 0; row < count; row++) {
        const [got, due, input] = [output, expected, request.input].map((values) => part(values, row, width));
        expect(layerError(got, due, width, input), `position ${position + row}`).toBeLessThan(MAX_LAYER_ERROR);
      }
      expect(counters.redone).toBe(0);
      return counters;
    }
    return { layers, qnn, cpu, step };
  }

  test('prompts of 1, 127, 128, 129 and 257 tokens agree, at one execution a chunk, and cache no padding', async () => {
    const { layers, qnn, cpu, step } = await pair(2);
    let chunks = 0;
    for (const length of [1, 127, 128, 129, 257]) {
      for (let start = 0; start < length; start += CHUNK) {
        const { executions } = await step(start, Math.min(CHUNK, length - start), length + start);
        expect(executions).toBe(++chunks);
      }
      for (const { id } of layers) {
        const [got, due] = [await qnn.save(id, 0, length), await cpu.save(id, 0, length)];
        const [actual, expected] = [got, due].map(({ ops }) => stateValues(ops[0]));
        // Weights that are converted are rounded twice.
        const isConverted = hexagon < 73 || type === 'Q5_0';
        expect(layerError(actual, expected, actual.length)).toBeLessThan(isConverted ? 0.02 : 0.01);
        // The prompts grow, so the cache past each is still as it was made.
        const whole = stateValues((await qnn.save(id, 0, SESSION.context)).ops[0]);
        expect(whole.filter((value) => value !== 0).length).toBeLessThanOrEqual(actual.length);
      }
    }
  });

  test('300 decoded tokens agree across positions 128 and 256, with a flat count of buffers', async () => {
    const { step } = await pair(1);
    await step(0, 20);
    const seen = [];
    for (let position = 20; position < 320; position++) seen.push(await step(position, 1));
    expect(new Set(seen.map(({ buffers }) => buffers)).size).toBe(1);
    // Only the move to the graph for a longer context makes or binds anything.
    const changes = seen.flatMap(({ allocations, bindings }, index) =>
      index > 0 && allocations + bindings > seen[index - 1].allocations + seen[index - 1].bindings ? [20 + index] : [],
    );
    expect(changes).toEqual([257]);
    expect(seen[299]).toMatchObject({ executions: 301, graphs: 2 });
  });
});
