// v68 deep in the default context, where attention reads its cache in blocks.
import { readFileSync } from 'node:fs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { CpuBackend } from '../../../../agent/backend/cpu/cpu-backend.js';
import { PeakMeter, sessionForPeaks } from '../../../../agent/backend/peaks.js';
import { openEngine } from '../../../../agent/engine/engine.js';
import { openModel } from '../../../../agent/model/model.js';
import { loadTokenizer } from '../../../../agent/model/tokenizer/tokenizer.js';
import { courseFor } from '../../../../agent/runtime/calibration/samples.js';
import { packagePath } from '../../../../agent/util/package-path.js';
import { assertLayerAgrees, layerError } from '../../../support/agreement.js';
import { generateModel } from '../../../support/generated-model.js';
import { realModel } from '../../../support/real-model.js';
import { canEmulate, emulatedQnn, emulating, rowsThrough, SESSION, SMALLEST, started, startedCpu } from './emulator.js';

const [CONTEXT, ROWS] = [4096, 128];
const real = await realModel();

describe.skipIf(!canEmulate)('at a context of 4,096', () => {
  it("a layer with Qwen3-0.6B's heads compiles and runs", async () => {
    const spec = { ...SMALLEST, heads: 16, kvHeads: 8, headSize: 128, blocks: 1, context: CONTEXT };
    const modelPath = await generateModel({ family: 'qwen3', type: 'Q8_0', ...spec });
    const engine = await openEngine({
      modelPath,
      context: CONTEXT,
      threads: 1,
      placement: 'qnn:0-0',
      plugins: emulating(68),
    });
    onTestFinished(() => engine.close());
    await engine.generate({ prompt: { tokens: [97, 98, 99] }, maxTokens: 2 });
    expect(engine.status().backends.find(({ name }) => name === 'qnn').counters.executions).toBeGreaterThan(0);
  });

  it.skipIf(!real)('a real layer agrees with the CPU in the last chunk', async () => {
    const model = await openModel(real, { context: CONTEXT });
    const { width, layers } = model;
    const [layer, session, last] = [layers[2], { ...SESSION, context: CONTEXT }, CONTEXT - ROWS];
    const course = await courseFor(model);
    const meter = new PeakMeter(await started(new CpuBackend(), [], sessionForPeaks(session, course.length)), layers);
    const peaks = [];
    await course.run(async (each, step) => {
      const measured = await meter.measure(each, step);
      peaks[each.id] = measured.peaks;
      return measured.output;
    }, layer.id);

    const text = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8').repeat(4);
    const ids = loadTokenizer(model.gguf.metadata).encode(text);
    const cpu = await startedCpu(layers.slice(0, 3), session);
    let [input, expected] = [new Float32Array(), new Float32Array()];
    for (let at = 0; at <= last; at += ROWS) {
      const rows = rowsThrough([layer], at, new Float32Array(ROWS * width));
      const tokens = Int32Array.from(ids.slice(at, at + ROWS));
      input = (await cpu.run({ ...rows, first: 0, last: 1, tokens, input: new Float32Array(0) })).output.slice();
      expected = (await cpu.run({ ...rows, input })).output.slice();
    }
    const qnn = await started(emulatedQnn(emulating(68)), [], session);
    await qnn.setPeaks([peaks[layer.id]]);
    await qnn.load(layer);
    await qnn.restore(layer.id, 0, await cpu.save(layer.id, 0, last));
    const { output, counters } = await qnn.run(rowsThrough([layer], last, input));
    console.info(layerError(output, expected, width, input));
    assertLayerAgrees(output, expected, width, input);
    expect(counters).toMatchObject({ executions: 1, redone: 0 });
  });
});
