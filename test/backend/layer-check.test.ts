import { describe, expect, onTestFinished, test } from 'vitest';
import type { RunRequest, RunResult } from '../../agent/backend/backend.js';
import { CpuBackend } from '../../agent/backend/cpu/cpu-backend.js';
import { checkSession, compareLayer } from '../../agent/backend/layer-check.js';
import { defineLayer } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import type { Layer, Op } from '../../agent/model/ops.js';
import { generateModel } from '../support/generated-model.js';

const spec = { family: 'qwen35', blocks: 4, type: 'Q8_0', vocabSize: 8000 } as const;
const { layers } = await openModel(await generateModel(spec));
const [embed, delta, , , attention, head] = layers;
const session = checkSession({ context: 4096, slots: 4, maxRows: 128, maxOutputs: 8, threads: 2, activations: 'int8' });

type Tamper = (result: RunResult, request: RunRequest) => unknown;

async function compare(layer: Layer, tamper: Tamper = () => {}, all = layers) {
  const backend = new CpuBackend();
  onTestFinished(() => backend.close());
  const run = backend.run.bind(backend);
  backend.run = async (request) => {
    const result = await run(request);
    tamper(result, request);
    return result;
  };
  return compareLayer(backend, await backend.open(session), session, layer, all);
}

const skew =
  (when: (request: RunRequest) => boolean): Tamper =>
  ({ output }, request) =>
    when(request) && output.set(output.map((value) => 1.15 * value));

test.each([embed, delta, attention, head])('an exact back end passes layer $name', async (layer) => {
  expect(await compare(layer)).toEqual({ errors: Array(4).fill({ median: 0, worst: 0, value: 0 }) });
});

test.each<[string, Layer, Tamper, RegExp]>([
  ['in decode alone', attention, skew(({ slots }) => slots.length === 1), /layer 3 \(Q8_0\): in steps of 1 row,/],
  ['in whole chunks alone', delta, skew(({ slots }) => slots.length > 64), /steps of 128 rows, the result is off/],
  ['in the last row of a chunk', attention, ({ output }) => output.length > 999 && output.fill(0, -96), /128 rows/],
  ["at a table's end", embed, ({ output }, { tokens }) => tokens[0] === 7999 && output.fill(0, 0, 96), /embed/],
  [
    'in one logit of 8,000',
    head,
    ({ output }, { topK }) => topK || output.fill(output[7999] + 3, 7999, 8000),
    /single values are off/,
  ],
  ['in its choice of logits', head, ({ ids }) => ids?.reverse(), /does not choose the highest/],
  ['with NaN', delta, ({ output }) => output.fill(Number.NaN, -1), /not a number/],
])('a back end that goes wrong %s fails', async (_, layer, tamper, reason) => {
  expect((await compare(layer, tamper)).failure).toMatch(reason);
});

test('weights on which the CPU computes NaN are not held against a back end', async () => {
  const ops = head.ops.map((op) => (op.op === 'norm' ? { ...op, gain: op.gain?.map(() => 3e38) } : op));
  expect(await compare({ ...head, ops })).toEqual({ errors: [] });
});

describe.each([{ cache: 'none' }, { cache: 'cross', length: 50 }, { cache: 'shared', layer: attention.id }])(
  'attention with the cache $cache',
  (form) => {
    const ops = attention.ops.map((op) => (op.op === 'attention' ? ({ ...op, ...form } as Op) : op));
    const layer = defineLayer(attention.id + 1, 'other', attention.inputWidth, ops);

    test('is compared too', async () => {
      expect((await compare(layer)).failure).toBeUndefined();
      const wrong = skew(({ first }) => first === layer.id);
      expect((await compare(layer, wrong)).failure).toMatch(/layer other/);
    });
  },
);
