// Several models on one device: Mosquitto, the real engine, and real plugin processes.
import { copyFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { loadConfig } from '../../../agent/service/config/load.js';
import { configuredModels } from '../../../agent/service/config/models.js';
import { useFleet } from '../../support/agent.js';
import { runCli, scratchFolder } from '../../support/cli.js';
import { tinyEmbedder } from '../../support/embedders.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { tinyModel, updateScene } from '../../support/updates.js';

/** A tiny model needs about 70 MB, nearly all of it headroom. */
const ROOM_FOR_ONE = { memory_mb: 110 };

describe.skipIf(!MOSQUITTO)('a device with several models', () => {
  const fleet = useFleet();

  async function scene() {
    const parts = await updateScene(fleet);
    const { old, next, observer, device, reported } = parts;
    const both = { model: undefined, models: [`a=${old.path}`, `b=${next.path}`], policy: { require_signed: false } };
    const events = (type: string) => observer.on(`${device}/events`).filter((event) => event.type === type);
    const loaded = () => reported().models.flatMap(({ name, loaded }) => (loaded ? name : []));
    async function apply(policy: object, version = 1) {
      await observer.publish(`${device}/policy`, { version, ...policy }, { retain: true });
      await until(() => reported().policy?.version === version || reported().policy?.refused);
      return reported().policy.refused;
    }
    const operate = async (...words: string[]) => {
      const run = await runCli(['model', ...words, ...parts.operator, '--grace', '5']);
      expect(run.status, run.stderr).toBe(0);
    };
    return { ...parts, both, events, loaded, apply, operate };
  }

  it('answers with the one that is named, and lists them', async () => {
    const { start, both, ask, serving, reported, old, next } = await scene();
    await start(both);
    expect(await ask('b')).toMatchObject({ model: 'b', model_sha256: next.sha256 });
    expect([await serving(), await serving('any'), await serving('a')]).toEqual(['a', 'a', 'a']);
    const message = expect.stringMatching(/"c".*"a", "b"/);
    expect(await ask('c')).toMatchObject({ code: 'model_not_found', retryable: false, message });
    expect(reported().models).toMatchObject([
      { name: 'a', task: 'chat', sha256: old.sha256, context: expect.any(Number) },
      { name: 'b', task: 'chat', sha256: next.sha256 },
    ]);
  });

  it('answers under any name while it has one', async () => {
    const { start, ask, old } = await scene();
    await start();
    expect(await ask('gpt-4o')).toMatchObject({ model: old.name, model_sha256: old.sha256 });
  });

  it('refuses to start with two that call themselves the same', async () => {
    const { start, old } = await scene();
    const twin = join(scratchFolder(), 'twin.gguf');
    copyFileSync(old.path, twin);
    await expect(start({ model: undefined, models: [old.path, twin] })).rejects.toThrow('NAME=MODEL');
  });

  it('takes an embedding model only under a name', async () => {
    const { start, operate, operator, reported, serving, old } = await scene();
    const path = await tinyEmbedder(scratchFolder());
    await start();
    const plain = await runCli(['model', 'push', '--force', path, ...operator]);
    expect(plain).toMatchObject({ status: 2, stderr: expect.stringContaining('--as NAME') });
    await operate('push', '--force', path, '--as', 'search');
    expect(reported().models).toMatchObject([{ task: 'chat' }, { name: 'search', task: 'embed' }]);
    expect(await serving()).toBe(old.name);
  });

  it('adds, replaces, rolls back and withdraws one by its name, also across a restart', async () => {
    const { start, operate, ask, serving, reported, old, next, folder } = await scene();
    const third = await tinyModel(3);
    const name = 'a/b #1';
    const hashOf = async (model?: string) => (await ask(model)).model_sha256;
    const agent = await start();
    await operate('push', '--force', next.path, '--as', name);
    await operate('push', '--force', third.path, '--as', name);
    expect([await hashOf(), await hashOf(name)]).toEqual([old.sha256, third.sha256]);
    expect(reported().updates[name]).toMatchObject({ probation: true, previous: { sha256: next.sha256 } });
    await agent.stop();
    await start();
    await operate('rollback', '--as', name);
    await operate('push', '--force', third.path);
    expect([await hashOf(), await hashOf(name)]).toEqual([third.sha256, next.sha256]);
    await operate('withdraw', '--as', name);
    await until(() => reported().models.length === 1);
    expect(await serving(name)).toBe(third.name);
    const [own] = readdirSync(folder).filter((each) => /^models-\w+$/.test(each));
    await until(() => readdirSync(join(folder, own)).length === 0);
  });

  it('lets a push with or without its name replace the first, which keeps that name', async () => {
    const { start, both, operate, ask, old, next } = await scene();
    const third = await tinyModel(3);
    await start(both);
    await operate('push', '--force', third.path, '--as', 'a');
    expect(await ask()).toMatchObject({ model: 'a', model_sha256: third.sha256 });
    await operate('push', '--force', old.path);
    expect(await ask('a')).toMatchObject({ model: 'a', model_sha256: old.sha256 });
    expect(await ask('b')).toMatchObject({ model_sha256: next.sha256 });
  });

  it('keeps each pushed file under its name when the configuration changes their order', async () => {
    const { start, both, operate, ask, old } = await scene();
    const [third, fourth] = [await tinyModel(3), await tinyModel(4)];
    const hashes = () => Promise.all(['any', 'a', 'b'].map(async (model) => (await ask(model)).model_sha256));
    const agent = await start(both);
    await operate('push', '--force', third.path, '--as', 'a');
    await operate('push', '--force', fourth.path, '--as', 'b');
    await agent.stop();
    await start({ ...both, models: both.models.toReversed() });
    expect(await hashes()).toEqual([fourth.sha256, third.sha256, fourth.sha256]);
    await operate('rollback', '--as', 'a');
    expect(await hashes()).toEqual([fourth.sha256, old.sha256, fourth.sha256]);
  });

  it('keeps a pushed model whose name another file comes to give itself', async () => {
    const { start, operate, ask, next } = await scene();
    const third = await tinyModel(3);
    const agent = await start();
    await operate('push', '--force', third.path, '--as', next.name);
    await operate('push', '--force', next.path);
    await agent.stop();
    await start();
    expect([(await ask()).model_sha256, (await ask(next.name)).model_sha256]).toEqual([next.sha256, third.sha256]);
  });

  it("takes no manifest that was signed for another model's name", async () => {
    const { start, both, operate, observer, root, reported, ask, next } = await scene();
    await start(both);
    await operate('push', '--force', (await tinyModel(3)).path, '--as', 'a');
    const all = `${root}/groups/all`;
    await observer.publish(`${all}/model/b`, observer.on(`${all}/model/a`)[0]);
    const [refusal] = await until(() => reported().model.refused);
    expect(refusal).toMatchObject({ target: `${all}/model/b`, code: 'untrusted' });
    expect(await ask('b')).toMatchObject({ model_sha256: next.sha256 });
  });

  it('serves the others while one that has worked is gone', async () => {
    const { start, both, ask, serving, old, next } = await scene();
    const mounted = join(scratchFolder(), 'mounted.gguf');
    const config = { ...both, models: [`a=${old.path}`, `b=${mounted}`], trust_key_files: [] };
    await expect(start(config)).rejects.toThrow('mounted.gguf');
    copyFileSync(next.path, mounted);
    await (await start(config)).stop();
    rmSync(mounted);
    const agent = await start(config);
    expect([await serving('a'), await ask('b')]).toMatchObject(['a', { code: 'unavailable', retryable: true }]);
    copyFileSync(next.path, mounted);
    await until(() => agent.models.inForce.length === 2);
    expect(await serving('b')).toBe('b');
  });

  it('does the same when the file of an unloaded one is gone', async () => {
    const { start, both, ask, serving, old, next } = await scene();
    const mounted = join(scratchFolder(), 'mounted.gguf');
    copyFileSync(next.path, mounted);
    const { models } = await start({ ...both, models: [`a=${old.path}`, `b=${mounted}`] });
    await models.change(() => models.all[1].unload());
    rmSync(mounted);
    expect([await ask('b'), await serving('a')]).toMatchObject([{ code: 'unavailable' }, 'a']);
    await expect(models.use({ task: 'chat', name: 'b' }, {}, async () => 1)).rejects.toThrow('cannot load');
    copyFileSync(next.path, mounted);
    await until(() => models.inForce.length === 2);
    expect(await serving('b')).toBe('b');
  });

  it('unloads the least recently used under a memory limit, and loads it again on demand', async () => {
    const { start, both, apply, ask, loaded, events } = await scene();
    await start(both);
    const greedy = (model: string) => ask(model, { temperature: 0, max_tokens: 8 });
    const before = [(await greedy('a')).text, (await greedy('b')).text];
    expect(await apply({ limits: ROOM_FOR_ONE })).toBeUndefined();
    await until(() => loaded().join() === 'b');
    const answers = await Promise.all(['a', 'b', 'a', 'b'].map(greedy));
    expect(answers.map(({ text }) => text)).toEqual([...before, ...before]);
    expect(loaded()).toHaveLength(1);
    // A limit that neither fits under unloads nothing.
    const unloads = events('model_unloaded').length;
    expect(await apply({ limits: { memory_mb: 20 } }, 2)).toMatchObject([{ key: 'limits.memory_mb' }]);
    expect(events('model_unloaded')).toHaveLength(unloads);
  });

  it('refuses a memory limit that would shut out a model which is unloaded', async () => {
    const { start, both, apply, serving, old } = await scene();
    const deep = await tinyModel(1, { blocks: 8 });
    const { models } = await start({ ...both, models: [`a=${old.path}`, `b=${deep.path}`] });
    const [a, b] = models.all.map(({ file }) => file.leastBytes / 1e6);
    await models.change(() => models.all[1].unload());
    const refused = await apply({ limits: { memory_mb: Math.floor((a + b) / 2) } });
    expect(refused).toMatchObject([{ key: 'limits.memory_mb', message: expect.stringContaining('b needs') }]);
    expect(await serving('b')).toBe('b');
  });

  it('takes a policy while none is loaded', async () => {
    const { start, both, apply } = await scene();
    const { models } = await start(both);
    for (const model of models.all) await models.change(() => model.unload());
    expect(await apply({ limits: { tokens_per_second: 20 } })).toBeUndefined();
  });

  it('is not told to withdraw a name that was never pushed', async () => {
    const { start, operator } = await scene();
    await start();
    const run = await runCli(['model', 'withdraw', '--as', 'typo', ...operator]);
    expect(run).toMatchObject({ status: 1, stderr: expect.stringContaining('No model was pushed as "typo"') });
  });

  it('runs a later model on auto where the placement does not suit it', async () => {
    const { start, both, serving, events, next } = await scene();
    const deep = await tinyModel(1, { blocks: 6 });
    await start({ ...both, models: [`a=${deep.path}`, `b=${next.path}`], placement: 'cpu:5' });
    expect(await serving('b')).toBe('b');
    await until(() => events('placement_abandoned').length > 0);
  });

  it('keeps one limit for both together', async () => {
    const { start, both, apply, ask } = await scene();
    await start(both);
    await apply({ limits: { tokens_per_second: 20 } });
    const since = performance.now();
    const answers = await Promise.all(['a', 'b'].map((model) => ask(model, { max_tokens: 20, temperature: 0 })));
    const tokens = answers[0].usage.completion_tokens + answers[1].usage.completion_tokens;
    // A busy machine can only make it slower. A limit for each would allow twice this rate.
    expect(tokens).toBe(40);
    expect((1000 * tokens) / (performance.now() - since)).toBeLessThan(25);
  });

  it('keeps one bandwidth limit for both together', async () => {
    const { start, both, apply, ask, old } = await scene();
    await start(both);
    // A step reads all of the file but its embedding table, which is under a tenth of it.
    const stepBytes = 0.9 * old.size;
    await apply({ speculation: 'off', limits: { bandwidth_mb_per_second: (20 * stepBytes) / 1e6 } });
    const since = performance.now();
    const answers = await Promise.all(['a', 'b'].map((model) => ask(model, { max_tokens: 20, temperature: 0 })));
    expect(answers.map(({ usage }) => usage.completion_tokens)).toEqual([20, 20]);
    expect(40_000 / (performance.now() - since)).toBeLessThan(25);
  });

  it('loses no answer of either when a plugin dies under both', async () => {
    const { start, both, ask, events } = await scene();
    const answers = () => Promise.all(['a', 'b'].map((model) => ask(model, { max_tokens: 24, temperature: 0 })));
    const agent = await start(both);
    const expected = (await answers()).map(({ text }) => text);
    await agent.stop();
    await start({ ...both, placement: 'faulty:0-1' }, openEngine, faultyPlugin({ fault: 'crash', at: 12 }));
    expect((await answers()).map(({ text }) => text)).toEqual(expected);
    await until(() => events('backend_fault').length > 0);
    expect(events('backend_fault')).toHaveLength(1);
  });
});

describe('the models of a configuration', () => {
  const folder = scratchFolder();
  const file = join(folder, 'hexling.yaml');
  async function read(text: string, flags = {}) {
    writeFileSync(file, text);
    onTestFinished(() => rmSync(file, { force: true }));
    return configuredModels(await loadConfig({ file, flags, env: {} }));
  }

  it('are found beside the file, with or without a name', async () => {
    writeFileSync(join(folder, 'lr=0.1.gguf'), '');
    expect(await read('models: [chat=m.gguf, big = hf:o/r:Q4_0, lr=0.1.gguf]')).toEqual([
      { name: 'chat', spec: join(folder, 'm.gguf') },
      { name: 'big', spec: 'hf:o/r:Q4_0' },
      { spec: join(folder, 'lr=0.1.gguf') },
    ]);
  });

  it('are replaced by a flag under either key', async () => {
    expect(await read('models: [a, b]', { model: 'c' })).toEqual([{ spec: 'c' }]);
    expect(await read('model: a', { models: ['b', 'c'] })).toHaveLength(2);
  });

  it.each([
    ['models: [a=x, a=y]', 'twice'],
    ['models: [any=x]', 'cannot be called'],
    ['models: []', '1 to 32'],
    ['{model: x, models: [y]}', 'Keep one'],
  ])('%s is refused', (text, words) => expect(read(text)).rejects.toThrow(words));
});
