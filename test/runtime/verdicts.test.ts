// A plugin that passes the self-test, at a width of 256, and is wrong at the model's sizes.
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { openModel } from '../../agent/model/model.js';
import { scratchFolder } from '../support/cli.js';
import { testEngine } from '../support/engines.js';
import { FAULTY_FOLDER, type FaultySettings, faultyPlugin, takeTrials } from '../support/faulty-plugin.js';
import { generateModel } from '../support/generated-model.js';
import { open, step, WAIT } from './exercise.js';

/** Block 1 has a weight type of its own. The self-test's matrices have 256 columns and up to 640 rows. */
const SPEC = { family: 'llama', blocks: 3, feedForward: 320, vocabSize: 700, type: 'Q8_0' } as const;
const path = await generateModel({ ...SPEC, types: { 'blk.1.ffn_down': 'Q4_0' } });
const model = await openModel(path, { context: 64 });
const ON_CPU = 'cpu:embed,cpu:0-2,cpu:head';
const [WRONG_BLOCKS, WRONG_HEAD] = [{ columns: 256 }, { rows: 640 }];

function board(wrongAbove?: object, settings: FaultySettings = {}) {
  const driverFile = join(scratchFolder(), 'driver.json');
  const install = (version: number, wrongAbove?: object) =>
    writeFileSync(driverFile, JSON.stringify({ version, wrongAbove }));
  install(1, wrongAbove);
  const options = { cacheFolder: scratchFolder(), plugins: faultyPlugin({ ...settings, driverFile }) };
  return { options, install, trials: () => takeTrials(options.plugins) };
}

test('each kind of layer is compared once, and again for another driver or model, or a damaged record', async () => {
  const { options, install, trials } = board();
  const trialsOf = async (placement: string, subject = model) => {
    await (await open({ ...options, placement }, subject)).stepper.close();
    return trials();
  };
  expect(await trialsOf('faulty:0-2')).toEqual(['0', '1']);
  expect(await trialsOf('faulty')).toEqual(['embed', 'head']);
  install(2);
  expect(await trialsOf('faulty:head')).toEqual(['head']);
  const copy = join(scratchFolder(), 'other.gguf');
  copyFileSync(path, copy);
  expect(await trialsOf('faulty:head', await openModel(copy, { context: 64 }))).toEqual(['head']);
  const folder = join(options.cacheFolder, 'verdicts');
  for (const name of readdirSync(folder)) writeFileSync(join(folder, name), '{"format":1,"data":{}}');
  expect(await trialsOf('faulty:head')).toEqual(['head']);
});

test('a written placement is refused with the reason, which is remembered until it is cleared', async () => {
  const { options, install, trials } = board(WRONG_HEAD);
  const reason = /faulty disagrees with the CPU on layer head \(Q8_0\)/;
  await expect(open({ ...options, placement: 'faulty:head' }, model)).rejects.toThrow(reason);
  expect(trials()).toEqual(['head']);

  install(1);
  const { stepper, events } = await open({ ...options, placement: 'faulty:2' }, model);
  await expect(stepper.configure({ prefillPlacement: 'faulty:head' })).rejects.toMatchObject({
    key: 'prefillPlacement',
    message: expect.stringMatching(reason),
  });
  expect([stepper.placement, trials()]).toEqual(['cpu:embed,cpu:0-1,faulty:2,cpu:head', ['2']]);
  expect(events).toMatchObject([{ type: 'layers_refused', backend: 'faulty', layers: 'head' }]);

  expect(stepper.device.quarantine.clear()).toEqual(['faulty']);
  await stepper.place('faulty:head');
  expect([stepper.placement, trials()]).toEqual(['cpu:embed,cpu:0-2,faulty:head', ['head']]);
});

test('a placement whose compiling would not fit in memory is refused before any trial', async () => {
  const facts = { compiles_splits: 1, compile_copies: 1, compile_base_bytes: 1e15, compile_limit_bytes: 1e15 };
  const { options, trials } = board(undefined, { capabilities: { facts } as never });
  await expect(open({ ...options, placement: 'faulty:0' }, model)).rejects.toThrow(/compiling the placement takes/);
  expect(trials()).toEqual([]);
});

test('auto gives it only the layers that it gets right, and says why', async () => {
  const { options } = board(WRONG_HEAD);
  await (await open(options, model)).stepper.close();
  const profiles = join(options.cacheFolder, 'profiles');
  const cpu = join(profiles, readdirSync(profiles).sort()[0]);
  const stored = JSON.parse(readFileSync(cpu, 'utf8'));
  stored.data.correction = { prefill: 1e9, decode: 1e9 };
  writeFileSync(cpu, JSON.stringify(stored));

  const [{ stepper, events }, { stepper: onCpu }] = [
    await open(options, model),
    await open({ placement: 'cpu' }, model),
  ];
  expect(stepper.placement).toBe('faulty:embed,faulty:0-2,cpu:head');
  expect(await step(stepper, [0, 0, 5])).toEqual(await step(onCpu, [0, 0, 5]));
  expect(events).toMatchObject([{ type: 'layers_refused', layers: 'head' }]);
  expect(stepper.backends().find(({ name }) => name === 'faulty')?.refused).toEqual([events[0].reason]);
});

test("the governor's layers pass over an NPU that gets them wrong", async () => {
  const { options, install } = board();
  const folder = scratchFolder();
  for (const [kind, unit] of Object.entries({ opencl: 'gpu', htp: 'npu' })) {
    const script = `#!/bin/sh\nFAULTY_UNIT=${unit} exec "${FAULTY_FOLDER}/hexling-faulty"\n`;
    writeFileSync(join(folder, `hexling-${kind}`), script, { mode: 0o755 });
  }
  const plugins = { folders: [folder], env: { ...options.plugins.env, HEXLING_HTP_EMULATOR: '1' } };
  const { stepper, events } = await open({ plugins, placement: 'opencl:2-head' }, model);
  install(2, WRONG_BLOCKS);
  await stepper.device.cap({ opencl: 0 });
  expect(stepper.placement).toBe('cpu:embed,cpu:0-2,htp:head');
  expect(events[0]).toMatchObject({ type: 'layers_refused', backend: 'htp', layers: '0,2' });
});

test('after a crash, layers do not return to a driver that now gets them wrong', async () => {
  const { options, install } = board(undefined, { fault: 'crash' });
  const quarantine = { backoffMs: 20, restarts: 1 };
  const { stepper, events } = await open({ ...options, quarantine, placement: 'faulty:0' }, model);
  install(2, WRONG_BLOCKS);
  await step(stepper, [0, 0, 5]);
  await vi.waitFor(() => expect(stepper.status().quarantined).toMatchObject([{ permanent: true }]), WAIT);
  await step(stepper, [1, 0, 5]);
  expect([stepper.placement, stepper.status().quarantined[0].reason]).toEqual([
    ON_CPU,
    expect.stringMatching(/layer 0/),
  ]);
  expect(events.map(({ type }) => type)).not.toContain('backend_recovered');
});

test('a runner that is simply told to place a layer checks it too', async () => {
  const { stepper } = await open({ ...board(WRONG_BLOCKS).options, placement: 'faulty:head' }, model);
  const wanted = model.layers.map(() => 'faulty');
  await stepper.runner.place({ decode: wanted, prefill: wanted });
  expect([stepper.placement, stepper.status().quarantined[0].cause]).toEqual([ON_CPU, 'wrong_values']);
});

test('a crash in a trial is a fault, and no verdict', async () => {
  const { options } = board(undefined, { fault: 'crash', during: 'trial run' });
  await expect(open({ ...options, placement: 'faulty:0' }, model)).rejects.toThrow('lost the device');
  expect((await open({ ...options, placement: 'faulty:0' }, model)).stepper.placement).toContain('faulty:0');
});

test('an MTP block that it gets wrong drafts on the CPU, and costs it no other layer', async () => {
  const spec = { ...SPEC, family: 'qwen35', blocks: 4, mtp: true } as const;
  const engine = await testEngine(spec, {
    ...board(WRONG_BLOCKS).options,
    placement: 'faulty:head',
    speculation: 'mtp',
  });
  const { speculation } = await engine.generate({ prompt: { text: 'The quick' }, maxTokens: 8, temperature: 0 });
  expect(speculation?.drafted).toBeGreaterThan(0);
  expect(engine.events).toMatchObject([{ type: 'layers_refused', layers: 'mtp' }]);
  expect(engine.status().placement).toContain('faulty:head');
});
