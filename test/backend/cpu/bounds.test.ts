// The kernels check nothing, so the sizes that the planner gives them must be those that asm/ uses.
import { describe, expect, it } from 'vitest';
import { ACTIVATION_FORMS } from '../../../agent/backend/cpu/activations.js';
import { GROUP, packedRowBytes } from '../../../agent/backend/cpu/formats.js';
import { compileKernels, createMemory, FIRST_ADDRESS, instantiateKernels } from '../../../agent/backend/cpu/kernels.js';
import { planLayer } from '../../../agent/backend/cpu/layer-plan.js';
import { VARIANTS } from '../../../agent/backend/cpu/variants.js';
import { defineLayer } from '../../../agent/model/layer.js';
import { RESIDUAL } from '../../../agent/model/ops.js';
import { storedBytes, WEIGHT_TYPE_NAMES, WEIGHT_TYPES } from '../../../agent/model/weight-types.js';
import { randomWeights, SeededRandom } from '../../support/random-weights.js';

const GAP_BYTES = 1024;
const memory = createMemory(12 * 2 ** 20);
const bytes = Buffer.from(memory.buffer);

function plannedScratch(type, columns, maxRows) {
  const weight = { name: 'w', type, rows: GROUP, columns, ranges: [] };
  const layer = defineLayer(1, '0', columns, [{ op: 'matmul', input: RESIDUAL, output: 'y', weight }]);
  const session = { context: maxRows, slots: 1, maxRows, maxOutputs: 1, threads: 1, activations: 'int8' } as const;
  return planLayer(layer, session).threadScratchBytes;
}

/** One product in a memory full of `filler`, and the regions after which that was overwritten. */
function multiplyAmid(filler, kernels, type, stored, values, columns) {
  const tokens = values.length / columns;
  const form = ACTIVATION_FORMS[type];
  const ends = new Map<string, number>();
  let free = FIRST_ADDRESS;
  const reserve = (name, size) => {
    const start = free;
    ends.set(name, start + size);
    free += size + GAP_BYTES;
    bytes.fill(filler, start, free);
    return start;
  };
  const source = reserve('source', stored.length);
  const packed = reserve('packed', GROUP * packedRowBytes(type, columns));
  const input = reserve('input', values.byteLength);
  const prepared = reserve('prepared', tokens * form.rowBytes(columns));
  const output = reserve('output', 4 * GROUP * tokens);
  const scratch = reserve('scratch', plannedScratch(type, columns, tokens));
  bytes.set(stored, source);
  new Float32Array(memory.buffer, input).set(values);

  const { id } = WEIGHT_TYPES[type];
  kernels.repack(id, source, storedBytes(type, columns), columns, packed);
  for (let row = 0; row < tokens; row++)
    form.prepare(kernels, input + 4 * columns * row, columns, prepared, row, tokens);
  kernels.matmul(id, packed, GROUP, columns, prepared, tokens, output, 4 * GROUP, 0, 0, scratch);
  const isOverrun = (end) => bytes.subarray(end, end + GAP_BYTES).some((byte) => byte !== filler);
  return {
    result: Buffer.from(bytes.subarray(output, ends.get('output'))),
    overrun: [...ends].filter(([, end]) => isOverrun(end)).map(([name]) => name),
  };
}

describe.each(VARIANTS)('the %s matrix kernels', (variant) => {
  it.each(WEIGHT_TYPE_NAMES)('keep to their regions with %s, and no stale byte reaches a result', async (type) => {
    const kernels = instantiateKernels(compileKernels(variant), memory);
    const block = Math.max(32, WEIGHT_TYPES[type].blockValues);
    const random = new SeededRandom(type);
    // Only at thousands of tokens is a thread's scratch memory sized for the product rather than for loading.
    const shapes = [...[1, 2, 3, 5, 7].map((tokens) => [3 * block, tokens]), [block, 1], [block, 4099]];
    for (const [columns, tokens] of shapes) {
      const stored = randomWeights(type, GROUP * columns, 0.1, random);
      const values = new Float32Array(tokens * columns).map((_, at) => (at % 37) - 18);
      const [clean, dirty] = [0, 0xff].map((filler) => multiplyAmid(filler, kernels, type, stored, values, columns));
      expect([...clean.overrun, ...dirty.overrun], `${tokens} tokens of ${columns}`).toEqual([]);
      expect(dirty.result.equals(clean.result), `${tokens} tokens of ${columns}`).toBe(true);
    }
  });
});
