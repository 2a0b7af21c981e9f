// Cases beyond the shared op suite, for shapes and op orders that matter to this plugin alone.
import { ok } from 'node:assert';
import type { Backend } from '../../../agent/backend/backend.js';
import { type MatmulOp, type Op, RESIDUAL } from '../../../agent/model/ops.js';
import { CaseRunner, opCases, type SuiteOptions } from '../../backend/op-cases.js';
import { type CaseData, SELECT_WIDTH } from '../../backend/op-data.js';
import { type OpCase, type Rig, SESSION } from '../../backend/op-rig.js';
import { assertLayerAgrees } from '../../support/agreement.js';
import { encodeFloats } from '../../support/random-weights.js';

/** Far tighter than the one-layer rule: these layers round activations exactly as the reference sees them. */
async function closeToReference(rig: Rig, position: number, rows: number): Promise<void> {
  const { actual, expected } = await rig.run({ spans: [[0, position, rows]] });
  const size = expected.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  ok(size > 0 && actual.every((value, i) => Math.abs(value - expected[i]) <= 2e-3 * size), 'the layer differs');
}

function attentionOps(data: CaseData, headSize: number, keyMagnitude: number, form: object = {}): Op[] {
  const frequencies = data.floats(headSize / 2 - 1, 0, 1);
  const norm = (value: string): Op => ({
    op: 'norm',
    kind: 'rms',
    size: headSize,
    input: value,
    output: value,
    gain: data.floats(headSize, 0.5, 2),
    epsilon: 0.1,
  });
  const rope = (value: string, magnitude: number): Op => ({
    op: 'rope',
    value,
    headSize,
    pairs: 'halves',
    frequencies,
    magnitude,
  });
  return [
    ...[data.select('q', 4 * headSize), data.select('k', 2 * headSize), data.select('v', 2 * headSize)],
    ...[norm('q'), norm('k'), rope('q', 1.25), rope('k', keyMagnitude)],
    {
      op: 'attention',
      cache: 'own',
      kvType: 'f16',
      query: 'q',
      key: 'k',
      value: 'v',
      output: 'y',
      heads: 4,
      kvHeads: 2,
      headSize,
      scale: 0.1,
      ...form,
    },
  ];
}

const OWN_CASES: OpCase[] = [
  {
    name: 'own: float rows that end inside a unit',
    async check(rig, data) {
      for (const type of ['F32', 'F16'] as const) {
        const weight = data.randomWeight(type, 45, 19);
        await rig.loadOps(45, { op: 'matmul', input: RESIDUAL, output: 'y', weight });
        for (const rows of [1, 33]) await rig.compare({ spans: [[0, 0, rows]], input: data.floats(45 * rows, -1, 1) });
        await rig.loadOps(0, { op: 'embed', output: RESIDUAL, weight });
        await rig.compare({ spans: [[0, 0, 2]], tokens: [18, 3] });
      }
    },
  },
  {
    name: 'own: joined products keep their outputs and biases apart',
    async check(rig, data) {
      const product = (output: string, rows: number, biased = false): MatmulOp => ({
        ...{ op: 'matmul', input: RESIDUAL, output, weight: data.randomWeight('Q4_0', 64, rows) },
        ...(biased && { bias: data.floats(rows, -4, 4) }),
      });
      const products = [
        product('a', 21),
        product('b', 5, true),
        product('c', 40),
        product('d', 3, true),
        product('e', 7),
      ];
      for (const { output, weight } of products) {
        const gain = data.floats(weight.rows, 1, 2);
        await rig.loadOps(64, ...products, {
          op: 'norm',
          kind: 'rms',
          size: gain.length,
          input: output,
          output: 'y',
          gain,
          epsilon: 1,
        });
        for (const rows of [1, 33]) await closeToReference(rig, 0, rows);
      }
    },
  },
  {
    name: 'own: a product sees its input as the op before left it',
    async check(rig, data) {
      const product = (output: string): Op => ({
        op: 'matmul',
        input: RESIDUAL,
        output,
        weight: data.randomWeight('Q4_0', 64, 64),
      });
      const frequencies = data.floats(16, 1, 2);
      await rig.loadOps(
        64,
        product('a'),
        { op: 'rope', value: RESIDUAL, headSize: 32, pairs: 'halves', frequencies, magnitude: 3 },
        product('y'),
      );
      const { actual, expected, width } = await rig.run({ spans: [[0, 0, 3]] });
      assertLayerAgrees(actual, expected, width);
    },
  },
  {
    name: 'own: norms and ropes before attention, alike and unlike, on heads of 20',
    async check(rig, data) {
      for (const keyMagnitude of [1.25, 0.5]) {
        await rig.loadOps(SELECT_WIDTH, ...attentionOps(data, 20, keyMagnitude));
        await closeToReference(rig, 0, 7);
        await closeToReference(rig, 7, 5);
      }
    },
  },
  {
    name: 'own: norms and ropes before attention that keeps a ring, or nothing',
    async check(rig, data) {
      await rig.loadOps(SELECT_WIDTH, ...attentionOps(data, 20, 1.25, { window: 5 }));
      const state = { elementType: 'f16', bytes: encodeFloats('F16', data.floats(2 * 5 * 40, -1, 1)) } as const;
      // The ring has the window, a run and a chain: 138 places. These rows lie on both sides of its second turn.
      await rig.both((each) => each.restore(1, 0, { length: 274, ops: [state] }));
      await closeToReference(rig, 274, 4);
      await rig.compareSaved(0, 274);
      await rig.loadOps(SELECT_WIDTH, ...attentionOps(data, 20, 1.25, { cache: 'none' }));
      await closeToReference(rig, 0, 7);
    },
  },
  {
    name: 'own: norms and ropes before int8 attention',
    async check(rig, data) {
      await rig.loadOps(SELECT_WIDTH, ...attentionOps(data, 20, 1.25, { kvType: 'int8' }));
      await rig.compare({ spans: [[0, 0, 7]] });
      await rig.compare({ spans: [[0, 7, 1]] });
      await rig.compareSaved(0, 8);
    },
  },
];

/** Every kernel past the edge of its work-groups, in as little work as a simulator can bear. */
const EDGE_CASES: OpCase[] = [
  ...(['Q4_1', 'Q8_0', 'Q5_K', 'Q6_K'] as const).map((type) => ({
    name: `edge: ${type} products`,
    async check(rig: Rig, data: CaseData) {
      const columns = type.endsWith('_K') ? 256 : 96;
      await rig.loadOps(columns, {
        op: 'matmul',
        input: RESIDUAL,
        output: 'y',
        weight: data.randomWeight(type, columns, 19),
      });
      for (const rows of [1, 3, 9, 25]) await rig.compare({ spans: [[0, 0, rows]] });
    },
  })),
  {
    name: 'edge: vector ops, alone and quantizing',
    async check(rig, data) {
      const norm = (size: number): Op => ({
        op: 'norm',
        kind: 'rms',
        size: size,
        input: RESIDUAL,
        output: RESIDUAL,
        gain: data.floats(size, 1, 2),
        epsilon: 1,
      });
      const gate: Op = { op: 'glu', gate: RESIDUAL, input: RESIDUAL, output: RESIDUAL, activation: 'silu' };
      const product: Op = { op: 'matmul', input: RESIDUAL, output: 'y', weight: data.randomWeight('Q8_0', 1056, 16) };
      for (const ops of [
        [norm(33), gate],
        [norm(1056), product],
        [gate, product],
      ]) {
        await rig.loadOps(1056, ...ops);
        const { actual, expected, width } = await rig.run({ spans: [[0, 0, 3]], outputs: [0, 2] });
        assertLayerAgrees(actual, expected, width);
      }
    },
  },
  {
    name: 'edge: stateful ops in the last slot, up to the last position',
    async check(rig, data) {
      const spans = [
        [0, 0, 1],
        [2, 0, 3],
      ] as const;
      const [decay, alphaBias] = [data.floats(2, -1, 0), data.floats(2, -1, 1)];
      const delta = { input: 'c', alpha: 'a', beta: 'a', output: 'y', keyHeads: 1, valueHeads: 2, headSize: 20 };
      const conv: Op = {
        op: 'conv',
        activation: 'silu',
        input: 'p',
        output: 'c',
        kernel: data.floats(80 * 4, -1, 1),
        taps: 4,
      };
      await rig.loadOps(SELECT_WIDTH, data.select('p', 80), data.select('a', 2), conv, {
        op: 'delta',
        ...delta,
        decay,
        alphaBias,
        epsilon: 1e-6,
      });
      for (const step of [spans, [[2, 3, 2]] as const]) await rig.compare({ spans: step });

      const heads = { heads: 1, kvHeads: 1, headSize: 32, scale: 0.1 };
      await rig.loadOps(32, {
        op: 'attention',
        cache: 'own',
        kvType: 'f16',
        query: RESIDUAL,
        key: RESIDUAL,
        value: RESIDUAL,
        output: 'y',
        ...heads,
      });
      const length = SESSION.context - 3;
      const bytes = encodeFloats('F16', data.floats(2 * 32 * length, -1, 1));
      await rig.both((each) => each.restore(1, 2, { length, ops: [{ elementType: 'f16', bytes }] }));
      await rig.compare({
        spans: [
          [0, 0, 1],
          [2, length, 2],
        ],
      });
      await rig.compare({ spans: [[2, length + 2, 1]] });
    },
  },
];

/** Runs the shared and own cases whose names match, on one back end, and gives its last counters. */
export async function checkCases(backend: Backend, only: RegExp, options: SuiteOptions = {}) {
  const runner = new CaseRunner(() => backend, options);
  const chosen = [...opCases(), ...OWN_CASES, ...EDGE_CASES].filter(({ name }) => only.test(name));
  let counters: Readonly<Record<string, number>> = {};
  ok(chosen.length > 0, `no case matches ${only}`);
  try {
    for (const { name, check } of chosen) {
      const counted: OpCase['check'] = async (rig, data) => {
        await check(rig, data).catch((error: Error) => Promise.reject(new Error(`${name}: ${error.message}`)));
        counters = rig.counters;
      };
      await runner.run({ name, check: counted });
    }
  } finally {
    await runner.close();
  }
  return counters;
}
