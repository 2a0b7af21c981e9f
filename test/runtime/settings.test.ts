// The plugin `faulty` computes what the CPU does, so however the layers move, the result is the CPU's bit for bit.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import type { EngineEvent, EngineOptions } from '../../agent/engine/types.js';
import { bytesPerStep, stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import type { EngineSettings } from '../../agent/runtime/settings.js';
import { scratchFolder } from '../support/cli.js';
import { faultyPlugin } from '../support/faulty-plugin.js';
import { fileTree } from '../support/file-tree.js';
import { generateModel } from '../support/generated-model.js';
import { exercise, expectCpuResults, open, step, WAIT } from './exercise.js';

const modelPath = await generateModel({ family: 'qwen35', blocks: 4, type: 'Q8_0' });
const REQUEST = { prompt: { text: 'The quick brown fox' }, maxTokens: 24, temperature: 0.8, seed: 3, logprobs: 2 };
const ON_CPU = 'cpu:embed,cpu:0-3,cpu:head';

async function start(options: Partial<EngineOptions> = {}) {
  const events: EngineEvent[] = [];
  const onEvent = (event: EngineEvent) => events.push(event);
  const opened = await openEngine({ modelPath, threads: 1, context: 128, speculation: 'off', onEvent, ...options });
  const engine = opened as Required<typeof opened>;
  onTestFinished(() => engine.close());
  const ask = async (onText?: () => void) => (await engine.generate({ ...REQUEST, onText })).logprobs;
  return { engine, events, ask };
}

describe('a placement for prompts', () => {
  test('hands the state of every slot over, and can change at any step', async () => {
    const { stepper } = await open({
      placement: 'faulty:0',
      prefillPlacement: 'faulty:1-head',
      plugins: faultyPlugin(),
    });
    expect(stepper.prefillPlacement).toBe('cpu:embed,cpu:0,faulty:1-3,faulty:head');
    await expectCpuResults(await exercise(stepper));
    const changes = [
      { placement: 'cpu' },
      { prefillPlacement: 'cpu' },
      { placement: 'faulty', prefillPlacement: 'faulty:2' },
    ];
    let next = 0;
    await expectCpuResults(await exercise(stepper, () => stepper.configure(changes[next++ % changes.length])));
  });

  test('runs prompts only, and a crash in the handover loses nothing', async () => {
    const plugins = faultyPlugin({ fault: 'crash', during: 'save', at: 6 });
    const { stepper, events } = await open({ placement: 'cpu', prefillPlacement: 'faulty', plugins });
    const runs = () => stepper.backends().find(({ name }) => name === 'faulty')?.counters.runs;
    await step(stepper, [0, 0, 2]);
    const afterPrompt = runs();
    await step(stepper, [0, 2, 1]);
    expect([afterPrompt, runs()]).toEqual([expect.any(Number), afterPrompt]);
    await expectCpuResults(await exercise(stepper));
    expect([events[0].type, stepper.prefillPlacement]).toEqual(['backend_fault', undefined]);
  });
});

describe('in mid-answer', () => {
  test('threads, placement, caps and limits change, and the answer does not', async () => {
    const { engine, ask } = await start({ placement: 'cpu', plugins: faultyPlugin() });
    const expected = await ask();
    const changes = [
      () => engine.configure({ threads: 2, placement: 'faulty:0-2', power: 'burst', bytesPerSecond: 1e8 }),
      () => engine.device.cap({ faulty: 1 }),
      () => engine.configure({ placement: 'faulty', tokensPerSecond: 1000 }),
    ];
    const seen: unknown[] = [];
    const answer = ask(() => {
      const change = changes.shift();
      if (!change) return;
      engine.device.setDuty(0);
      void change().then(() => {
        const { placement, backends, running } = engine.status();
        seen.push([placement, backends.find(({ name }) => name === 'cpu')?.device.match(/\d+ thread/)?.[0], running]);
        engine.device.setDuty(1);
      });
    });
    expect(await answer).toEqual(expected);
    expect(seen).toEqual([
      ['cpu:embed,faulty:0-2,cpu:3,cpu:head', '2 thread', 1],
      ['cpu:embed,faulty:0,cpu:1-3,cpu:head', '2 thread', 1],
      ['faulty:embed,cpu:0-3,cpu:head', '1 thread', 1],
    ]);
  });
});

test('settings that cannot be had are refused by key, and change nothing', async () => {
  const { engine, events } = await start({ placement: 'faulty:0', plugins: faultyPlugin() });
  const before = engine.status();
  const refusals: [EngineSettings, string, RegExp][] = [
    [{ placement: 'faulty:0-9' }, 'placement', /has embed, 0-3 and head/],
    [{ prefillPlacement: 'opencl' }, 'prefillPlacement', /not installed/],
    [{ prefillPlacement: '0-3' }, 'prefillPlacement', /does not start with a back end/],
    [{ placement: 'faulty', backends: ['cpu'] }, 'placement', /not among the allowed/],
    [{ backends: ['gpu'] }, 'backends', /there is no back end gpu/],
    [{ memoryMb: 1 }, 'memoryMb', /needs \d+ MB/],
    [{ threads: 1.5 }, 'threads', /whole number/],
    [{ bytesPerSecond: 0 }, 'bytesPerSecond', /above 0/],
  ];
  for (const [settings, key, reason] of refusals) {
    const refused = engine.configure({ threads: 2, tokensPerSecond: 1, ...settings });
    await expect(refused).rejects.toMatchObject({ key, message: expect.stringMatching(reason) });
  }
  expect([engine.status(), events]).toEqual([before, []]);

  const need = await engine.configure({ memoryMb: 1 }).catch((error) => Number(error.message.match(/needs (\d+)/)[1]));
  await engine.configure({ memoryMb: need as number });
  await expect(engine.configure({ memoryMb: need as number, prefillPlacement: 'faulty' })).rejects.toMatchObject({
    key: 'prefillPlacement',
    code: 'out_of_memory',
  });

  await engine.configure({ backends: ['cpu'] });
  expect(engine.status()).toMatchObject({ placement: ON_CPU, backends: [{ name: 'cpu' }] });
  await engine.configure({});
  expect(engine.status().placement).toBe(before.placement);
});

test('a full session is emptied before it is filled again', async () => {
  const { layers } = await openModel(modelPath, { context: 64 });
  const memoryBytes = bytesPerStep(layers[1]) + 3 * stateBytes(layers[1], 64);
  const { stepper } = await open({
    placement: 'faulty:1,faulty.1:0',
    plugins: faultyPlugin({ capabilities: { memoryBytes } }),
  });
  let swapped: Promise<void> | undefined;
  await expectCpuResults(await exercise(stepper, () => (swapped ??= stepper.place('faulty:0,faulty.1:1'))));
  expect(stepper.placement).toBe('cpu:embed,faulty:0,faulty.1:1,cpu:2-3,cpu:head');
});

test('traffic counts weights and state, and a held engine still closes', async () => {
  const { layers } = await openModel(modelPath, { context: 64 });
  const { stepper } = await open();
  const bytesAt = (length: number) =>
    layers.reduce((sum, layer) => sum + bytesPerStep(layer) + stateBytes(layer, length), 0);
  await step(stepper, [0, 0, 5]);
  await step(stepper, [0, 5, 1]);
  expect(stepper.status().traffic).toMatchObject({
    bytesRead: bytesAt(5) + bytesAt(6),
    bytesPerToken: bytesAt(6),
    boundaries: 0,
  });
  stepper.device.setDuty(0);
  const held = step(stepper, [0, 6, 1]).catch((error) => error.code);
  await stepper.close();
  expect(await held).toBe('unavailable');
});

function slowDown(profilePath: string): void {
  const stored = JSON.parse(readFileSync(profilePath, 'utf8'));
  stored.data.correction = { prefill: 1e9, decode: 1e9 };
  writeFileSync(profilePath, JSON.stringify(stored));
}

/** Holds a profile of the CPU alone, which any back end beats. */
async function cacheWithSlowCpu(): Promise<string> {
  const cacheFolder = scratchFolder();
  await (await start({ cacheFolder, plugins: faultyPlugin() })).engine.close();
  const folder = join(cacheFolder, 'profiles');
  const [cpu, faulty] = readdirSync(folder).sort();
  slowDown(join(folder, cpu));
  rmSync(join(folder, faulty));
  return cacheFolder;
}

describe('auto', () => {
  test('measures nothing where the CPU is the only back end', async () => {
    const cacheFolder = scratchFolder();
    const plugins = { env: { HEXLING_DEV_ROOT: cacheFolder, HEXLING_HTP_EMULATOR: '', HEXLING_OPENCL_DEVICE: '' } };
    const { engine, events } = await start({ cacheFolder, plugins });
    expect([engine.status().placement, readdirSync(cacheFolder), events]).toEqual([ON_CPU, [], []]);
  });

  test('looks again for an NPU that had not booted', async () => {
    const devices = scratchFolder();
    const folders = [fileTree({ 'hexling-htp': '' })];
    const env = { HEXLING_DEV_ROOT: devices, HEXLING_HTP_EMULATOR: '' };
    const { engine, events } = await start({ cacheFolder: scratchFolder(), plugins: { folders, env } });
    await engine.device.propose({});
    expect(events).toEqual([]);
    writeFileSync(join(devices, 'fastrpc-cdsp'), '');
    await engine.device.propose({});
    // This plugin cannot start, so the failure shows that it was tried.
    expect(events).toMatchObject([{ type: 'profiling_failed', backend: 'htp' }]);
  });

  test('answers while it measures, keeps the profile, and follows it', async () => {
    const options = { cacheFolder: scratchFolder(), plugins: faultyPlugin() };
    const first = await start({ ...options, prepareInBackground: true });
    const expected = await first.ask();
    expect((await first.engine.device.propose({ faulty: 0 })).layers).toEqual({ cpu: 6 });
    await first.engine.close();

    const folder = join(options.cacheFolder, 'profiles');
    const files = readdirSync(folder)
      .filter((name) => name.endsWith('.json'))
      .sort();
    expect(files).toEqual([expect.stringMatching(/^cpu-/), expect.stringMatching(/^faulty-/)]);
    slowDown(join(folder, files[0]));
    const { engine, ask } = await start(options);
    expect(engine.device.layers()).toEqual({ faulty: 6 });
    const proposal = await engine.device.propose({ faulty: 4 });
    expect(proposal).toMatchObject({ layers: { faulty: 4, cpu: 2 }, movedLayers: 2 });
    expect(proposal.msPerToken).toBeGreaterThan(proposal.currentMsPerToken);
    expect(engine.device.layers()).toEqual({ faulty: 6 });
    await engine.device.cap({ faulty: 4 });
    expect([engine.device.layers(), await ask()]).toEqual([proposal.layers, expected]);
  });

  test('runs on the CPU when a back end cannot be measured, and says so', async () => {
    const { engine, events } = await start({ plugins: faultyPlugin({ fault: 'crash', during: 'load' }) });
    expect(engine.status().placement).toBe(ON_CPU);
    const reason = expect.stringContaining('lost the device');
    expect(events).toMatchObject([{ type: 'profiling_failed', backend: 'faulty', reason, retry_in_seconds: null }]);
  });

  test('in a service, measures such a back end again: after a pause, and at last only when told to', async () => {
    const cacheFolder = await cacheWithSlowCpu();
    const { engine, events } = await start({
      cacheFolder,
      plugins: faultyPlugin({ fault: 'crash', during: 'load', times: 2 }),
      prepareInBackground: true,
      quarantine: { backoffMs: 20, restarts: 1 },
    });
    await vi.waitFor(() => expect(events.map((event) => event.retry_in_seconds)).toEqual([0.02, null]), WAIT);
    expect([engine.status().placement, engine.device.quarantine.clear('other')]).toEqual([ON_CPU, []]);
    expect(engine.device.quarantine.clear()).toEqual(['faulty']);
    await vi.waitFor(() => expect(engine.device.layers()).toEqual({ faulty: 6 }), WAIT);
    expect(engine.device.quarantine.clear()).toEqual([]);
  });
});

test('a service answers on the CPU while a back end compiles', async () => {
  const plugins = faultyPlugin({ capabilities: { facts: { compiles_splits: 1 } } as never });
  const { engine, events, ask } = await start({ placement: 'faulty:0-3', plugins, prepareInBackground: true });
  expect(engine.status().placement).toBe(ON_CPU);
  await vi.waitFor(
    () => expect(events.map(({ type }) => type)).toEqual(['backend_preparing', 'backend_prepared']),
    WAIT,
  );
  await ask();
  expect(engine.status().placement).toBe('cpu:embed,faulty:0-3,cpu:head');
});
