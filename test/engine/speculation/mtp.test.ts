import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { MtpDrafter } from '../../../agent/engine/speculation/mtp-drafter.js';
import { layersToDraft, MtpRunner } from '../../../agent/engine/speculation/mtp-runner.js';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { writeGguf } from '../../../agent/model/gguf/writer.js';
import { openModel } from '../../../agent/model/model.js';
import { batchOf } from '../../../agent/runtime/batch.js';
import { memoryNeed } from '../../../agent/runtime/memory.js';
import { hasPocl, POCL } from '../../plugins/opencl/devices.js';
import { ORACLE_TOKENS, writeCheckpoint } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { PLAIN, testEngine, visible } from '../../support/engines.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { modelContents } from '../../support/generated-model.js';
import { predictableModel } from '../../support/predictable-model.js';
import { openStepper } from '../../support/stepper.js';

const { cases } = JSON.parse(readFileSync(new URL('oracle/drafts.json', import.meta.url), 'utf8'));
const SPEC = { family: 'qwen35', type: 'Q8_0', mtp: true } as const;
const REQUEST = { prompt: { text: 'The quick brown fox' }, maxTokens: 41, temperature: 0, logprobs: 2 };
const MTP = { speculation: 'mtp', draftTokens: 3 } as const;

describe('drafts agree with those of transformers', () => {
  async function open({ ownHead = false, ...options } = {}) {
    const folder = writeCheckpoint(scratchFolder(), 'qwen35');
    await convertModel(folder, join(folder, 'model.gguf'), 'F32');
    const model = await openModel(join(folder, 'model.gguf'), { context: 64 });
    // The same matrix under another name, as if the file had a head for the block.
    if (ownHead) model.mtp.head.ops[1].weight = { ...model.mtp.head.ops[1].weight, name: 'shared_head_head' };
    expect(layersToDraft(model.mtp, model.layers)).toHaveLength(ownHead ? 2 : 1);
    const stepper = await openStepper(model, { threads: 1, chunk: 8, placement: 'cpu', ...options });
    onTestFinished(() => stepper.close());
    const block = new MtpRunner(model.mtp, stepper.runner);

    async function expectDrafts(window: number, every = 1) {
      const drafter = new MtpDrafter(block, 0, window);
      const chosen = cases.filter((each) => each.window === window && each.length % every === 0);
      let read = 0;
      for (const { length, draft } of chosen) {
        const { hidden } = await stepper.run({ ...batchOf(ORACLE_TOKENS, read, length - 1, 0), wantsHidden: true });
        drafter.observe(read, hidden);
        read = length - 1;
        const guess = () => drafter.draft(ORACLE_TOKENS.slice(0, length), 3);
        const first = await guess();
        // A fault cuts a draft short.
        const isCut = first.length < 3 && stepper.status().quarantined.length > 0;
        expect(isCut ? await guess() : first, `after ${length} tokens`).toEqual(draft);
      }
      expect(chosen.length).toBeGreaterThan(2);
      return chosen.length;
    }
    return { stepper, expectDrafts };
  }

  it('token by token, after several tokens at once, and in a window', async () => {
    const { expectDrafts } = await open();
    await expectDrafts(1024);
    await expectDrafts(1024, 11);
    await expectDrafts(16);
  });

  it('through a head of their own', async () => (await open({ ownHead: true })).expectDrafts(1024, 5));

  it.skipIf(!hasPocl)('as one chain on OpenCL', async () => {
    const { stepper, expectDrafts } = await open({
      placement: 'opencl:3-head',
      plugins: { env: POCL },
      activations: 'f32',
    });
    await expectDrafts(1024, 11);
    const runs = () => stepper.backends().find(({ name }) => name === 'opencl').counters.runs;
    const before = runs();
    // For each, one call for the step and its hidden states, and one for the three tokens.
    const drafts = await expectDrafts(1024, 5);
    expect(runs() - before).toBe(2 * drafts);
  });

  it('when the plugin that holds the block crashes in a draft', async () => {
    const plugins = faultyPlugin({ fault: 'crash', at: 19 });
    const { stepper, expectDrafts } = await open({ placement: 'faulty:head', plugins });
    await expectDrafts(1024);
    expect(stepper.placement).not.toContain('faulty');
  });
});

it.each([
  ['all accepted', () => predictableModel(SPEC), 0.99, 1],
  ['partly accepted', () => predictableModel(SPEC, 0.3), 0.1, 0.9],
  ['rejected', async () => SPEC, 0, 0.1],
])('an answer is the same with drafts that are %s', async (_, model, least, most) => {
  const expected = await (await testEngine(await model(), PLAIN)).generate(REQUEST);
  const engine = await testEngine(await model(), { ...MTP, draftWindow: 16 });
  for (const answer of [
    await engine.generate(REQUEST),
    ...(await Promise.all([1, 2].map(() => engine.generate(REQUEST)))),
  ]) {
    expect(visible(answer)).toEqual(visible(expected));
    expect(answer.speculation.accepted / answer.speculation.drafted).toBeGreaterThanOrEqual(least);
    expect(answer.speculation.accepted / answer.speculation.drafted).toBeLessThanOrEqual(most);
  }
});

it.each([
  ['split over two sessions', { placement: 'faulty:0-1,faulty.1:2-head' }, {}],
  ['on a plugin that takes 3 rows at a time', { placement: 'faulty' }, { capabilities: { maxRows: 3 } }],
  [
    'when the head is on a plugin without attention',
    { placement: 'faulty:head' },
    { capabilities: { ops: ['norm', 'matmul'] } },
  ],
])('drafts stay right %s', async (_, options, settings) => {
  const engine = await testEngine(await predictableModel(SPEC), {
    ...MTP,
    ...options,
    plugins: faultyPlugin(settings),
  });
  expect((await engine.generate(REQUEST)).speculation).toEqual({ drafted: 30, judged: 30, accepted: 30 });
  expect(engine.events).toEqual([]);
});

it('the block counts against a memory limit, and gives way to one that only the model fits', async () => {
  const path = await predictableModel(SPEC);
  const engine = await testEngine(path, { ...MTP, parallel: 1, cacheMb: 0 });
  const model = await openModel(path, { context: 256 });
  const session = { context: 256, slots: 1, maxRows: 128, maxOutputs: 8, threads: 1, activations: 'int8' } as const;
  const withBlock = memoryNeed(
    { ...model, layers: [...model.layers, ...layersToDraft(model.mtp, model.layers)] },
    session,
  );
  const drop = vi.spyOn(CpuBackend.prototype, 'drop');
  onTestFinished(() => drop.mockRestore());
  const draftedUnder = async (bytes: number) => {
    await engine.configure({ memoryMb: bytes / 1e6 });
    return (await engine.generate(REQUEST)).speculation.drafted;
  };
  expect(await draftedUnder(withBlock + 1)).toBe(30);
  drop.mockClear();
  expect(await draftedUnder(withBlock - 1)).toBe(0);
  expect(drop.mock.calls).toEqual([[model.mtp.block.id]]);
  expect(engine.events).toMatchObject([{ type: 'model_warning', message: expect.stringContaining('no memory') }]);
  expect(await draftedUnder(withBlock + 1)).toBe(30);
});

it('a block without eh_proj is named, and the model runs without it', async () => {
  const engine = await testEngine({ ...SPEC, omit: ['blk.4.nextn.eh_proj.weight'] }, MTP);
  expect(engine.events.map(({ message }) => message)).toEqual([
    expect.stringMatching(/without the MTP block.*blk\.4\.nextn\.eh_proj\.weight is missing/),
    expect.stringMatching(/without mtp speculation.*use ngram or auto/),
  ]);
  expect(await engine.generate(REQUEST)).toMatchObject({ finishReason: 'length', speculation: { drafted: 0 } });
  expect(engine.status().batching.draftSources).toEqual([]);
});

it('a block that computes NaN is given up and unloaded, and costs no request', async () => {
  const { metadata, tensors } = modelContents({ ...SPEC, type: 'F32' });
  const joint = tensors.find(({ name }) => name.includes('eh_proj'));
  joint.data = () => [new Uint8Array(4 * joint.shape[0] * joint.shape[1]).fill(0xff)];
  const path = join(scratchFolder(), 'damaged.gguf');
  await writeGguf(path, { metadata, tensors });
  const engine = await testEngine(path, MTP);
  const unload = vi.spyOn(MtpRunner.prototype, 'unload');
  onTestFinished(() => unload.mockRestore());
  expect(await engine.generate(REQUEST)).toMatchObject({ finishReason: 'length', speculation: { drafted: 0 } });
  expect(unload).toHaveResolvedTimes(1);
  expect(engine.events).toMatchObject([{ type: 'model_warning', message: expect.stringContaining('MTP block') }]);
});
