import { expect, test } from 'vitest';
import { bytesPerStep } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { compilerPeak, layersCompilable } from '../../agent/placement/compiler-memory.js';
import { generateModel } from '../support/generated-model.js';

test("a compiler's peak is that of the largest split, cut at its limit but never inside a layer", async () => {
  const { layers } = await openModel(await generateModel({ family: 'llama', type: 'Q4_0' }));
  const block = bytesPerStep(layers[1]);
  const placement = { decode: layers.map(() => 'cpu'), prefill: ['cpu', 'qnn', 'cpu', 'qnn', 'qnn', 'cpu'] };
  const peak = (limitBytes: number) =>
    compilerPeak(placement, layers, (name) => (name === 'qnn' ? { baseBytes: 7, copies: 10, limitBytes } : undefined));
  expect([1e9, 15 * block, 1].map(peak)).toEqual([7 + 20 * block, 15 * block, 7 + 10 * block]);
});

test('the planner is held to the layers whose compilation fits, unless the limit does', () => {
  const compiler = { baseBytes: 100, copies: 10, limitBytes: 1000 };
  expect([50, 350, 1000].map((spare) => layersCompilable(compiler, 10, spare))).toEqual([
    0,
    2,
    Number.POSITIVE_INFINITY,
  ]);
});
