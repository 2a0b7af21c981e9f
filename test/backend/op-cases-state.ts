// Cases for the ops that remember earlier rows, and for the calls that move what they remember.
import { deepStrictEqual, rejects } from 'node:assert';
import type { Op } from '../../agent/model/ops.js';
import { encodeFloats } from '../support/random-weights.js';
import { type CaseData, SELECT_WIDTH } from './op-data.js';
import { type OpCase, type Rig, SESSION } from './op-rig.js';

type MakeOps = (data: CaseData) => Op[];

const attention =
  (heads: number, kvHeads: number, headSize: number): MakeOps =>
  (data) => [
    data.select('q', heads * headSize),
    data.select('k', kvHeads * headSize),
    data.select('v', kvHeads * headSize),
    {
      op: 'attention',
      cache: 'own',
      kvType: 'f16',
      query: 'q',
      key: 'k',
      value: 'v',
      output: 'y',
      heads,
      kvHeads,
      headSize,
      scale: 1.25 / Math.sqrt(headSize),
    },
  ];

const conv =
  (channels: number, taps: number, activation: 'none' | 'silu' = 'silu'): MakeOps =>
  (data) => [
    data.select('p', channels),
    { op: 'conv', activation, input: 'p', output: 'y', kernel: data.floats(channels * taps, -1, 1), taps },
  ];

const delta =
  (keyHeads: number, valueHeads: number, headSize: number): MakeOps =>
  (data) => {
    // The first head's bias is past the point where exp overflows, which softplus has to survive.
    const rule = {
      decay: data.floats(valueHeads, -0.3, -0.01).with(0, -0.002),
      alphaBias: data.floats(valueHeads, -1, 1).with(0, 100),
    };
    const shape = { keyHeads, valueHeads, headSize, epsilon: 1e-6 };
    return [
      data.select('qkv', (2 * keyHeads + valueHeads) * headSize),
      data.select('alpha', valueHeads),
      data.select('beta', valueHeads),
      { op: 'delta', input: 'qkv', alpha: 'alpha', beta: 'beta', output: 'y', ...shape, ...rule },
    ];
  };

export function stateCase(name: string, ops: MakeOps, check: OpCase['check']): OpCase {
  return {
    name,
    async check(rig, data) {
      await rig.loadOps(SELECT_WIDTH, ...ops(data));
      await check(rig, data);
    },
  };
}

export async function prefillAndDecode(rig: Rig): Promise<void> {
  await rig.compare({ spans: [[0, 0, 13]] });
  await rig.compare({ spans: [[0, 13, 1]] });
  await rig.compare({ spans: [[0, 14, 3]] });
}

/** What every stateful op must do. */
export const BEHAVIOURS: Record<string, OpCase['check']> = {
  async 'chunks of any size'(rig) {
    let position = 0;
    for (const count of [1, 2, 33, 1, 70, 5, 23]) {
      await rig.compare({ spans: [[1, position, count]] });
      position += count;
    }
  },

  async 'several slots in one run'(rig) {
    await rig.compare({
      spans: [
        [2, 0, 5],
        [0, 0, 1],
        [1, 0, 9],
      ],
    });
    await rig.compare({
      spans: [
        [0, 1, 1],
        [1, 9, 1],
        [2, 5, 1],
      ],
    });
    await rig.compare({
      spans: [
        [1, 10, 2],
        [0, 2, 6],
      ],
      outputs: [1, 7],
    });
  },

  async 'position 0 starts a slot afresh'(rig) {
    await rig.compare({
      spans: [
        [0, 0, 6],
        [1, 0, 6],
      ],
    });
    await rig.compare({
      spans: [
        [1, 6, 2],
        [0, 0, 2],
      ],
    });
    await rig.compare({
      spans: [
        [0, 2, 1],
        [1, 0, 1],
      ],
    });
  },

  async 'rows that are not returned still count'(rig) {
    await rig.compare({ spans: [[0, 0, 5]], outputs: [] });
    await rig.compare({ spans: [[0, 5, 4]], outputs: [0] });
    await rig.compare({ spans: [[0, 9, 1]] });
  },

  async 'a copy replaces its target and then goes its own way'(rig) {
    await rig.compare({
      spans: [
        [0, 0, 9],
        [2, 0, 12],
      ],
    });
    await rig.both((each) => each.copy(0, 2, 9));
    await rig.compare({ spans: [[0, 9, 3]] });
    await rig.compare({ spans: [[2, 9, 2]] });
    await rig.compare({
      spans: [
        [0, 12, 1],
        [2, 11, 1],
      ],
    });
  },

  async 'saves in the common format'(rig) {
    await rig.compare({
      spans: [
        [0, 0, 2],
        [1, 0, 11],
      ],
    });
    await rig.compareSaved(0, 2);
    await rig.compareSaved(1, 11);
    await rig.compare({ spans: [[1, 11, 1]] });
  },

  async "goes on from the reference's state after a drop and a reload"(rig) {
    const [layer] = rig.layers;
    await rig.compare({ spans: [[0, 0, 11]] });
    const state = await rig.reference.save(layer.id, 0, 11);
    await rig.load(layer);
    await rig.both((each) => each.restore(layer.id, 2, state));
    await rig.compare({ spans: [[2, 11, 3]] });
  },

  async 'restores what it saved, bit for bit'(rig) {
    const [{ id }] = rig.layers;
    await rig.compare({ spans: [[0, 0, 7]] });
    const state = await rig.backend.save(id, 0, 7);
    await rig.backend.restore(id, 1, state);
    const bytesOf = ({ ops }: typeof state) => ops.map(({ bytes }) => Buffer.from(bytes));
    deepStrictEqual(bytesOf(await rig.backend.save(id, 1, 7)), bytesOf(state));
  },
};

type Draft = { slot: number; position: number; sure: number; speculative: number; kept: number };

/** One run in which each slot has speculative rows. The reference then starts over, with only those that are to be kept. */
async function runSpeculatively(rig: Rig, data: CaseData, ...drafts: Draft[]): Promise<void> {
  rig.require('takesSpeculative');
  const [{ id }] = rig.layers;
  const isSpeculative = drafts.flatMap(({ sure, speculative }) => [
    ...Array(sure).fill(false),
    ...Array(speculative).fill(true),
  ]);
  const input = data.grid(isSpeculative.length, SELECT_WIDTH);
  const before = [];
  for (const { slot, position } of drafts) before.push(position > 0 && (await rig.reference.save(id, slot, position)));
  await rig.compare({
    spans: drafts.map(({ slot, position, sure, speculative }) => [slot, position, sure + speculative]),
    input,
    speculative: isSpeculative.flatMap((is, row) => (is ? row : [])),
  });
  let row = 0;
  for (const [index, { slot, position, sure, speculative, kept }] of drafts.entries()) {
    if (before[index]) await rig.reference.restore(id, slot, before[index]);
    const tokens = new Int32Array(sure + kept);
    await rig.reference.run({
      ...{ first: id, last: id, tokens, outputs: new Int32Array(0) },
      ...{ slots: tokens.map(() => slot), positions: tokens.map((_, at) => position + at) },
      input: input.slice(row * SELECT_WIDTH, (row + tokens.length) * SELECT_WIDTH),
    });
    row += sure + speculative;
  }
}

/** What a recurrent op must do on a back end that keeps speculative rows. */
const SPECULATIVE_BEHAVIOURS: Record<string, OpCase['check']> = {
  async 'all, some or none are kept, in several slots'(rig, data) {
    let [one, other] = [0, 0];
    for (const [sure, speculative, kept] of [
      [9, 7, 7],
      [1, 7, 3],
      [1, 2, 0],
      [2, 0, 0],
      [1, 1, 1],
    ]) {
      const second = {
        slot: 0,
        position: other,
        sure: 1,
        speculative: 7 - speculative,
        kept: Math.min(2, 7 - speculative),
      };
      await runSpeculatively(rig, data, { slot: 2, position: one, sure, speculative, kept }, second);
      [one, other] = [one + sure + kept, other + 1 + second.kept];
    }
    await rig.compare({ spans: [[0, other, 1]] });
    await rig.compare({ spans: [[2, one, 1]] });
  },

  async 'a copy passes them on, and a save keeps those within its length'(rig, data) {
    await runSpeculatively(rig, data, { slot: 0, position: 0, sure: 2, speculative: 5, kept: 2 });
    await rig.both((each) => each.copy(0, 1, 4));
    await rig.compare({ spans: [[1, 4, 2]] });
    await rig.compareSaved(0, 4);
    await rig.compare({ spans: [[0, 4, 1]] });
  },

  async 'only the last of a slot are taken, never all of them, and at most 7'(rig, data) {
    rig.require('takesSpeculative');
    const [{ id }] = rig.layers;
    const positions = Int32Array.from({ length: 9 }, (_, row) => row);
    const rows = { first: id, last: id, slots: new Int32Array(9), positions, tokens: positions, outputs: positions };
    for (const speculative of [positions.slice(3, 5), positions.slice(1), positions, Int32Array.of(9)]) {
      await rejects(rig.backend.run({ ...rows, input: data.grid(9, SELECT_WIDTH), speculative }), /speculative row/);
    }
  },

  async 'a restore or position 0 forgets them'(rig, data) {
    const [{ id }] = rig.layers;
    const draft = { position: 0, sure: 2, speculative: 5, kept: 0 };
    await runSpeculatively(rig, data, { ...draft, slot: 0 }, { ...draft, slot: 1 });
    await rig.compare({ spans: [[0, 0, 4]] });
    const state = await rig.reference.save(id, 0, 4);
    await rig.both((each) => each.restore(id, 1, state));
    await rig.compare({ spans: [[0, 4, 1]] });
    await rig.compare({ spans: [[1, 4, 1]] });
  },
};

/** The channels fill more than one task of the CPU, and a head several work-groups of a GPU. */
const RECURRENT = { conv: conv(1056, 4), delta: delta(1, 2, 32) };

const SMALL = { attention: attention(4, 2, 32), conv: conv(96, 4), delta: delta(2, 4, 32) };

/** Heads, KV heads and head size: groups of 1 to 7. */
export const ATTENTION_SHAPES = [
  [3, 3, 96],
  [4, 2, 128],
  [9, 3, 64],
  [4, 1, 256],
  [5, 1, 32],
  [6, 1, 64],
  [14, 2, 32],
];

const ATTENTION_CASES = [
  ...ATTENTION_SHAPES.map(([heads, kvHeads, size]) =>
    stateCase(`attention: ${heads} heads of ${size} on ${kvHeads}`, attention(heads, kvHeads, size), prefillAndDecode),
  ),

  stateCase('attention: a copy or an earlier position truncates', SMALL.attention, async (rig) => {
    await rig.compare({ spans: [[0, 0, 37]] });
    await rig.both((each) => each.copy(0, 1, 19));
    await rig.both((each) => each.copy(0, 0, 6));
    await rig.compare({
      spans: [
        [1, 19, 2],
        [0, 6, 3],
      ],
    });
    await rig.compare({ spans: [[1, 17, 1]] });
    await rig.compareSaved(1, 5);
  }),

  stateCase('attention: scores whose exp overflows', SMALL.attention, (rig, data) =>
    rig.compare({ spans: [[0, 0, 9]], input: data.grid(9, SELECT_WIDTH, 2 ** -3) }),
  ),

  stateCase("attention: up to the context's last position", attention(2, 1, 32), async (rig, data) => {
    const length = SESSION.context - 6;
    const bytes = encodeFloats('F16', data.grid(2 * length, 32));
    await rig.both((each) => each.restore(rig.layers[0].id, 2, { length, ops: [{ elementType: 'f16', bytes }] }));
    await rig.compare({ spans: [[2, length, 5]] });
    await rig.compare({ spans: [[2, length + 5, 1]] });
  }),
];

export const STATE_CASES: OpCase[] = [
  ...ATTENTION_CASES,
  stateCase('conv: 4 taps, 416 channels', conv(416, 4), prefillAndDecode),
  stateCase('conv: 2 taps, 32 channels', conv(32, 2), prefillAndDecode),
  stateCase('conv: 3 taps, no activation', conv(96, 3, 'none'), prefillAndDecode),
  stateCase('delta: 1 and 2 heads of 128', delta(1, 2, 128), prefillAndDecode),
  stateCase('delta: 2 and 6 heads of 64', delta(2, 6, 64), prefillAndDecode),
  stateCase('delta: 3 and 3 heads of 32', delta(3, 3, 32), prefillAndDecode),
  stateCase('delta: a row of zeros', SMALL.delta, (rig, data) =>
    rig.compare({ spans: [[0, 0, 3]], input: data.grid(3, SELECT_WIDTH).fill(0, 0, SELECT_WIDTH) }),
  ),
  ...Object.entries(SMALL).flatMap(([op, ops]) =>
    Object.entries(BEHAVIOURS).map(([name, check]) => stateCase(`${op}: ${name}`, ops, check)),
  ),
  ...Object.entries(RECURRENT).flatMap(([op, ops]) =>
    Object.entries(SPECULATIVE_BEHAVIOURS).map(([name, check]) =>
      stateCase(`speculative rows of ${op}: ${name}`, ops, check),
    ),
  ),
];
