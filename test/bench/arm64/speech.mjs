// Runs under qemu: speech.mjs MODEL. Counts a window from its features to the first logits, and then some tokens.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { DecoderState, WhisperRunner } from '../../../dist/agent/engine/tasks/transcribe/whisper-runner.js';
import { openModel } from '../../../dist/agent/model/model.js';
import { batchOf } from '../../../dist/agent/runtime/batch.js';
import { LoadedModel } from '../../../dist/agent/runtime/loaded-model.js';
import { closeWindow, openWindow } from './window.mjs';

const TOKENS = 8;
const [model, state] = [await openModel(process.argv[2]), new DecoderState()];
const loaded = await LoadedModel.load(model, state, { threads: 1, placement: 'cpu' });
const runner = new WhisperRunner(loaded.runner, model.whisper, state);
const features = new Float32Array(3000 * 80).map((_, at) => (at % 17) / 8 - 1);

// A few rows through each layer, so that compiling the kernels is not counted.
for (const { id, inputWidth } of model.layers.filter(({ phase }) => phase === 'prefill')) {
  for (const rows of [1, 15]) {
    const input = features.slice(0, rows * inputWidth);
    await loaded.runner.run({ ...batchOf(Array(rows).fill(0), 0, rows, rows), input, part: [id, id] });
  }
}
openWindow('A window', 1);
await runner.hear(features);
await runner.logits([0]);
closeWindow();
openWindow('A token', TOKENS);
for (let last = 1; last <= TOKENS; last++) await runner.logits([...Array(last + 1).keys()]);
closeWindow();
process.exit();
