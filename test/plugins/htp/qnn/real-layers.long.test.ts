// Blocks 10 to 13 of the default model, where outliers arise that overflow a careless 16-bit graph.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { weightBytes, weightsOf } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import { loadTokenizer } from '../../../../agent/model/tokenizer/tokenizer.js';
import { packagePath } from '../../../../agent/util/package-path.js';
import { largest } from '../../../backend/op-bounds.js';
import { part } from '../../../reference/ops.js';
import { ReferenceBackend } from '../../../reference/reference-backend.js';
import { assertLayerAgrees, layerError, MAX_LAYER_ERROR } from '../../../support/agreement.js';
import { scratchFolder } from '../../../support/cli.js';
import { realModel } from '../../../support/real-model.js';
import { canEmulate, emulatedQnn, rowsThrough, SESSION, started, startedCpu } from './emulator.js';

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
    expect(counters.executions).toBe(1);

    const files = readdirSync(cacheFolder, { recursive: true, encoding: 'utf8' });
    const compiledBytes = files.reduce((sum, name) => sum + statSync(join(cacheFolder, name)).size, 0);
    expect(compiledBytes / layers.flatMap(weightsOf).reduce((sum, each) => sum + weightBytes(each), 0)).toBeLessThan(
      1.15,
    );
  });
});
