// Which of the op suite's cases run where, and some beyond them.
import { ok } from 'node:assert';
import type { Backend } from '../../../agent/backend/backend.js';
import { type Op, RESIDUAL } from '../../../agent/model/ops.js';
import type { WeightType } from '../../../agent/model/weight-types.js';
import { largest } from '../../backend/op-bounds.js';
import { CaseRunner, opCases, type SuiteOptions } from '../../backend/op-cases.js';
import { attentionOf } from '../../backend/op-cases-attention.js';
import { type CaseData, SELECT_WIDTH } from '../../backend/op-data.js';
import type { OpCase, Rig } from '../../backend/op-rig.js';
import { assertWithin } from '../../support/agreement.js';

/** The cases that `webgpu` declines. */
export const WEBGPU_SKIPS = [/^int8 /, /^chain/];

/** Most of the time goes into compiling a kernel for each type and shape, so variants.slow.test.ts has the rest. */
export const QUICK_CASES =
  /^(?!(matmul|embed) (?!Q4_0)|layer: an? (?!qwen3)\w+ block|(attention|delta): \d|rope: (adj|halves)|norm: rms|glu: (s|n))/;

const product = (data: CaseData, type: WeightType, input: string, output: string, columns: number, rows: number) =>
  ({ op: 'matmul', input, output, weight: data.randomWeight(type, columns, rows) }) as const;

/** Tighter than the one-layer rule, which a fault in one operand of several could pass. */
async function closeToReference(rig: Rig, share: number, counts: readonly number[]): Promise<void> {
  let position = 0;
  for (const count of counts) {
    const { actual, expected, width } = await rig.run({ spans: [[0, position, count]] });
    assertWithin(actual, expected, new Float32Array(expected.length).fill(share * largest(expected)), width);
    position += count;
  }
}

/** Shapes and orders of ops that matter to this plugin alone. */
export const OWN_CASES: OpCase[] = [
  {
    name: 'own: a large delta state in several slots, and its copy',
    async check(rig, data) {
      const operands = [data.select('input', 4 * 128), data.select('alpha', 2), data.select('beta', 2)];
      const rule = { decay: data.floats(2, -0.3, -0.01), alphaBias: data.floats(2, -1, 1), epsilon: 1e-6 };
      const values = { input: 'input', alpha: 'alpha', beta: 'beta', output: 'y' };
      await rig.loadOps(SELECT_WIDTH, ...operands, {
        op: 'delta',
        ...values,
        keyHeads: 1,
        valueHeads: 2,
        headSize: 128,
        ...rule,
      });
      await rig.compare({
        spans: [
          [2, 0, 3],
          [0, 0, 2],
        ],
      });
      await rig.both((each) => each.copy(2, 1, 3));
      await rig.compare({
        spans: [
          [1, 3, 1],
          [0, 2, 1],
        ],
      });
      await rig.compareSaved(1, 4);
    },
  },
  {
    name: 'own: float rows that end within a cell',
    async check(rig, data) {
      await rig.loadOps(45, product(data, 'F16', RESIDUAL, 'y', 45, 70));
      for (const count of [1, 30]) await rig.compare({ spans: [[0, 0, count]], input: data.floats(45 * count, -1, 1) });
    },
  },
  {
    name: 'own: four products of one input, some with a bias',
    async check(rig, data) {
      const products = [5, 40, 19, 33].map((rows, index) => ({
        ...product(data, 'Q4_0', RESIDUAL, `y${index}`, 64, rows),
        bias: index % 2 ? data.floats(rows, -4, 4) : undefined,
      }));
      for (const { output } of products) {
        await rig.loadOps(64, ...products, { op: 'add', input: output, output: 'z', scale: 1 });
        await closeToReference(rig, 1e-4, [2, 30]);
      }
    },
  },
  {
    name: 'own: a value that changes between two products is rounded again',
    async check(rig, data) {
      const [first, second] = [0, 1].map(() => product(data, 'Q4_0', RESIDUAL, 'y', 64, 64));
      const doubled: Op = { op: 'add', input: RESIDUAL, output: RESIDUAL, scale: -2 };
      const between: Op = { op: 'add', input: 'y', output: 'y', scale: 0.5 };
      await rig.loadOps(64, first, doubled, between, { ...second, accumulate: true });
      await closeToReference(rig, 1e-4, [3]);
    },
  },
  {
    name: 'own: norms and ropes before attention in any order, with heads that end within a vector',
    async check(rig, data) {
      const headSize = 22;
      const norm = (value: string): Op => {
        const gain = data.floats(headSize, 0.5, 2);
        return { op: 'norm', kind: 'rms', size: headSize, input: value, output: value, gain, epsilon: 0.1 };
      };
      const rope = (value: string, magnitude: number): Op => {
        return { op: 'rope', value, headSize, pairs: 'halves', frequencies: data.floats(9, 0, 1), magnitude };
      };
      const ops = attentionOf('f16', {}, [4, 2, headSize])(data);
      await rig.loadOps(
        SELECT_WIDTH,
        ...ops.toSpliced(3, 0, rope('q', 1), norm('q'), norm('k'), norm('v'), rope('k', 0.8), rope('q', 1.25)),
      );
      await closeToReference(rig, 2e-3, [20, 1]);
      await rig.both((each) => each.copy(0, 1, 21));
      await rig.compare({ spans: [[1, 21, 2]] });
    },
  },
];

/** Runs the shared and own cases whose names match, on one back end. */
export async function checkCases(backend: Backend, only: RegExp, options: SuiteOptions = {}): Promise<void> {
  const runner = new CaseRunner(() => backend, { ...options, skips: WEBGPU_SKIPS });
  const chosen = [...opCases(), ...OWN_CASES].filter(({ name }) => only.test(name));
  ok(chosen.length > 0, `no case matches ${only}`);
  try {
    for (const each of chosen) {
      await runner.run(each).catch((error: Error) => Promise.reject(new Error(`${each.name}: ${error.message}`)));
    }
  } finally {
    await runner.close();
  }
}
