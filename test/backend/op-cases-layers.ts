// Cases for whole layers of each family, and for the calls that belong to no op.
import { ok, rejects } from 'node:assert';
import { POWER_MODES } from '../../agent/backend/backend.js';
import { HexlingError } from '../../agent/errors.js';
import { FAMILY_NAMES, type FamilyName } from '../../agent/model/families/index.js';
import { defineLayer, sideWidthOf } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { type Layer, type Op, RESIDUAL } from '../../agent/model/ops.js';
import { assertLayerAgrees } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import type { CaseData } from './op-data.js';
import type { OpCase, Rig, RowSpan } from './op-rig.js';

/** In qwen35, block 0 is a delta net and block 1 has attention. Block 1 has a window in gemma3, and a convolution in lfm2. */
async function twoBlocks(family: FamilyName) {
  const hybrid = family === 'qwen35' && { delta: { keyHeads: 2, valueHeads: 4, headSize: 32, interval: 2 }, mtp: true };
  const own = { gemma3: { window: { size: 5, interval: 3 } }, gemma4: { sharing: 0 } }[family as string];
  const spec = { family, blocks: 2, type: 'Q8_0', types: { ffn_: 'Q4_0' }, ...hybrid, ...own } as const;
  return openModel(await generateModel(spec));
}

/** The one-layer rule, over a prefill and then a step that continues it. */
async function checkLayers(rig: Rig, data: CaseData, layers: readonly Layer[]): Promise<void> {
  const { inputWidth } = layers[0];
  const addsToInput = inputWidth > 0 && layers[layers.length - 1].output === RESIDUAL;
  for (const span of [
    [0, 0, 9],
    [0, 9, 3],
  ] satisfies RowSpan[]) {
    const input = data.floats(span[2] * inputWidth, -2, 2);
    const tokens = Array.from({ length: span[2] }, () => data.index(256));
    const side = data.floats(span[2] * sideWidthOf(layers), -2, 2);
    const { actual, expected, width } = await rig.run({ spans: [span], input, tokens, side, layers });
    assertLayerAgrees(actual, expected, width, addsToInput ? input : undefined);
  }
}

function layersCase(
  name: string,
  family: FamilyName,
  pick: (model: Awaited<ReturnType<typeof twoBlocks>>) => readonly Layer[],
): OpCase {
  return {
    name,
    async check(rig, data) {
      await rig.load(...pick(await twoBlocks(family)));
      await checkLayers(rig, data, rig.layers);
    },
  };
}

function opsCase(
  name: string,
  opsOf: (data: CaseData, product: (input: string, output: string) => Op) => Op[],
): OpCase {
  return {
    name: `layer: ${name}`,
    async check(rig, data) {
      const weight = () => data.randomWeight('Q8_0', 128, 128);
      await rig.loadOps(128, ...opsOf(data, (input, output) => ({ op: 'matmul', input, output, weight: weight() })));
      await checkLayers(rig, data, rig.layers);
    },
  };
}

/** Each puts an op where a back end may join its plainest form to a neighbour. */
const NEIGHBOUR_CASES: OpCase[] = [
  opsCase('a layer norm and GELU before products', (data, product) => {
    const vectors = { gain: data.floats(128, 0.5, 2), bias: data.floats(128, -1, 1) };
    return [
      { op: 'add', input: RESIDUAL, output: 'shifted', scale: 1, bias: new Float32Array(128).fill(3) },
      { op: 'norm', kind: 'layer', input: 'shifted', output: 'normed', size: 128, ...vectors, epsilon: 1e-12 },
      product('normed', 'up'),
      { op: 'activation', input: 'up', output: 'up', activation: 'gelu' },
      product('up', 'down'),
      { op: 'add', input: 'down', addend: RESIDUAL, output: RESIDUAL, scale: 0.22 },
    ];
  }),
  opsCase('gainless norms and a rope with a temperature before attention', (_, product) => {
    const frequencies = Float32Array.from({ length: 16 }, (_, pair) => 0.6 ** pair);
    const turn = { headSize: 32, frequencies, magnitude: 1 };
    const heads = { heads: 4, kvHeads: 4, headSize: 32, scale: 0.1, kvType: 'f16' } as const;
    return [
      ...['q', 'k', 'v'].map((value) => product(RESIDUAL, value)),
      ...['q', 'k'].map((v): Op => ({ op: 'norm', kind: 'rms', input: v, output: v, size: 32, epsilon: 1e-6 })),
      { op: 'rope', value: 'q', pairs: 'halves', ...turn, temperature: { scale: 1, period: 2 } },
      { op: 'rope', value: 'k', pairs: 'halves', ...turn },
      { op: 'attention', cache: 'own', query: 'q', key: 'k', value: 'v', output: 'y', ...heads },
    ];
  }),
];

const CALL_CASES: OpCase[] = [
  {
    name: 'calls: layers with equal sizes and other lifetimes do not share a scratch plan',
    async check(rig, data) {
      const product = (input: string, output: string): Op => {
        return { op: 'matmul', input, output, weight: data.randomWeight('Q8_0', 64, 64) };
      };
      // Where `b` is the gate, `a` is dead in time for `c` to take its place.
      const program = (gate: 'a' | 'b', id: number) =>
        defineLayer(id, String(id), 64, [
          ...[product(RESIDUAL, 'a'), product('a', 'b'), product('b', 'c')],
          { op: 'glu', gate, input: 'c', output: 'd', activation: 'sigmoid' },
          {
            op: 'norm',
            kind: 'rms',
            size: 64,
            input: 'd',
            output: RESIDUAL,
            gain: data.floats(64, 1, 2),
            epsilon: 1e-5,
          },
        ]);
      await rig.load(program('b', 0), program('a', 1));
      for (const layer of [...rig.layers, rig.layers[0]]) await checkLayers(rig, data, [layer]);
    },
  },
  {
    name: 'calls: a split is any run of the loaded layers, which come and go one by one',
    async check(rig, data) {
      const [, first, second, head] = (await twoBlocks('llama')).layers;
      await rig.load(first, second, head);
      await checkLayers(rig, data, [second]);
      await rig.both((each) => each.drop(first.id));
      await checkLayers(rig, data, [second, head]);
      await rig.both((each) => each.load(first));
      await checkLayers(rig, data, [first, second]);
    },
  },
  {
    name: 'calls: the head returns the rows asked for, or none',
    async check(rig) {
      await rig.load(...(await twoBlocks('llama')).layers.slice(2));
      await rig.compare({ spans: [[0, 0, 4]], outputs: [] });
      const { actual, expected, width } = await rig.run({
        spans: [
          [0, 4, 6],
          [1, 0, 2],
        ],
        outputs: [2, 7],
      });
      for (const start of [0, width]) {
        assertLayerAgrees(actual.subarray(start, start + width), expected.subarray(start, start + width), width);
      }
      ok(actual.length === 2 * width, `got ${actual.length} values for two rows of ${width}`);
    },
  },
  {
    name: 'calls: power modes and a byte rate change no result, and the counters grow',
    async check(rig, data) {
      await rig.loadOps(64, { op: 'matmul', input: RESIDUAL, output: 'y', weight: data.randomWeight('Q8_0', 64, 9) });
      await rig.compare({ spans: [[0, 0, 1]], bytesPerSecond: 1e6 });
      for (const mode of POWER_MODES) {
        const before = rig.counters;
        await rig.backend.setPower(mode);
        await rig.compare({ spans: [[0, 0, 1]] });
        ok(rig.counters.runs === before.runs + 1 && rig.counters.ops > before.ops, 'the counters did not follow a run');
      }
    },
  },
  {
    name: 'calls: a dropped layer does not run',
    async check(rig, data) {
      await rig.loadOps(32, {
        op: 'norm',
        kind: 'rms',
        size: 32,
        input: RESIDUAL,
        output: 'y',
        gain: data.floats(32, 1, 2),
        epsilon: 1e-5,
      });
      await rig.backend.drop(rig.layers[0].id);
      await rejects(rig.run({ spans: [[0, 0, 1]] }), HexlingError);
      await rig.reference.drop(rig.layers.splice(0)[0].id);
    },
  },
];

export const LAYER_CASES: OpCase[] = [
  ...FAMILY_NAMES.map((family) => layersCase(`layer: a ${family} block`, family, ({ layers }) => [layers[2]])),
  layersCase('layer: a qwen35 delta net block', 'qwen35', ({ layers }) => [layers[1]]),
  layersCase("layer: qwen35's MTP block and head", 'qwen35', ({ mtp }) => (mtp ? [mtp.block, mtp.head] : [])),
  layersCase('layer: from the embedding to the head in one run', 'qwen3', ({ layers }) => layers),
  ...NEIGHBOUR_CASES,
  ...CALL_CASES,
];
