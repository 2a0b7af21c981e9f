// The default model's real weights on WebGPU against the CPU. Its residual reaches 26,000, which tries any shortcut.
import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { type Model, openModel } from '../../../agent/model/model.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { batchOf } from '../../../agent/runtime/batch.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { assertModelAgrees, MIN_TOKENS, modelLogits } from '../../support/agreement.js';
import { realModel } from '../../support/real-model.js';
import { openStepper } from '../../support/stepper.js';
import { hasLavapipe, LAVAPIPE } from './lavapipe.js';

const modelPath = hasLavapipe ? await realModel() : undefined;

describe.skipIf(!modelPath)('the default model', () => {
  let model: Model;
  let tokens: number[];
  let cpuLogits: Float32Array;

  beforeAll(async () => {
    const text = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8');
    model = await openModel(modelPath as string, { context: MIN_TOKENS });
    tokens = [...loadTokenizer(model.gguf.metadata).encode(text)].slice(0, MIN_TOKENS);
    cpuLogits = await modelLogits(new CpuBackend(), model, tokens);
  });

  // The second binding holds neither the embedding, which is also the head, nor the logits of 123 rows.
  test.for([
    ['webgpu', '', 0, 31],
    ['webgpu:embed,webgpu:10-14,webgpu:head', '16384', 11, 15],
  ] as const)(
    'agrees with the CPU on %s',
    async ([placement, HEXLING_WEBGPU_BINDING_KB, first, last], { annotate }) => {
      const plugins = { env: { ...LAVAPIPE, HEXLING_WEBGPU_BINDING_KB } };
      const stepper = await openStepper(model, { placement, plugins, threads: 1, chunk: 128, maxOutputs: 128 });
      onTestFinished(() => stepper.close());
      const ops = () => stepper.backends().find(({ name }) => name === 'webgpu').counters.ops;
      const logits = new Float32Array(cpuLogits.length);
      const step = async (start: number, end: number) =>
        logits.set(await stepper.step(batchOf(tokens, start, end, end - start)), start * model.vocabSize);

      await step(0, 123);
      await step(123, 127);
      const before = ops();
      await step(127, 128);
      const placed = model.layers.filter(({ id }) => [0, 31].includes(id) || (id >= first && id <= last));
      expect(ops() - before).toBe(placed.flatMap((layer) => layer.ops).length);
      await annotate(JSON.stringify(assertModelAgrees(logits, cpuLogits, model.vocabSize)));
    },
  );
});
