// On arm64 the kernels run without bounds checks, so the sizes in kv-layout.ts must cover all that attention writes.
import { describe, expect, it } from 'vitest';
import { compileKernels, createMemory, FIRST_ADDRESS, instantiateKernels } from '../../../agent/backend/cpu/kernels.js';
import { attentionThreadBytes, QUERY_TILE, slotLayout, tileBytes } from '../../../agent/backend/cpu/kv-layout.js';
import { VARIANTS } from '../../../agent/backend/cpu/variants.js';
import { type AttentionOp, KV_TYPES } from '../../../agent/model/ops.js';
import { SeededRandom } from '../../support/random-weights.js';

const GAP_BYTES = 1024;
const memory = createMemory(2 * 2 ** 20);
const bytes = Buffer.from(memory.buffer);

/** A sequence of one head in full tiles, in a memory full of `filler`, and the regions after which that was overwritten. */
function attendAmid(filler, kernels, op, context) {
  const session = { context, slots: 1, maxRows: QUERY_TILE, maxOutputs: 1, threads: 1, activations: 'int8' } as const;
  const { int8, capacity, headBytes } = slotLayout(op, session);
  const { headSize, window = context } = op;
  const rowBytes = 4 * headSize;
  const sizes = { input: context * rowBytes, output: context * rowBytes, cache: headBytes };
  let free = FIRST_ADDRESS;
  const regions = Object.entries({ ...sizes, scratch: attentionThreadBytes(op, session) }).map(([name, size]) => {
    free += size + GAP_BYTES;
    return { name, start: free - size - GAP_BYTES, end: free - GAP_BYTES };
  });
  const [input, output, cache, scratch] = regions.map(({ start }) => start);
  bytes.fill(filler);
  new Float32Array(memory.buffer, input).set(new SeededRandom(1).floats(context * headSize, -2, 2));

  // The last tile ends at the context's end.
  for (let from = 0, to = context % QUERY_TILE || QUERY_TILE; to <= context; from = to, to += QUERY_TILE) {
    for (let position = from; position < to; position++) {
      const row = input + position * rowBytes;
      kernels.writeCache(int8, cache, capacity, headSize, position, row, row, scratch);
    }
    const rows = [input + from * rowBytes, output + from * rowBytes, rowBytes, 1, 0, to - from];
    kernels.attention(int8, cache, capacity, headSize, ...rows, from + 1, 1, window, 0.1, scratch + tileBytes(op));
  }
  const isOverrun = ({ end }) => bytes.subarray(end, end + GAP_BYTES).some((byte) => byte !== filler);
  return {
    result: new Float32Array(memory.buffer, output, context * headSize).slice(),
    overrun: regions.filter(isOverrun).map(({ name }) => name),
  };
}

describe.each(VARIANTS)('the %s attention kernels', (variant) => {
  it.each(KV_TYPES)('keep to their regions with %s, and no stale byte reaches a result', (kvType) => {
    const kernels = instantiateKernels(compileKernels(variant), memory);
    for (const headSize of [6, 20, 64]) {
      for (const [context, window] of [[1], [65], [128], [333, 1], [333, 48], [333, 49], [333, 114]]) {
        const op = { op: 'attention', cache: 'own', heads: 1, kvHeads: 1, headSize, kvType, window } as AttentionOp;
        const [clean, dirty] = [0, 0xff].map((filler) => attendAmid(filler, kernels, op, context));
        const what = `heads of ${headSize}, a context of ${context} and a window of ${window}`;
        expect([...clean.overrun, ...dirty.overrun], what).toEqual([]);
        expect(
          dirty.result.findIndex((value, at) => value !== clean.result[at]),
          what,
        ).toBe(-1);
      }
    }
  });
});
