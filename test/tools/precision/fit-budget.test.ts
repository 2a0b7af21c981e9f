import { readdirSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from 'vitest';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { openModel } from '../../../agent/model/model.js';
import { allocate } from '../../../agent/tools/precision/allocate.js';
import { fitToBudget } from '../../../agent/tools/precision/fit-budget.js';
import { ReferenceBackend } from '../../reference/reference-backend.js';
import { modelAgreement, modelLogits, randomTokens } from '../../support/agreement.js';
import { checkpointTensors, writeCheckpoint } from '../../support/checkpoints.js';
import { runCli, runCliJson, scratchFolder } from '../../support/cli.js';
import { randomText } from '../../support/llama-cpp.js';

const newPath = () => join(scratchFolder(), 'out.gguf');
const options = { calibrationText: randomText(128), threads: 1 };
const logitsOf = async (path: string) =>
  modelLogits(new ReferenceBackend(), await openModel(path), randomTokens(64, 256));

it('spends bytes where they remove the most error, past a poor step in between', () => {
  const list = (...costs: number[]) => costs.map((cost, index) => ({ bytes: 10 * (index + 1), cost }));
  const lists = [list(10, 9.9, 0), list(10, 7, 6), list(1, 2)];
  expect([0, 10, 20, 39, 1000].map((spare) => allocate(lists, spare).map(({ bytes }) => bytes))).toEqual([
    [10, 10, 10],
    [10, 20, 10],
    [30, 10, 10],
    [30, 20, 10],
    [30, 30, 10],
  ]);
});

it('gives bits to the tensors that matter, and beats one type of the same size on other text', async () => {
  const tensors = checkpointTensors('qwen2');
  // This leaves the feed-forward part of block 1 with almost no say.
  const quiet = tensors['model.layers.1.mlp.down_proj.weight'];
  quiet.values = quiet.values.map((value) => value / 1000);
  const folder = writeCheckpoint(scratchFolder(), 'qwen2', { tensors });
  const [exact, uniform, planned] = [newPath(), newPath(), newPath()];
  await convertModel(folder, exact, 'F32');
  const budget = (await convertModel(folder, uniform, 'Q5_0')).bytes;
  const { types, estimatedKlDivergence } = await fitToBudget(folder, planned, budget, options);

  expect(statSync(planned).size).toBeLessThanOrEqual(budget);
  expect(readdirSync(dirname(planned))).toEqual(['out.gguf']);
  expect(types.get('blk.1.ffn_up.weight')).toMatch(/Q4_(0|NL)/);
  expect(types.get('blk.0.attn_v.weight')).toMatch(/Q[58]_/);
  const reference = await logitsOf(exact);
  const [ours, plain] = [await logitsOf(planned), await logitsOf(uniform)].map(
    (logits) => modelAgreement(logits, reference, 272).klDivergence,
  );
  expect(ours).toBeLessThan(plain);
  expect(Math.abs(Math.log2(estimatedKlDivergence / ours))).toBeLessThan(1.5);
});

it('names the smallest budget, at which a model with fused tensors then fits', async () => {
  const folder = writeCheckpoint(scratchFolder(), 'phi3');
  const message = await fitToBudget(folder, newPath(), 1000, options).catch((error) => error.message);
  const smallest = 1e6 * Number(/smallest budget that fits is --budget-mb ([\d.]+)$/.exec(message)?.[1]);
  await expect(fitToBudget(folder, newPath(), smallest - 1e4, options)).rejects.toThrow(/does not fit/);
  expect((await fitToBudget(folder, newPath(), smallest, options)).bytes).toBeLessThanOrEqual(smallest);
});

it('as a command, keeps to the types of a back end and calls its estimate one', async () => {
  const out = newPath();
  const folder = writeCheckpoint(scratchFolder(), 'qwen35');
  const { status, stdout } = await runCli([
    'convert',
    folder,
    '--out',
    out,
    '--budget-mb',
    '0.23',
    '--backend',
    'HTP',
    '--threads',
    '1',
  ]);
  expect([status, stdout]).toEqual([0, expect.stringContaining('This is an estimate')]);
  const { layers, types, has_mtp } = await runCliJson(['inspect', out]);
  expect(layers.filter((layer) => !layer.backends.includes('htp'))).toEqual([]);
  expect([has_mtp, 'Q8_0' in types, 'Q4_0' in types]).toEqual([true, true, true]);
});
