// `model push` measures a model, and a device must reproduce that and pass the operator's checks.
import { closeSync, copyFileSync, openSync, readdirSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { probe } from '../../../agent/engine/probe.js';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { openModel } from '../../../agent/model/model.js';
import { blankTensorOf, judge } from '../../../agent/operator/push/judge.js';
import { runTrial } from '../../../agent/service/updates/trial.js';
import { useFleet } from '../../support/agent.js';
import { runCli, scratchFolder } from '../../support/cli.js';
import { tinyEmbedder } from '../../support/embedders.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { generateModel } from '../../support/generated-model.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { realModel } from '../../support/real-model.js';
import { tinyModel, updateScene } from '../../support/updates.js';
import { tinyWhisper } from '../../support/whisper.js';

const [chat, embedder, listener] = [
  await realModel('Q8_0'),
  await realModel('Q8_0', 'all-minilm-l6-v2'),
  await realModel('Q8_0', 'whisper-tiny'),
];

async function tried(modelPath: string, trial: object, options = {}) {
  const engine = await openEngine({ modelPath, placement: 'cpu', threads: 1, ...options });
  onTestFinished(() => engine.close());
  return runTrial(engine, engine.task, trial, {});
}

describe('the judge', () => {
  it.skipIf(!chat)('passes the default model, and not with a part zeroed', async () => {
    const judgement = await judge(chat, 'chat');
    expect(judgement.makesSense).toBe(true);
    await tried(chat, judgement, { kvType: 'int8' });
    const damaged = join(scratchFolder(), 'damaged.gguf');
    copyFileSync(chat, damaged);
    async function zeroed(megabytes: number) {
      const file = openSync(damaged, 'r+');
      writeSync(file, Buffer.alloc(1e6 * megabytes), 0, 1e6 * megabytes, 44e6);
      closeSync(file);
      return judge(damaged, 'chat');
    }
    expect(await zeroed(0.5)).toMatchObject({ makesSense: false, finding: expect.stringContaining('zero bytes') });
    expect(await zeroed(40)).toMatchObject({ makesSense: false, finding: expect.stringContaining('bits per byte') });
  });

  it.skipIf(!embedder)('tells a real embedding model from a random one, as does a device', async () => {
    const random = await tinyEmbedder(scratchFolder());
    const judgement = await judge(embedder, 'embed');
    expect([judgement.makesSense, (await judge(random, 'embed')).makesSense]).toEqual([true, false]);
    await tried(embedder, judgement);
    await expect(tried(random, judgement)).rejects.toThrow('not what the operator measured');
  });

  it.skipIf(!listener)('tells a real speech model from a random one, as does a device', async () => {
    const random = await tinyWhisper(scratchFolder());
    const judgement = await judge(listener, 'transcribe');
    expect([judgement.makesSense, (await judge(random, 'transcribe')).makesSense]).toEqual([true, false]);
    await expect(tried(random, judgement)).rejects.toThrow('not what the operator measured');
  });

  it.each([
    ['reserved', 3, undefined],
    ['normal', 1, 'token_embd.weight'],
  ])('judges zeros in the rows of %s tokens', async (_, type, blank) => {
    const types = ggufValue.array('i32', new Int32Array(4096).fill(1).fill(type, 1000, 3000));
    const path = join(scratchFolder(), 'zeros.gguf');
    const metadata = { 'tokenizer.ggml.token_type': types };
    copyFileSync(await generateModel({ family: 'llama', vocabSize: 4096, metadata }), path);
    const { offset, bytes } = (await openModel(path)).gguf.tensors.get('token_embd.weight');
    const [file, row] = [openSync(path, 'r+'), bytes / 4096];
    writeSync(file, Buffer.alloc(2000 * row), 0, 2000 * row, offset + 1000 * row);
    closeSync(file);
    expect(await blankTensorOf(path)).toBe(blank);
  });

  it.each([20, 64, 2048])('gives figures that a long-RoPE model reproduces at a context of %i', async (context) => {
    const path = await generateModel({ family: 'phi3' });
    const { probes } = await judge(path, 'chat');
    expect(probes[0].figures).not.toEqual(probes[1].figures);
    const engine = await openEngine({ modelPath: path, placement: 'cpu', threads: 1, context });
    onTestFinished(() => engine.close());
    const measured = await probe(engine, probes[0].tokens);
    expect(measured.figures).toEqual(probes[Number(context > 1024)].figures.slice(0, Math.max(0, context - 32)));
  });
});

describe("an operator's checks", () => {
  const schema = { enum: ['on', 'off'] };

  it.each([
    [{ cases: [{ prompt: 'x', schema, pattern: '^"o(n|ff)"$' }], min_tokens_per_second: 0.01 }, undefined],
    [
      {
        cases: [
          { prompt: 'x', schema },
          { prompt: 'x', schema, pattern: 'Paris' },
        ],
      },
      'case 2 of the checks does not match',
    ],
    [{ cases: [{ prompt: 'x', schema, max_tokens: 1 }] }, 'never ended'],
    [{ min_tokens_per_second: 1e9 }, 'the checks ask for 1000000000'],
  ])('%j', async (checks, failure) => {
    const outcome = await tried((await tinyModel(1)).path, { checks }).catch((error) => error);
    expect(outcome).toEqual(
      failure && expect.objectContaining({ code: 'invalid_model', message: expect.stringContaining(failure) }),
    );
  });

  it('refuse no speed before the accelerators have been measured', async () => {
    const { path } = await tinyModel(1);
    // Longer than a service waits for a profile at its start.
    const plugins = faultyPlugin({ fault: 'slow', during: 'load', slowMs: 4000 });
    const options = { placement: 'auto', prepareInBackground: true, plugins, cacheFolder: scratchFolder() };
    await expect(tried(path, { checks: { min_tokens_per_second: 1e9 } }, options)).rejects.toThrow('the checks ask');
    expect(readdirSync(join(options.cacheFolder, 'profiles')).join()).toMatch(/cpu-.*faulty-/);
  });
});

describe.skipIf(!MOSQUITTO)('model push', () => {
  const fleet = useFleet();

  it('reaches a device whose configured back end is quarantined, which keeps serving meanwhile', async () => {
    const { start, operator, next, ask, serving, observer, device } = await updateScene(fleet);
    await start({ placement: 'faulty' }, openEngine, faultyPlugin({ fault: 'crash' }));
    await ask();
    expect(await runCli(['model', 'push', '--force', next.path, ...operator])).toMatchObject({ status: 0 });
    expect(await serving()).toBe(next.name);
    expect(observer.on(`${device}/events`).map(({ type }) => type)).toContain('placement_abandoned');
    expect(observer.on(`${device}/events`).map(({ type }) => type)).not.toContain('model_unloaded');
  });

  it('publishes no model that makes no sense, and a device keeps its own when a check fails', async () => {
    const { start, operator, observer, root, next, old, serving } = await updateScene(fleet);
    await start();
    const refused = await runCli(['model', 'push', next.path, ...operator]);
    expect(refused).toMatchObject({ status: 1, stderr: expect.stringMatching(/makes no sense.*--force/) });
    expect(observer.on(`${root}/groups/all/model`)).toEqual([]);

    const checks = join(scratchFolder(), 'checks.json');
    writeFileSync(checks, '{"cases": [{"prompt": "The capital of France?", "pattern": "Paris", "max_tokens": 4}]}');
    const failed = await runCli(['model', 'push', next.path, '--force', '--checks', checks, ...operator]);
    expect(failed).toMatchObject({ status: 1, stdout: expect.stringMatching(/d1 +failed: .*case 1/) });
    expect(await serving()).toBe(old.name);
  });

  it('is not followed by a device that computes other figures', async () => {
    const { start, push, reaches, next, old, serving } = await updateScene(fleet);
    await start();
    await push(next, { trial: await judge(old.path, 'chat') });
    expect((await reaches('failed')).update.error.message).toContain('not what the operator measured');
    expect(await serving()).toBe(old.name);
    await push(next, { version: 2, trial: await judge(next.path, 'chat') });
    await reaches('active', 2);
  });
});
