// Blocks 10 to 13 of the default model, where outliers arise that overflow a careless 16-bit graph.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { weightBytes, weightsOf } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import { loadTokenizer } from '../../../../agent/model/tokenizer/tokenizer.js';
import { batchOf } from '../../../../agent/runtime/batch.js';
import { packagePath } from '../../../../agent/util/package-path.js';
import { largest } from '../../../backend/op-bounds.js';
import { part } from '../../../reference/ops.js';
import { ReferenceBackend } from '../../../reference/reference-backend.js';
import {
  assertLayerAgrees,
  assertModelAgrees,
  layerError,
  MAX_LAYER_ERROR,
  MIN_TOKENS,
} from '../../../support/agreement.js';
import { scratchFolder } from '../../../support/cli.js';
import { realModel } from '../../../support/real-model.js';
import { openStepper } from '../../../support/stepper.js';
import { canEmulate, emulatedQnn, emulating, rowsThrough, SESSION, started, startedCpu } from './emulator.js';
import { UNLIKE_CALIBRATION } from './texts.js';

const ROWS = 48;
const [q8, q4] = canEmulate ? [await realModel('Q8_0'), await realModel('Q4_0')] : [];

describe.skipIf(!q8 || !q4)("the default model's blocks 10 to 13 on the emulated qnn", () => {
  test.each([
    ['Q8_0', q8],
    ['Q4_0', q4],
  ])('agree with the CPU and the reference, as one %s graph whose weights stay quantized', async (type, path) => {
    const model = await openModel(path, { context: 64 });
    const [session, { width }, layers] = [{ ...SESSION, context: 64 }, model, model.layers.slice(11, 15)];
    const cpu = await startedCpu(model.layers.slice(0, 15), session);
    const text = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8');
    const tokens = Int32Array.from(loadTokenizer(model.gguf.metadata).encode(text).slice(0, ROWS));
    const everyRow = rowsThrough(layers, 0, new Float32Array(ROWS * width));
    const { output: input } = await cpu.run({ ...everyRow, first: 0, last: 10, tokens, input: new Float32Array(0) });

    const cacheFolder = scratchFolder();
    const qnn = await started(emulatedQnn({ cacheFolder }), layers, session);
    const request = rowsThrough(layers, 0, input);
    const { output, counters } = await qnn.run(request);
    assertLayerAgrees(output, (await cpu.run(request)).output, width, input);
    // The outliers are in one row, which a median overlooks. The CPU's int8 is too coarse to judge single rows by.
    const { output: expected } = await (await started(new ReferenceBackend(), layers, session)).run(request);
    const errors = [...request.outputs].map((row) => {
      const [got, due, given] = [output, expected, input].map((values) => part(values, row, width));
      return layerError(got, due, width, given);
    });
    console.info(type, { worstRow: Math.max(...errors), outlier: largest(output) });
    expect(Math.max(...errors)).toBeLessThan(MAX_LAYER_ERROR);
    expect(largest(output)).toBeGreaterThan(20_000);
    expect(counters).toMatchObject({ executions: 1, redone: 0 });

    const files = readdirSync(cacheFolder, { recursive: true, encoding: 'utf8' });
    const compiledBytes = files.reduce((sum, name) => sum + statSync(join(cacheFolder, name)).size, 0);
    expect(compiledBytes / layers.flatMap(weightsOf).reduce((sum, each) => sum + weightBytes(each), 0)).toBeLessThan(
      1.15,
    );
  });

  test('agree with the CPU on v68, from Q4_0 and on text unlike the calibration, with only the first token elsewhere', async () => {
    const model = await openModel(q4, { context: MIN_TOKENS });
    const batch = batchOf(
      loadTokenizer(model.gguf.metadata).encode(UNLIKE_CALIBRATION.code),
      0,
      MIN_TOKENS,
      MIN_TOKENS,
    );
    const options = { threads: 1, maxOutputs: MIN_TOKENS, placement: 'qnn:10-13', plugins: emulating(68) };
    const stepper = await openStepper(model, options);
    onTestFinished(() => stepper.close());
    const actual = await stepper.step(batch);
    expect(stepper.backends().find(({ name }) => name === 'qnn').counters).toMatchObject({ first_rows: 1, redone: 0 });
    await stepper.place('cpu');
    console.info(assertModelAgrees(actual, await stepper.step(batch), model.vocabSize));
  });
});
