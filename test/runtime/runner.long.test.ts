import { closeSync, copyFileSync, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { weightsOf } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { scratchFolder } from '../support/cli.js';
import { type FaultySettings, faultyPlugin } from '../support/faulty-plugin.js';
import { generateModel } from '../support/generated-model.js';
import { exercise, expectCpuResults, open, step, WAIT } from './exercise.js';

test.each<FaultySettings>([
  { fault: 'wrongSize', during: 'save', at: 2 },
  { fault: 'crash', during: 'restore', at: 2 },
  { fault: 'error', during: 'load', at: 4 },
  { fault: 'crash', during: 'drop' },
])('several slots survive a fault in $during while layers move', async (settings) => {
  const { stepper, events } = await open({ placement: 'faulty:0-1', plugins: faultyPlugin(settings) });
  let moved: Promise<void> | undefined;
  await expectCpuResults(await exercise(stepper, () => (moved ??= stepper.place('faulty:2-3'))));
  expect(events[0].type).toBe('backend_fault');
  expect(stepper.placement).toBe('cpu:embed,cpu:0-3,cpu:head');
});

describe('a placement that cannot be had at start is an error', () => {
  test.each<[string, FaultySettings, RegExp]>([
    ['gpu', {}, /there is no back end gpu; use one of cpu, opencl, htp, .*faulty/],
    ['opencl', {}, /opencl is not installed/],
    ['faulty:0-9', {}, /this model has embed, 0-3 and head/],
    ['faulty:0', { capabilities: { ops: ['norm', 'matmul'] } }, /cannot run layer 0: it has no conv op/],
    ['faulty', { capabilities: { maxSlots: 1 } }, /keeps 1 sequences, not 3/],
    ['faulty', { fault: 'version', during: 'open' }, /speaks protocol 1 and the agent 2; .*CHANGELOG.md/],
    ['faulty', { fault: 'error', during: 'load' }, /failed in load/],
    ['faulty', { fault: 'zeros', during: 'self-test run', times: 99 }, /self-test: .* is off by up to 100.0%/],
    ['faulty', { fault: 'nan', during: 'self-test run', at: 5 }, /self-test: .* attention block is not a number/],
    ['faulty', { fault: 'skew', during: 'self-test run', at: 7, times: 3 }, /self-test: .* delta block is off/],
    ['faulty', { fault: 'skew', during: 'self-test run', at: 12 }, /self-test: .* output head is off by up to 5.0%/],
  ])('%s %j', async (placement, settings, message) => {
    const failure = { code: 'invalid_placement', message: expect.stringMatching(message) };
    await expect(open({ placement, plugins: faultyPlugin(settings) })).rejects.toMatchObject(failure);
  });
});

test("a model's own NaN is an error, and not held against the plugin", async () => {
  const damaged = join(scratchFolder(), 'damaged.gguf');
  copyFileSync(await generateModel({ family: 'llama' }), damaged);
  const subject = await openModel(damaged);
  const file = openSync(damaged, 'r+');
  writeSync(file, Float32Array.of(Number.NaN), 0, 4, weightsOf(subject.layers[5])[0].ranges[0].offset);
  closeSync(file);
  const { stepper, events } = await open(
    { placement: 'faulty', plugins: faultyPlugin(), quarantine: { backoffMs: 3_600_000 } },
    subject,
  );
  await expect(step(stepper, [0, 0, 2])).rejects.toMatchObject({ code: 'invalid_model' });
  await vi.waitFor(() => expect(events.at(-1)?.type).toBe('backend_recovered'), WAIT);
});
