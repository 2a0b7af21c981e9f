// The default model's real weights on the emulated DSP, against the CPU.
import { readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { outputWidth } from '../../../agent/model/layer.js';
import { type Model, openModel } from '../../../agent/model/model.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { largest } from '../../backend/op-bounds.js';
import { assertModelAgrees, layerError, MAX_LAYER_ERROR, MIN_TOKENS, modelLogits } from '../../support/agreement.js';
import { runCliJson } from '../../support/cli.js';
import { realModel } from '../../support/real-model.js';
import { openStepper } from '../../support/stepper.js';
import { hasPocl, POCL } from '../opencl/devices.js';
import { canEmulate, EMULATOR, EmulatedBoard, SESSION, wholeModel } from './emulated-board.js';

const [q8, q4] = canEmulate ? [await realModel('Q8_0'), await realModel('Q4_0')] : [];

function prose(model: Model, count: number): number[] {
  const text = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8');
  return loadTokenizer(model.gguf.metadata).encode(text).slice(0, count);
}

/** Two prefill chunks, and then decode steps. Returns each back end's status. */
async function expectAgreement(path: string, placement: string) {
  const model = await openModel(path, { context: MIN_TOKENS });
  const tokens = prose(model, MIN_TOKENS);
  const stepper = await openStepper(model, {
    placement,
    threads: 1,
    maxOutputs: 64,
    plugins: { env: { ...EMULATOR, ...POCL } },
  });
  onTestFinished(() => stepper.close());
  const logits = new Float32Array(MIN_TOKENS * model.vocabSize);
  for (let start = 0, count = 60; start < MIN_TOKENS; start += count, count = start < 120 ? 60 : 1) {
    const rows = { ...wholeModel(model, start, count), tokens: Int32Array.from(tokens.slice(start, start + count)) };
    logits.set(await stepper.step({ ...rows, outputs: rows.slots.map((_, row) => row) }), start * model.vocabSize);
  }
  const agreement = assertModelAgrees(logits, await modelLogits(new CpuBackend(), model, tokens), model.vocabSize);
  console.info(placement, agreement);
  return stepper.placement;
}

describe.skipIf(!q8 || !q4)('the default model on htp', () => {
  test.each([
    ['Q8_0', q8],
    ['Q4_0', q4],
  ])('agrees with the CPU in every %s layer, outliers included', async (type, path) => {
    const model = await openModel(path as string, { context: SESSION.context });
    const [cpu, htp] = [new CpuBackend(), new EmulatedBoard().backend()];
    onTestFinished(() => cpu.close());
    for (const backend of [cpu, htp]) await backend.open(SESSION);
    const rows = { ...wholeModel(model, 0, SESSION.maxRows), tokens: Int32Array.from(prose(model, SESSION.maxRows)) };
    let input: Float32Array = new Float32Array(0);
    let [outlier, worst] = [0, 0];
    for (const layer of model.layers) {
      const request = { ...rows, first: layer.id, last: layer.id, input, outputs: rows.positions };
      for (const backend of [cpu, htp]) await backend.load(layer);
      const [expected, actual] = [(await cpu.run(request)).output, (await htp.run(request)).output];
      const width = outputWidth(layer);
      const error = layerError(actual, expected, width, width === layer.inputWidth ? input : undefined);
      expect(error, `layer ${layer.name}`).toBeLessThanOrEqual(MAX_LAYER_ERROR);
      // The outliers are in the first row, which a median would overlook.
      const first = layerError(actual.subarray(0, width), expected.subarray(0, width), width);
      expect(first, `the first row of layer ${layer.name}`).toBeLessThanOrEqual(MAX_LAYER_ERROR);
      [input, outlier, worst] = [expected, Math.max(outlier, largest(actual)), Math.max(worst, error)];
    }
    expect(outlier).toBeGreaterThan(20_000);
    console.info(type, { worst, outlier });
  });

  test('agrees as a whole with all of its layers on htp', async () => {
    expect(await expectAgreement(q8 as string, 'htp')).toBe('htp:embed,htp:0-29,htp:head');
  });

  test.skipIf(!hasPocl)('agrees when split three ways', async () => {
    const placement = 'htp:embed,htp:0-5,htp.1:6-13,opencl:14-17,cpu:18-29,cpu:head';
    expect(await expectAgreement(q4 as string, placement)).toBe(placement);
  });

  test('answers a question from the command line', async () => {
    const question = ['--prompt', 'What is the capital of France?', '--temperature', '0', '--max-tokens', '12'];
    const args = ['generate', '--model', q8 as string, '--placement', 'htp', '--context', '128', ...question];
    expect(await runCliJson(args, { env: { HEXLING_HTP_EMULATOR: '1' } })).toMatchObject({
      text: expect.stringContaining('Paris'),
      placement: 'htp:embed,htp:0-29,htp:head',
    });
  });
});
