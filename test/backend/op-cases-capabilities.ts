// Cases for the top-k values of a row, the last layer's input, and chains. Speculative rows are with the recurrent ops.
import { deepStrictEqual, ok } from 'node:assert';
import type { RunRequest } from '../../agent/backend/backend.js';
import { normalized } from '../../agent/engine/speculation/mtp-runner.js';
import { defineLayer } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { type Layer, LOGITS, RESIDUAL } from '../../agent/model/ops.js';
import { storedBytes } from '../../agent/model/weight-types.js';
import { assertWithin } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import { randomWeights } from '../support/random-weights.js';
import type { CaseData } from './op-data.js';
import type { OpCase, Rig } from './op-rig.js';

const WIDTH = 32;
const ROWS = 4;

/** Its rows are drawn from a few, so most values have equals all over a row. */
function head(data: CaseData, tokens: number, bias?: Float32Array): Layer {
  const [distinct, size] = [1 + (tokens >> 3), storedBytes('Q8_0', WIDTH)];
  const pool = randomWeights('Q8_0', distinct * WIDTH, 0.1, data);
  const starts = Array.from({ length: tokens }, () => data.index(distinct) * size);
  const weight = data.weight('Q8_0', WIDTH, Buffer.concat(starts.map((start) => pool.subarray(start, start + size))));
  return defineLayer(2, 'head', WIDTH, [{ op: 'matmul', input: RESIDUAL, output: LOGITS, weight, bias }]);
}

function requestFor({ layers }: Rig, data: CaseData, outputs: number[]): RunRequest {
  const positions = Int32Array.from({ length: ROWS }, (_, row) => row);
  const rows = { slots: new Int32Array(ROWS), positions, tokens: positions, outputs: Int32Array.from(outputs) };
  return { ...rows, first: layers[0].id, last: layers[layers.length - 1].id, input: data.grid(ROWS, WIDTH) };
}

function topKCase(tokens: number): OpCase {
  return {
    name: `top-k: of ${tokens} values with ties, as sorting the whole row gives them`,
    async check(rig, data) {
      const most = Math.min(rig.require('maxTopK'), tokens);
      // The last value wins in some rows.
      await rig.load(head(data, tokens, new Float32Array(tokens).with(-1, 2)));
      for (const [topK, outputs] of [
        [1, [0, 1, 2, 3]],
        [most, [1, 3]],
        [most, []],
      ] as const) {
        const request = requestFor(rig, data, [...outputs]);
        const whole = (await rig.backend.run(request)).output.slice();
        const rows = outputs.map((_, row) => whole.subarray(row * tokens, (row + 1) * tokens));
        const orders = rows.map((row) => [...row.keys()].sort((a, b) => row[b] - row[a] || a - b));
        const values = orders.flatMap((order, row) =>
          [...order.slice(0, topK), order[tokens - 1]].map((id) => rows[row][id]),
        );
        const { output, ids = [] } = await rig.backend.run({ ...request, topK });
        deepStrictEqual([[...ids], [...output]], [orders.flatMap((order) => order.slice(0, topK)), values]);
      }
    },
  };
}

export const CAPABILITY_CASES: OpCase[] = [
  ...[5, 2100, 70_001].map(topKCase),
  {
    name: 'top-k: NaN or an infinity anywhere shows in the lowest value',
    async check(rig, data) {
      const [tokens, topK] = [1100, Math.min(3, rig.require('maxTopK'))];
      const zeros = new Float32Array(tokens);
      const biases = [zeros.with(0, NaN), zeros.with(-1, NaN), zeros.with(77, Infinity), zeros.with(1030, -Infinity)];
      for (const bias of [...biases, zeros.map(() => NaN)]) {
        await rig.load(head(data, tokens, bias));
        const { output, ids = [-1] } = await rig.backend.run({ ...requestFor(rig, data, [2]), topK });
        ok(Number.isNaN(output[topK]), `the lowest value is ${output[topK]}`);
        ok(
          [...ids].every((id) => id >= 0 && id < tokens),
          `it chose ${ids}`,
        );
      }
    },
  },
  {
    name: "hidden: the last layer's input, whichever rows are returned",
    async check(rig, data) {
      rig.require('returnsHidden');
      const norm = {
        op: 'norm',
        kind: 'rms',
        size: WIDTH,
        input: RESIDUAL,
        output: RESIDUAL,
        gain: data.floats(WIDTH, 1, 2),
        epsilon: 1e-5,
      } as const;
      await rig.load(defineLayer(1, '0', WIDTH, [norm]), head(data, 40));
      for (const outputs of [[0, 1, 2, 3], [2], []]) {
        const request = requestFor(rig, data, outputs);
        const before = await rig.backend.run({ ...request, last: request.first, outputs: request.positions });
        const plain = await rig.backend.run(request);
        const { output, hidden = [] } = await rig.backend.run({ ...request, wantsHidden: true });
        deepStrictEqual([[...hidden], [...output]], [[...before.output], [...plain.output]]);
      }
    },
  },
  {
    name: 'chain: gives what feeding each row back by hand gives',
    async check(rig, data) {
      const chain = Math.min(rig.require('maxChain'), 5);
      const { mtp } = await openModel(await generateModel({ family: 'qwen35', type: 'F32', mtp: true }));
      const { block, head } = mtp;
      await rig.load(block, head);
      const rows = {
        first: block.id,
        last: head.id,
        topK: 1,
        slots: Int32Array.of(0, 1, 1),
        outputs: Int32Array.of(2),
      };
      const start = { ...rows, positions: Int32Array.of(0, 0, 1), tokens: Int32Array.of(9, 70, 3) };
      let request: RunRequest = { ...start, input: data.grid(3, block.inputWidth) };
      const chained = await rig.backend.run({ ...request, chain });
      for (let link = 0; link <= chain; link++) {
        const { output, ids } = await rig.backend.run(request);
        deepStrictEqual(ids[0], chained.ids[link]);
        assertWithin(
          chained.output.slice(2 * link, 2 * link + 2),
          output,
          output.map((value) => 1e-2 * Math.abs(value)),
        );
        const input = normalized((await rig.backend.run({ ...request, last: block.id, topK: 0 })).output, head);
        const [slots, positions, outputs] = [1, 2 + link, 0].map((value) => Int32Array.of(value));
        request = { ...request, slots, positions, outputs, tokens: ids, input };
      }
    },
  },
];
