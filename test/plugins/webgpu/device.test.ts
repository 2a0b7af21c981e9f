// What the plugin does besides computing: its findings, its submissions, its limits and its faults.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { defineLayer } from '../../../agent/model/layer.js';
import { openModel } from '../../../agent/model/model.js';
import { storedBytes } from '../../../agent/model/weight-types.js';
import { installedKinds } from '../../../agent/runtime/profiler/presence.js';
import { examineBackend } from '../../../agent/tools/doctor/backends.js';
import { reportPlan } from '../../../agent/tools/plan.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { CaseData } from '../../backend/op-data.js';
import { assertIdentical } from '../../support/agreement.js';
import { scratchFolder } from '../../support/cli.js';
import { PLAIN, testEngine } from '../../support/engines.js';
import { fileTree } from '../../support/file-tree.js';
import { generateModel } from '../../support/generated-model.js';
import { feignDawn } from './feigned-dawn.js';
import { hasLavapipe, LAVAPIPE, onLavapipe } from './lavapipe.js';

const SPEC = { family: 'qwen3', blocks: 2, type: 'Q8_0' } as const;
const NODE_OPTIONS = `--import=${JSON.stringify(packagePath('test/plugins/webgpu/lose-device.mjs'))}`;

async function opened(env: NodeJS.ProcessEnv = {}, options: Partial<SessionOptions> = {}) {
  const backend = onLavapipe(env);
  onTestFinished(() => backend.close());
  await backend.open({ context: 64, slots: 2, maxRows: 4, maxOutputs: 4, threads: 1, activations: 'int8', ...options });
  return backend;
}

function rowsOf(first: number, last: number, position: number, count: number, input = new Float32Array(0), slot = 0) {
  const outputs = Int32Array.from({ length: count }, (_, row) => row);
  const positions = outputs.map((row) => position + row);
  return { first, last, slots: outputs.map(() => slot), positions, tokens: positions, input, outputs };
}

describe('without what it needs', () => {
  test.each([
    [{ HEXLING_WEBGPU_DIR: scratchFolder() }, /^Dawn is not installed in /, 'run `hexling install webgpu`'],
    [{ VK_DRIVER_FILES: join(scratchFolder(), 'none.json') }, /no Vulkan device/, 'apt install mesa-vulkan-drivers'],
  ])('doctor names the cause and the remedy: %o', async (env, detail, remedy) => {
    const { available, findings } = await examineBackend('webgpu', 1, { env });
    expect([available, findings.at(-1)]).toMatchObject([
      false,
      { severity: 'problem', detail: expect.stringMatching(detail), remedy: expect.stringContaining(remedy) },
    ]);
  });

  test('auto passes it over on a machine with a GPU until Dawn is installed, even in a checkout', async () => {
    const env = { HEXLING_DEV_ROOT: fileTree({ 'dri/renderD128': '' }), HEXLING_STATE_DIR: scratchFolder() };
    const absence = async (more = {}) => (await installedKinds({ env: { ...env, ...more } })).get('webgpu');
    expect(await absence()).toContain('hexling install webgpu');
    expect(await absence({ HEXLING_WEBGPU_ADAPTER: 'Adreno' })).toBeUndefined();
    await feignDawn(env.HEXLING_STATE_DIR);
    expect(await absence()).toBeUndefined();
  });
});

describe.skipIf(!hasLavapipe)('on lavapipe', () => {
  test.each([
    [{ HEXLING_WEBGPU_VARIANT: 'tile9' }, 'names "tile9"; this GPU has tile4x4'],
    [{ HEXLING_WEBGPU_ADAPTER: 'Adreno' }, 'no Vulkan device has "Adreno" in its name (found: "llvmpipe (LLVM'],
    [{ HEXLING_WEBGPU_BINDING_KB: 'lots' }, 'HEXLING_WEBGPU_BINDING_KB is "lots"'],
  ])('refuses %o', (env, message) => expect(opened(env)).rejects.toThrow(message));

  test('auto neither times nor chooses a software adapter', async () => {
    const env = { ...LAVAPIPE, HEXLING_DEV_ROOT: scratchFolder(), HEXLING_WEBGPU_ADAPTER: 'llvmpipe' };
    const { problem, passedOver } = await reportPlan({
      modelPath: await generateModel(SPEC),
      threads: 1,
      plugins: { env },
    });
    expect(Object.keys(problem.profile)).toEqual(['cpu']);
    expect(passedOver.get('webgpu')).toMatch(/^llvmpipe.* is emulated$/);
  });

  test('a step is one submission and one wait, with 10 launches a block, and makes nothing', async () => {
    const [backend, { layers }] = [await opened(), await openModel(await generateModel(SPEC))];
    for (const layer of layers) await backend.load(layer);
    const step = async (position: number) => (await backend.run({ ...rowsOf(0, 3, position, 1), topK: 5 })).counters;
    for (let position = 0; position < 5; position++) await step(position);
    const [before, after] = [await step(5), await step(6)];
    const grown = Object.fromEntries(Object.entries(after).map(([name, value]) => [name, value - before[name]]));
    // The embedding; two blocks; the head's norm, product and top-k.
    expect(grown).toMatchObject({
      submissions: 1,
      waits: 1,
      kernels: 1 + 2 * 10 + 3,
      allocations: 0,
      programs_compiled: 0,
    });
  });

  test('a byte rate and a small binding cut a matrix, to the same result', async () => {
    const [data, columns] = [new CaseData('slices', scratchFolder()), 256];
    const product = {
      op: 'matmul',
      input: 'x',
      output: 'y',
      weight: data.randomWeight('Q8_0', columns, 1000),
    } as const;
    // The second product would show a row that is computed twice.
    const layer = defineLayer(1, '0', columns, [product, { ...product, accumulate: true }]);
    const request = rowsOf(1, 1, 0, 1, data.grid(1, columns));
    const [whole, split] = [await opened(), await opened({ HEXLING_WEBGPU_BINDING_KB: '100' })];
    for (const backend of [whole, split]) await backend.load(layer);
    const startedAt = performance.now();
    // 100 rows in 10 ms, which are 6 work-groups of 16.
    const capped = await whole.run({ ...request, bytesPerSecond: 100 * 100 * storedBytes('Q8_0', columns) });
    expect(performance.now() - startedAt).toBeGreaterThanOrEqual(200);
    const [free, inParts] = [await whole.run(request), await split.run(request)];
    for (const { output } of [capped, inParts]) assertIdentical(output, free.output);
    expect([capped, inParts].map(({ counters }) => counters.kernels)).toEqual([1 + 2 * 11, 1 + 2 * 3]);
    expect(capped.counters.submissions).toBe(2 * 11);
    expect(free.counters.waits - capped.counters.waits).toBe(1);
  });

  test('a layer that cannot be split to fit is refused with the figures, and leaves nothing behind', async () => {
    const { layers } = await openModel(await generateModel(SPEC));
    const backend = await opened({ HEXLING_WEBGPU_BINDING_KB: '64' }, { context: 4096 });
    const held = async () => (await backend.run(rowsOf(0, 0, 0, 1))).counters.buffer_bytes;
    await backend.load(layers[0]);
    await expect(backend.load(layers[1])).rejects.toThrow(/one head's keys would take .*; lower the context/);
    const after = await held();
    await expect(backend.load(layers[2])).rejects.toThrow();
    expect(await held()).toBe(after);
  });

  test.each([
    [{ slots: Int32Array.of(2) }, 'slot 2, position 0 is outside the session'],
    [{ tokens: Int32Array.of(1e6) }, 'token 1000000 is not in'],
    [{ outputs: Int32Array.of(1) }, 'not ascending rows'],
  ])('refuses a request that would leave its buffers: %o', async (fault, message) => {
    const [backend, { layers }] = [await opened(), await openModel(await generateModel(SPEC))];
    await backend.load(layers[0]);
    await expect(backend.run({ ...rowsOf(0, 0, 0, 1), ...fault })).rejects.toThrow(message);
  });

  test('an error that Dawn only reports fails its run, and no later one', async () => {
    const FAULT_FILE = join(scratchFolder(), 'fault');
    const backend = await opened({ FAULT_FILE, NODE_OPTIONS });
    await backend.load((await openModel(await generateModel(SPEC))).layers[0]);
    const run = () => backend.run(rowsOf(0, 0, 0, 1));
    const { output } = await run();
    writeFileSync(FAULT_FILE, 'invalid');
    await expect(run()).rejects.toThrow('Buffer usages must not be 0');
    assertIdentical((await run()).output, output);
  });

  test.each([
    ['lose', 'error', 'the GPU device was lost'],
    ['kill', 'crash', 'in run'],
  ])('loses no answer to the fault "%s"', async (fault, cause, reason) => {
    const FAULT_FILE = join(scratchFolder(), 'fault');
    const options = { ...PLAIN, activations: 'f32', quarantine: { backoffMs: 3_600_000 } } as const;
    const plugins = { env: { ...LAVAPIPE, FAULT_FILE, NODE_OPTIONS } };
    const [cpu, gpu] = [
      await testEngine(SPEC, options),
      await testEngine(SPEC, { ...options, placement: 'webgpu', plugins }),
    ];
    const request = { prompt: { text: 'Hello' }, maxTokens: 12, temperature: 0 };
    let pieces = 0;
    const onText = () => ++pieces === 3 && writeFileSync(FAULT_FILE, fault);
    expect((await gpu.generate({ ...request, onText })).tokens).toEqual((await cpu.generate(request)).tokens);
    expect(gpu.events.filter(({ type }) => type === 'backend_fault')).toMatchObject([
      { backend: 'webgpu', cause, reason: expect.stringContaining(reason) },
    ]);
  });
});
