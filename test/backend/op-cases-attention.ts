// Cases for the forms of attention beyond the plainest: int8, a window, and shared, cross or no caches.
import { deepStrictEqual, ok } from 'node:assert';
import { defineLayer } from '../../agent/model/layer.js';
import { KV_TYPES, type KvType, type Op } from '../../agent/model/ops.js';
import { encodeFloats } from '../support/random-weights.js';
import { ATTENTION_SHAPES, BEHAVIOURS, prefillAndDecode, stateCase } from './op-cases-state.js';
import { type CaseData, SELECT_WIDTH } from './op-data.js';
import { type OpCase, type Rig, type RowSpan, SESSION } from './op-rig.js';

const SMALL = [4, 2, 32];

/** `form` holds what differs from causal attention over a cache of its own. */
export const attentionOf =
  (kvType: KvType, form: object = {}, [heads, kvHeads, headSize] = SMALL) =>
  (data: CaseData): Op[] => {
    const shape = { heads, kvHeads, headSize, scale: 1.25 / Math.sqrt(headSize), kvType };
    const op = { op: 'attention', cache: 'own', query: 'q', output: 'y', ...shape, ...form };
    const query = data.select('q', heads * headSize);
    if (op.cache === 'shared' || op.cache === 'cross') return [query, op as Op];
    const [key, value] = ['k', 'v'].map((name) => data.select(name, kvHeads * headSize));
    return [query, key, value, { ...op, key: 'k', value: 'v' } as Op];
  };

/** Gives a slot of the first layer these keys and then as many values, as the state after `length` positions. */
function restore(rig: Rig, slot: number, length: number, heads: Float32Array): Promise<void> {
  const state = { length, ops: [{ elementType: 'f16' as const, bytes: encodeFloats('F16', heads) }] };
  return rig.both((each) => each.restore(rig.layers[0].id, slot, state));
}

async function inChunks(rig: Rig, slot: number, from: number, counts: number[]): Promise<void> {
  let position = from;
  for (const count of counts) {
    await rig.compare({ spans: [[slot, position, count]] });
    position += count;
  }
}

const INT8_CASES: OpCase[] = [
  ...[...ATTENTION_SHAPES, [2, 1, 80], [4, 2, 20]].map((shape) =>
    stateCase(
      `int8 attention: ${shape[0]} heads of ${shape[2]} on ${shape[1]}`,
      attentionOf('int8', {}, shape),
      prefillAndDecode,
    ),
  ),
  ...Object.entries(BEHAVIOURS).map(([name, check]) =>
    stateCase(`int8 attention: ${name}`, attentionOf('int8'), check),
  ),

  stateCase("int8 attention: up to the context's last position", attentionOf('int8'), async (rig, data) => {
    const length = SESSION.context - 6;
    await restore(rig, 2, length, data.grid(2 * length, 64));
    await rig.both((each) => each.copy(2, 1, length));
    await inChunks(rig, 1, length, [5, 1]);
  }),

  // With one step for the unrotated head, or for each 32 channels, the rest would be several times noisier than allowed.
  stateCase('int8 attention: keys with an outlier channel', attentionOf('int8', {}, [2, 1, 128]), async (rig, data) => {
    const heads = data.grid(2 * 40, 128);
    for (let position = 0; position < 40; position++) heads[position * 128 + 61] = 200;
    await restore(rig, 0, 40, heads);
    await rig.compareSaved(0, 40);
  }),

  stateCase('int8 attention: a row of zeros', attentionOf('int8'), (rig, data) => {
    const input = data
      .grid(4, SELECT_WIDTH)
      .fill(0, 0, SELECT_WIDTH)
      .fill(0, 2 * SELECT_WIDTH, 3 * SELECT_WIDTH);
    return rig.compare({ spans: [[0, 0, 4]], input });
  }),

  stateCase(
    'int8 attention: NaN shows in the result, and a new sequence is rid of it',
    attentionOf('int8'),
    async (rig, data) => {
      const { actual } = await rig.run({
        spans: [[0, 0, 9]],
        input: data.grid(9, SELECT_WIDTH).fill(Number.NaN, 3 * SELECT_WIDTH, 4 * SELECT_WIDTH),
      });
      ok(actual.subarray(3 * 128).every(Number.isNaN), 'rounding hid a NaN');
      await inChunks(rig, 0, 0, [1, 2]);
    },
  ),
];

function windowCases(kvType: KvType): OpCase[] {
  const name = `${kvType} window attention`;
  return [
    ...[1, 21, 150].map((window) =>
      stateCase(`${name}: ${window} positions, round the ring`, attentionOf(kvType, { window }), (rig) =>
        inChunks(rig, 1, 0, [3, 70, 1, 70, 70, 33, 1, 70, 69, 2, 70]),
      ),
    ),

    stateCase(
      `${name}: goes back into its latest run, in a copy too`,
      attentionOf(kvType, { window: 26 }),
      async (rig) => {
        await inChunks(rig, 0, 0, [70, 70, 70, 70]);
        await rig.both((each) => each.copy(0, 2, 210));
        await rig.compareSaved(0, 211);
        await rig.compare({
          spans: [
            [2, 210, 3],
            [0, 212, 1],
          ],
        });
      },
    ),

    stateCase(`${name}: saves and restores only the window`, attentionOf(kvType, { window: 21 }), async (rig, data) => {
      await inChunks(rig, 0, 0, [9]);
      await rig.compareSaved(0, 9);
      const length = SESSION.context - 71;
      await restore(rig, 1, length, data.grid(2 * 21, 64));
      await rig.compareSaved(1, length);
      await inChunks(rig, 1, length, [70, 1]);
    }),
  ];
}

function unmaskedCases(kvType: KvType): OpCase[] {
  const runs: RowSpan[][] = [
    [[0, 0, 70]],
    [
      [2, 0, 17],
      [0, 0, 1],
      [1, 0, 49],
    ],
    [[1, 0, 2]],
  ];
  return [
    stateCase(
      `${kvType} unmasked attention: each sequence sees all its rows`,
      attentionOf(kvType, { cache: 'none' }),
      async (rig) => {
        for (const spans of runs) await rig.compare({ spans });
        await rig.compare({ spans: [[0, 0, 9]], outputs: [0] });
        deepStrictEqual((await rig.backend.save(rig.layers[0].id, 0, 9)).ops, []);
      },
    ),
  ];
}

function crossCases(kvType: KvType): OpCase[] {
  return [37, SESSION.context + 50].map((length) =>
    stateCase(
      `${kvType} cross attention: over ${length} keys`,
      attentionOf(kvType, { cache: 'cross', length }),
      async (rig, data) => {
        for (const slot of [0, 1]) await restore(rig, slot, 0, data.grid(2 * length, 64));
        await rig.compare({
          spans: [
            [0, 0, 5],
            [1, 0, 1],
          ],
        });
        await rig.both((each) => each.copy(1, 2, 1));
        await rig.compare({
          spans: [
            [2, 1, 2],
            [0, 0, 1],
          ],
        });
        await rig.compareSaved(2, 3);
      },
    ),
  );
}

function sharedCases(kvType: KvType): OpCase[] {
  return [undefined, 21].map((window) => ({
    name: `${kvType} shared attention: ${window ? 'with' : 'without'} a window, in its owner's run or after it`,
    async check(rig, data) {
      // The owner passes its input on as it is, so that the bounds of the last op are all that counts.
      const passOn = data.passOn('passed');
      const owner = defineLayer(1, '0', SELECT_WIDTH, [...attentionOf(kvType, { window })(data), passOn]);
      const sharing = attentionOf(kvType, { cache: 'shared', layer: 1, window }, [6, 2, 32])(data);
      const sharer = defineLayer(2, '1', SELECT_WIDTH, sharing);
      await rig.load(owner, sharer);
      await rig.compare({
        spans: [
          [0, 0, 40],
          [2, 0, 3],
        ],
      });
      await inChunks(rig, 0, 40, [70, 70, 1]);
      await rig.run({ spans: [[0, 181, 30]], layers: [owner], outputs: [] });
      await rig.compare({ spans: [[0, 209, 2]], layers: [sharer] });
    },
  }));
}

export const ATTENTION_FORM_CASES: OpCase[] = [
  ...INT8_CASES,
  ...KV_TYPES.flatMap((type) => [windowCases, unmaskedCases, crossCases, sharedCases].flatMap((cases) => cases(type))),
];
