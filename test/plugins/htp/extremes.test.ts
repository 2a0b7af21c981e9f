// The inputs that would overflow a fixed-point path first: every term at its largest, and of one sign.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { defineLayer } from '../../../agent/model/layer.js';
import type { Op } from '../../../agent/model/ops.js';
import { floatToHalf } from '../../../agent/model/quant/half.js';
import { WEIGHT_TYPES, type WeightType } from '../../../agent/model/weight-types.js';
import { type OpCase, Rig } from '../../backend/op-rig.js';
import { canEmulate, EMULATOR } from './emulated-board.js';

const COLUMNS = 28_672;
const SIZES = [26_000, -26_000, 1e15, 1e-20, 127, 2 - 2 ** -11];

/** A row of each size; with `spacing`, the size stands only that often, among values of 0.1. */
const rowsOf = (sizes: number[], width: number, spacing = 1) =>
  new Float32Array(sizes.length * width).map((_, i) => (i % spacing ? 0.1 : sizes[Math.floor(i / width)]));

function block(halves: number[], quant: number, count: number): Buffer {
  return Buffer.concat([Buffer.from(Uint16Array.from(halves, floatToHalf).buffer), Buffer.alloc(count, quant)]);
}

const MOST = 2 - 2 ** -10;
const BLOCKS: [WeightType, Buffer[]][] = [
  ['Q8_0', [block([MOST], 0x80, 32), block([-MOST], 0x7f, 32)]],
  ['Q4_0', [block([MOST], 0x00, 16), block([MOST], 0xff, 16)]],
  ['Q4_1', [block([MOST, -16 * MOST], 0x00, 16), block([MOST, 0], 0xff, 16), block([2 ** -10, 60_000], 0xff, 16)]],
  ['Q5_0', [block([MOST], 0x00, 20), block([MOST], 0xff, 20)]],
  ['Q5_1', [block([MOST, -32 * MOST], 0x00, 20), block([MOST, 0], 0xff, 20)]],
  ['Q4_K', [block([MOST, 0], 0xff, 140), block([0, MOST], 0xff, 140)]],
  ['Q5_K', [block([MOST, 0], 0xff, 172), block([0, MOST], 0xff, 172)]],
  [
    'Q6_K',
    [0x00, 0xff].map((quant) => Buffer.concat([block([], quant, 192), block([], 0x80, 16), block([MOST], 0, 0)])),
  ],
];

describe.skipIf(!canEmulate)('the largest sums on htp', () => {
  let rig: Rig;
  const check = async (body: OpCase['check']) => expect(await rig.check({ name: 'x', check: body })).toBeUndefined();

  beforeAll(async () => {
    rig = await Rig.open(new PluginBackend('htp', { env: EMULATOR }));
  });
  afterAll(() => rig.close());

  test.each(BLOCKS)('a %s product of 28,672 columns', (type, blocks) =>
    check(async (_, data) => {
      const bytes = Buffer.concat(
        blocks.flatMap((each) => new Array(COLUMNS / WEIGHT_TYPES[type].blockValues).fill(each)),
      );
      await rig.loadOps(COLUMNS, { op: 'matmul', input: 'x', output: 'y', weight: data.weight(type, COLUMNS, bytes) });
      for (const spacing of [1, COLUMNS]) {
        await rig.compare({ spans: [[0, 0, SIZES.length]], input: rowsOf(SIZES, COLUMNS, spacing) });
      }
    }),
  );

  test('a norm of 28,672 values', () =>
    check(async () => {
      const gain = new Float32Array(COLUMNS).fill(1);
      await rig.loadOps(COLUMNS, {
        op: 'norm',
        kind: 'rms',
        size: gain.length,
        input: 'x',
        output: 'x',
        gain,
        epsilon: 1e-6,
      });
      for (const spacing of [1, COLUMNS]) {
        await rig.compare({ spans: [[0, 0, SIZES.length]], input: rowsOf(SIZES, COLUMNS, spacing) });
      }
    }));

  test.each([
    [256, MOST],
    [256, -65_504],
    [512, -65_504],
  ])('attention on heads of %d and 140 positions that all hold %d', (headSize, size) =>
    check(async () => {
      const values = { query: 'x', key: 'x', value: 'x', output: 'y' };
      await rig.loadOps(headSize, {
        op: 'attention',
        cache: 'own',
        kvType: 'f16',
        ...values,
        heads: 1,
        kvHeads: 1,
        headSize,
        scale: 1,
      });
      // The last key is half the others, so a score that had wrapped around would let its value win.
      const input = rowsOf([...new Array(139).fill(size), size / 2], headSize);
      const { actual } = await rig.run({ spans: [[0, 0, 140]], input });
      expect(actual.filter((value) => !(Math.abs(value / size - 1) < 1e-4))).toHaveLength(0);
    }),
  );

  test('a delta rule on heads of 256 whose keys are all alike', () =>
    check(async (_, data) => {
      const shape = { keyHeads: 1, valueHeads: 1, headSize: 256, epsilon: 1e-6 };
      const pick = data.weight('Q8_0', 768, Buffer.concat(new Array(24).fill(block([0], 0, 32))));
      const ops: Op[] = [
        { op: 'matmul', input: 'x', output: 'one', weight: pick, bias: Float32Array.of(20) },
        {
          ...{ op: 'delta', input: 'x', alpha: 'one', beta: 'one', output: 'y', ...shape },
          ...{ decay: Float32Array.of(-1e-4), alphaBias: Float32Array.of(0) },
        },
      ];
      await rig.loadOps(768, ...ops);
      await rig.compare({ spans: [[0, 0, 5]], input: rowsOf([MOST, 26_000, 26_000, -26_000, 32_767], 768) });
    }));

  test('a weight that is not a number is refused, as the DSP would make one of it', () =>
    check(async (_, data) => {
      const weight = data.weight('Q8_0', 32, block([Number.NaN], 1, 32));
      const gain = new Float32Array(32).fill(Number.NaN);
      const ops: Op[] = [
        { op: 'matmul', input: 'x', output: 'y', weight },
        { op: 'norm', kind: 'rms', size: gain.length, input: 'x', output: 'x', gain, epsilon: 1 },
      ];
      for (const op of ops) {
        await expect(rig.backend.load(defineLayer(1, '0', 32, [op]))).rejects.toThrow('not a finite number');
      }
    }));
});
