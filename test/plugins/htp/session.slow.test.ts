// What the plugin asks of FastRPC and of the firmware, as the emulator logged it.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { POWER_MODES } from '../../../agent/backend/backend.js';
import { bytesPerStep, defineLayer } from '../../../agent/model/layer.js';
import { type Model, openModel } from '../../../agent/model/model.js';
import { storedBytes } from '../../../agent/model/weight-types.js';
import { countedBytes, residentBytes } from '../../../agent/placement/assign.js';
import { CaseData } from '../../backend/op-data.js';
import { assertIdentical } from '../../support/agreement.js';
import { scratchFolder } from '../../support/cli.js';
import { fileTree } from '../../support/file-tree.js';
import { generateModel, WIDE } from '../../support/generated-model.js';
import { openStepper } from '../../support/stepper.js';
import {
  canEmulate,
  copyOfPlugin,
  EMULATOR,
  EmulatedBoard,
  LIBRARY_FILE,
  SESSION,
  wholeModel,
} from './emulated-board.js';

const RUN = 'method=8';
const IDLE_VOTE = 'core=1 bus=1 latency=2000';

describe.skipIf(!canEmulate)('an htp session', () => {
  let model: Model;

  beforeAll(async () => {
    model = await openModel(await generateModel({ family: 'qwen35', type: 'Q4_0' }), { context: SESSION.context });
  });

  test('makes one call a step and maps nothing in 1,000 steps, and unmaps everything on unload', async () => {
    const board = new EmulatedBoard();
    const shape = { blocks: 2, width: 32, feedForward: 32, heads: 1, kvHeads: 1 };
    const model = await openModel(await generateModel({ family: 'llama', type: 'Q4_0', ...shape }));
    const { backend } = await board.load(model);
    const work = () => board.log('call').filter((method) => method !== 'method=10'); // a starved test may go idle
    const [maps, calls] = [board.log('map'), work().length];
    const mappings = new Set<number>();
    await backend.run(wholeModel(model, 0, SESSION.maxRows));
    for (let step = 1; step < 1000; step++) {
      mappings.add((await backend.run(wholeModel(model, step % SESSION.context))).counters.mappings);
    }
    expect(work().slice(calls)).toEqual(new Array(1000).fill(RUN));
    expect(board.log('map')).toEqual(maps);
    // Weights for each layer, state for each block, and the inbox, outbox and scratch.
    expect([...mappings]).toEqual([4 + 2 + 3]);

    for (const { id } of model.layers) await backend.drop(id);
    expect(board.log('unmap')).toHaveLength(maps.length);
    expect(board.log('unmap').at(-1)).toBe('mappings=0');
    await backend.close();
    expect(board.log('close')).toEqual(['result=0']);
  });

  test('makes one call for each split, and odd sessions reach a second NPU', async () => {
    const nodes = fileTree({ 'fastrpc-cdsp': '', 'fastrpc-cdsp1': '' });
    const board = new EmulatedBoard({ HEXLING_HTP_EMULATOR_NPUS: '2', HEXLING_DEV_ROOT: nodes });
    const placement = 'htp:embed-0,htp.3:1-2,htp:3-head';
    const stepper = await openStepper(model, { placement, threads: 1, plugins: { env: board.env } });
    try {
      const runs = () => board.log('call').filter((method) => method === RUN).length;
      const before = runs();
      for (let step = 0; step < 10; step++) await stepper.step(wholeModel(model, step));
      expect(runs() - before).toBe(30);
      // Each is opened once more for its trials.
      expect(board.log('open').sort()).toEqual(['cdsp', 'cdsp', 'cdsp1', 'cdsp1']);
    } finally {
      await stepper.close();
    }
    await expect(board.backend('htp.4').open(SESSION)).rejects.toThrow('no session 4; use htp to htp.3');
  });

  test.each([256, 288])(
    'takes the whole of a Q4_K_M file of width %i, after its trials against the CPU',
    async (width) => {
      const mixed = await openModel(await generateModel({ family: 'llama', ...WIDE, width, mix: 'Q4_K_M' }), SESSION);
      const stepper = await openStepper(mixed, { placement: 'htp', threads: 1, plugins: { env: EMULATOR } });
      onTestFinished(() => stepper.close());
      expect(stepper.placement).toBe('htp:embed,htp:0-1,htp:head');
    },
  );

  test('refuses a layer past its address space, keeps working, and a second session takes it', async () => {
    const board = new EmulatedBoard({ HEXLING_HTP_EMULATOR_SESSION_MB: '3' });
    const [first, second] = [board.backend(), board.backend('htp.1')];
    const llama = await openModel(await generateModel({ family: 'llama', type: 'Q8_0' }));
    const [embed, block, next] = llama.layers;
    for (const backend of [first, second]) await backend.open({ ...SESSION, context: 3000 });
    await first.load(embed);
    await first.load(block);
    await expect(first.load(next)).rejects.toThrow(/address space is full, put some layers on another session/);
    await second.load(next);
    const { output, counters } = await first.run({ ...wholeModel(llama, 0), last: 1 });
    expect(counters.mappings).toBe(2 + 1 + 3);
    expect((await second.run({ ...wholeModel(llama, 0), first: 2, last: 2, input: output })).output).toHaveLength(128);
  });

  test('maps all that the agent counts as fitting, and not all whose plain sizes would', async () => {
    const spaceBytes = 17e6;
    const session = { ...SESSION, context: 2100 };
    const { layers } = await openModel(await generateModel({ family: 'llama', type: 'Q8_0', blocks: 14 }));
    const backend = new EmulatedBoard({ HEXLING_HTP_EMULATOR_SESSION_MB: `${spaceBytes / 1e6}` }).backend();
    const roundsBuffers = (await backend.open(session)).facts.rounds_buffers === 1;
    let mapped = 0;
    for (const layer of layers.slice(1, -1))
      await backend.load(layer).then(
        () => mapped++,
        () => {},
      );
    expect(Math.floor(spaceBytes / countedBytes(layers[1], session, { roundsBuffers }))).toBeLessThanOrEqual(mapped);
    expect(Math.floor(spaceBytes / residentBytes(layers[1], session))).toBeGreaterThan(mapped);
  });

  test('advances a recurrent state once when the kernel sends an interrupted call again', async () => {
    const board = new EmulatedBoard();
    const { backend } = await board.load(model);
    async function thirdStep(fault?: string) {
      await backend.run(wholeModel(model, 0));
      if (fault) board.inject(`${fault} always`);
      await backend.run(wholeModel(model, 1));
      return (await backend.run(wholeModel(model, 2))).output;
    }
    assertIdentical(await thirdStep(), await thirdStep('interrupted'));
    expect(board.log('fault')).toContain('interrupted');
  });

  test("synchronizes only the part of a layer's state that it saves or restores", async () => {
    const llama = await openModel(await generateModel({ family: 'llama', type: 'Q8_0', blocks: 1 }));
    const board = new EmulatedBoard();
    const { backend } = await board.load(llama, { context: 4096, slots: 4 });
    await backend.run(wholeModel(llama, 0, 3));
    const before = board.log('sync').length;
    await backend.restore(1, 2, await backend.save(1, 0, 3));
    const sizes = board
      .log('sync')
      .slice(before)
      .map((line) => Number(line.split('=')[1]));
    expect(sizes.length).toBeGreaterThan(1);
    // The state of all slots takes 4.4 MB.
    expect(Math.max(...sizes)).toBeLessThan(50_000);
  });

  test('votes for each of the eight power modes, and gives back the vote and HVX when idle', async () => {
    const board = new EmulatedBoard();
    const { backend } = await board.load(model);
    expect(board.log('vote')).toEqual([]);
    const standing: Record<string, string | undefined> = {};
    for (const mode of POWER_MODES) {
      await backend.setPower(mode);
      expect((await backend.run(wholeModel(model, 0))).counters.refused_votes).toBe(0);
      standing[mode] = board.log('vote').findLast((vote) => vote !== IDLE_VOTE);
    }
    expect(standing).toEqual({
      burst: 'core=255 bus=255 latency=40',
      sustained_high_performance: 'core=6 bus=6 latency=100',
      high_performance: 'core=6 bus=6 latency=100',
      balanced: 'core=5 bus=5 latency=1000',
      low_balanced: 'core=4 bus=4 latency=1000',
      high_power_saver: 'core=3 bus=3 latency=1000',
      power_saver: 'core=2 bus=2 latency=1000',
      low_power_saver: 'core=1 bus=1 latency=1000',
    });

    const held = () => ['vote', 'hvx'].map((word) => board.log(word).at(-1));
    await vi.waitFor(() => expect(held()).toEqual([IDLE_VOTE, 'on=0']), 60_000);
    const votes = board.log('vote').length;
    await backend.run(wholeModel(model, 1));
    expect(board.log('vote')[votes]).toBe(standing.low_power_saver);
    await backend.close();
    expect(held()).toEqual([IDLE_VOTE, 'on=0']);
  });

  test('stages tiles in the VTCM that it gets, reports the overflow, and computes the same on any board', async () => {
    const wide = await openModel(await generateModel({ family: 'llama', type: 'Q4_1', blocks: 1, feedForward: 2048 }));
    // The widest tile, widened: a vector of exponents and 32 pairs of 18 vectors.
    const tileBytes = (1 + 32 * 18) * 128;
    const results: Float32Array[] = [];
    for (const [units, freeKb, granted, staged] of [
      [1, 2048, 2048, 7],
      [4, 256, 256, 6],
      [8, 0, 0, 0],
    ]) {
      const board = new EmulatedBoard({
        HEXLING_HTP_EMULATOR_UNITS: String(units),
        HEXLING_HTP_EMULATOR_FREE_VTCM_KB: String(freeKb),
      });
      const { backend, capabilities } = await board.load(wide);
      const { output, counters } = await backend.run(wholeModel(wide, 0, 11));
      expect(board.log('thread')).toHaveLength(units - 1);
      expect(capabilities.facts).toMatchObject({ vtcm_bytes: granted * 1024, hvx_units: units });
      expect(backend.layerFacts(1).vtcm_overflow_bytes).toBe(Math.max(0, units * tileBytes - granted * 1024));
      expect(counters.staged_products).toBe(staged);
      expect(counters.runs_short_of_vtcm).toBe(staged < 7 ? 1 : 0);
      const holdings = board.log('vtcm');
      expect(holdings.at(-1) ?? 'held=0').toBe('held=0');
      await backend.run(wholeModel(wide, 11));
      expect(board.log('vtcm'), 'a decode step takes none').toEqual(holdings);
      results.push(output);
    }
    for (const result of results.slice(1)) assertIdentical(result, results[0]);
  });

  test('keeps a byte rate by sleeping on the DSP, within the one call', async () => {
    const board = new EmulatedBoard();
    const { backend } = await board.load(model);
    const bytes = model.layers.reduce((sum, layer) => sum + bytesPerStep(layer), 0);
    const start = performance.now();
    await backend.run({ ...wholeModel(model, 0), bytesPerSecond: bytes });
    expect(performance.now() - start).toBeGreaterThan(999);
    expect(board.log('sleep').length).toBeGreaterThan(1);
    expect(board.log('call').filter((method) => method === RUN)).toHaveLength(1);
  });

  test.each([
    [1, 1],
    [3, 6],
  ])('under a byte rate, %i workers read a matrix in slices for %i rows, to the same result', async (units, rows) => {
    const data = new CaseData('slices', scratchFolder());
    const weight = data.randomWeight('Q4_0', 96, 1000);
    const product = { op: 'matmul', input: 'x', output: 'y', weight } as const;
    const layer = defineLayer(1, 'head', 96, [product, { ...product, accumulate: true }]);
    const board = new EmulatedBoard({ HEXLING_HTP_EMULATOR_UNITS: String(units) });
    const { backend } = await board.load({ ...model, layers: [layer] });
    const request = { ...wholeModel(model, 0, rows), first: 1, last: 1, input: data.grid(rows, 96) };
    // 10 ms pay for six and a half of a matrix's 32 tiles, so it takes six slices.
    const bytesPerSecond = 100 * 6.5 * 32 * storedBytes('Q4_0', 96);
    // The capped run is first, so that it finds no results left in the scratch.
    const capped = await backend.run({ ...request, bytesPerSecond });
    const sleeps = board.log('sleep');
    const free = await backend.run(request);
    assertIdentical(capped.output, free.output);
    expect([capped.counters.matrix_slices, free.counters.matrix_slices]).toEqual([12, 12 + 2]);
    // Read in one burst, the layer would be followed by one sleep of 100 ms.
    for (const sleep of sleeps) expect(Number(sleep.split('=')[1])).toBeLessThan(20_000);
    expect(board.log('sleep')).toEqual(sleeps);
    expect(board.log('call').filter((method) => method === RUN)).toHaveLength(2);
  });

  test('a split of many layers gives what they give one at a time', async () => {
    const shape = { blocks: 14, width: 32, feedForward: 32, heads: 1, kvHeads: 1 };
    const deep = await openModel(await generateModel({ family: 'llama', type: 'Q4_0', ...shape }));
    const { backend } = await new EmulatedBoard().load(deep);
    const request = wholeModel(deep, 0);
    let { input } = request;
    for (const { id } of deep.layers) input = (await backend.run({ ...request, first: id, last: id, input })).output;
    assertIdentical((await backend.run(request)).output, input);
  });

  test('refuses a stale DSP library by name, before it sends it any work', async () => {
    const folder = copyOfPlugin();
    const path = join(folder, LIBRARY_FILE);
    const library = readFileSync(path, 'latin1');
    const build = /[0-9a-f]{16}(?=\0{16})/.exec(library)?.[0] as string;
    writeFileSync(path, library.replaceAll(build, '0123456789abcdef'), 'latin1');
    const board = new EmulatedBoard();
    await expect(board.backend('htp', { folders: [folder] }).open(SESSION)).rejects.toThrow(
      `${path} is stale: it is build 0123456789abcdef, and the plugin needs ${build}`,
    );
    expect(board.log('call')).toEqual(['method=2']);
  });

  test('refuses heads that are too wide for it, and goes on', async () => {
    const shape = { family: 'qwen3', type: 'Q8_0', blocks: 1, heads: 1, kvHeads: 1, headSize: 544 } as const;
    const { layers } = await openModel(await generateModel(shape));
    const { backend } = await new EmulatedBoard().load({ ...model, layers: [layers[0]] });
    await expect(backend.load(layers[1])).rejects.toThrow('heads of 544 values, and htp runs up to 512');
    expect((await backend.run({ ...wholeModel(model, 0), last: 0 })).counters.mappings).toBe(1 + 3);
  });
});
