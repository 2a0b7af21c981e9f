// The default model's real weights on OpenCL against the CPU. Its residual reaches 26,000, which tries any shortcut.
import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { outputWidth } from '../../../agent/model/layer.js';
import { type Model, openModel } from '../../../agent/model/model.js';
import { RESIDUAL } from '../../../agent/model/ops.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { batchOf } from '../../../agent/runtime/batch.js';
import { measurePerplexity } from '../../../agent/tools/perplexity.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { assertModelAgrees, layerError, MAX_LAYER_ERROR, MIN_TOKENS, modelLogits } from '../../support/agreement.js';
import { realModel } from '../../support/real-model.js';
import { openStepper } from '../../support/stepper.js';
import { firstRows, hasPocl, onPocl, opened, POCL, SESSION } from './devices.js';

const modelPath = hasPocl ? await realModel() : undefined;
const text = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8');
const plugins = { env: POCL };

describe.skipIf(!modelPath)('the default model', () => {
  let model: Model;
  let tokens: number[];
  let cpuLogits: Float32Array;

  beforeAll(async () => {
    model = await openModel(modelPath as string, { context: MIN_TOKENS });
    tokens = [...loadTokenizer(model.gguf.metadata).encode(text)].slice(0, MIN_TOKENS);
    cpuLogits = await modelLogits(new CpuBackend(), model, tokens);
  });

  test('each layer agrees on identical input', async ({ annotate }) => {
    const session = { ...SESSION, maxRows: 32, maxOutputs: 32 };
    const [cpu, gpu] = [new CpuBackend(), await opened(onPocl(), session)];
    onTestFinished(() => cpu.close());
    await cpu.open(session);
    let input: Float32Array = new Float32Array(0);
    let worst = 0;
    for (const layer of model.layers) {
      const request = { ...firstRows(layer.id, layer.id, 32, input), tokens: Int32Array.from(tokens.slice(0, 32)) };
      for (const backend of [cpu, gpu]) await backend.load(layer);
      const [expected, actual] = [(await cpu.run(request)).output, (await gpu.run(request)).output];
      const addedTo = layer.inputWidth > 0 && layer.output === RESIDUAL ? input : undefined;
      const error = layerError(actual, expected, outputWidth(layer), addedTo);
      expect(error, `layer ${layer.name}`).toBeLessThanOrEqual(MAX_LAYER_ERROR);
      worst = Math.max(worst, error);
      input = expected;
    }
    await annotate(`the worst layer is off by ${(100 * worst).toFixed(2)}%`);
  });

  test.for([
    ['opencl', 0, 31],
    ['opencl:embed,opencl:0-11', 0, 12],
    ['opencl:12-29,opencl:head', 13, 31],
  ] as const)(
    'the whole agrees on %s, and the counters place its ops',
    async ([placement, first, last], { annotate }) => {
      const stepper = await openStepper(model, { placement, plugins, threads: 1, chunk: 128, maxOutputs: 128 });
      onTestFinished(() => stepper.close());
      const opsOn = (backend: string) => stepper.backends().find(({ name }) => name === backend)?.counters.ops ?? 0;
      const logits = new Float32Array(cpuLogits.length);
      const step = async (start: number, end: number) =>
        logits.set(await stepper.step(batchOf(tokens, start, end, end - start)), start * model.vocabSize);

      await step(0, 120);
      const before = [opsOn('opencl'), opsOn('cpu')];
      for (const [start, end] of [
        [120, 124],
        [124, 125],
        [125, 126],
        [126, 128],
      ])
        await step(start, end);
      const opsOf = (layers: Model['layers']) => 4 * layers.flatMap(({ ops }) => ops).length;
      const placed = opsOf(model.layers.slice(first, last + 1));
      expect([opsOn('opencl') - before[0], opsOn('cpu') - before[1]]).toEqual([placed, opsOf(model.layers) - placed]);
      await annotate(JSON.stringify(assertModelAgrees(logits, cpuLogits, model.vocabSize)));
    },
  );

  test("perplexity is within 1% of the CPU's", async ({ annotate }) => {
    const options = { modelPath: modelPath as string, text, context: 128, maxWindows: 16, threads: 1, plugins };
    const [gpu, cpu] = [
      await measurePerplexity({ ...options, placement: 'opencl' }),
      await measurePerplexity({ ...options, placement: 'cpu' }),
    ];
    await annotate(`${gpu.perplexity} against ${cpu.perplexity}, over ${gpu.scoredTokens} tokens`);
    expect(gpu.placement).toBe('opencl:embed,opencl:0-29,opencl:head');
    expect(Math.abs(gpu.perplexity / cpu.perplexity - 1)).toBeLessThan(0.01);
  });
});
