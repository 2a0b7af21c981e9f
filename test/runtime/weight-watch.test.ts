import { copyFileSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { weightsOf } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { scratchFolder } from '../support/cli.js';
import { faultyPlugin } from '../support/faulty-plugin.js';
import { generateModel } from '../support/generated-model.js';
import { open, step } from './exercise.js';

const original = await generateModel({ family: 'llama', blocks: 2, type: 'Q8_0' });

async function serving(plugins = faultyPlugin()) {
  const path = join(scratchFolder(), 'model.gguf');
  copyFileSync(original, path);
  const model = await openModel(path, { context: 64 });
  const opened = await open({ placement: 'cpu', plugins, prepareInBackground: true }, model);
  // A move waits for the first checksums.
  await opened.stepper.place('faulty:0-1');
  /** Puts a copy in the file's place, with these bits of one weight of block 1 flipped. */
  function replace(bits: number): void {
    const bytes = readFileSync(original);
    bytes[weightsOf(model.layers[2])[6].ranges[0].offset + 1000] ^= bits;
    writeFileSync(`${path}.new`, bytes);
    renameSync(`${path}.new`, path);
  }
  opened.events.length = 0;
  return { ...opened, replace, path, model };
}

test('a layer whose bytes have changed does not move, and one in an equal copy does', async () => {
  const { stepper, events, replace } = await serving();
  const expected = await step(stepper, [0, 0, 5]);
  replace(1);
  await expect(stepper.place('faulty:0')).rejects.toThrow(/Layer 1 of .* has changed/);
  expect([events[0].type, await step(stepper, [0, 0, 5])]).toEqual(['model_changed', expected]);
  replace(0);
  await stepper.place('cpu');
  expect(await step(stepper, [0, 0, 5])).toEqual(expected);
});

test('the CPU does not take over from a crashed plugin with changed weights', async () => {
  const { stepper, replace } = await serving(faultyPlugin({ fault: 'crash' }));
  replace(1);
  await expect(step(stepper, [0, 0, 5])).rejects.toMatchObject({ code: 'unavailable' });
});

test('an embedding row that was damaged in place gives no result, and the other rows do', async () => {
  const { stepper, events, path, model } = await serving();
  const expected = await step(stepper, [0, 0, 5]);
  const { offset, stride } = weightsOf(model.layers[0])[0].ranges[0];
  const bytes = readFileSync(path);
  // Of the token at position 5.
  bytes[offset + 55 * stride + 9] ^= 1;
  writeFileSync(path, bytes);
  expect([await step(stepper, [0, 0, 5]), events]).toEqual([expected, []]);
  await expect(step(stepper, [0, 5, 1])).rejects.toThrow(/Layer embed of .* has changed/);
  expect(events[0].type).toBe('model_changed');
});
