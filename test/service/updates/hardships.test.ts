// Updates in a crowd, on a small disk and a bad link, and boards that are left without a model.
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { HexlingError } from '../../../agent/errors.js';
import { useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { QUICK_UPDATES, tinyModel, updateScene, webServer } from '../../support/updates.js';

const HOUR_MS = 3_600_000;
const world = vi.hoisted(() => ({ diskBytes: 1e12, longPauses: [] as { ms: number; end: () => void }[] }));

// A disk that holds only the folder asked about.
vi.mock('node:fs/promises', async (original) => ({
  ...(await original<object>()),
  async statfs(folder: string) {
    const used = readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);
    return { bavail: world.diskBytes - used, bsize: 1 };
  },
}));

// A pause of an hour or more lasts until the test ends it.
vi.mock('node:timers/promises', async (original) => {
  const real = await original<typeof import('node:timers/promises')>();
  const setTimeout: typeof real.setTimeout = (ms = 0, value, options) =>
    Promise.race([
      real.setTimeout(ms, value, options),
      new Promise<never>((end) => ms >= HOUR_MS && world.longPauses.push({ ms, end: end as () => void })),
    ]);
  return { ...real, setTimeout };
});

afterEach(() => {
  Object.assign(world, { diskBytes: 1e12, longPauses: [] });
  vi.restoreAllMocks();
});

describe.skipIf(!MOSQUITTO)('an update', () => {
  const fleet = useFleet();
  const UNWATCHED = { ...QUICK_UPDATES, probation_seconds: 0 };

  it.each([
    [0.25, 2 * HOUR_MS],
    [0.75, 6 * HOUR_MS],
  ])('waits %f of the stagger before its first request, and not at all for a file that is there', async (draw, ms) => {
    const { start, push, reaches, serving, old, next } = await updateScene(fleet);
    await start({ updates: { ...QUICK_UPDATES, stagger_seconds: 8 * 3600 } });
    vi.spyOn(Math, 'random').mockReturnValue(draw);
    const server = await webServer(next.bytes);
    await push(next, { source: server.url });
    const pause = await until(() => world.longPauses[0]);
    expect(pause.ms).toBe(ms);
    expect(await serving()).toBe(old.name);
    await reaches('waiting');
    expect(server.ranges).toEqual([]);
    pause.end();
    await reaches('active');
    await push(old, { version: 2 });
    await reaches('active', 2);
    expect(world.longPauses).toHaveLength(1);
  });

  it('deletes the previous model on a disk that holds two, if that makes room and no probation needs it', async () => {
    const { start, push, reaches, model, serving, next, folder } = await updateScene(fleet);
    const [third, fourth] = [await tinyModel(3), await tinyModel(4)];
    const has = ({ sha256 }: typeof next) => existsSync(join(folder, `models/${sha256}.gguf`));
    world.diskBytes = 32e6 + 2.5 * next.size;
    const onProbation = await start();
    await push(next);
    await reaches('active');
    await push(third, { version: 2 });
    await reaches('active', 2);
    await push(fourth, { version: 3 });
    expect((await reaches('failed', 3)).update.error.code).toBe('io_failed');
    await onProbation.stop();

    await start({ updates: UNWATCHED });
    await model(({ probation }) => probation === false);
    await push(fourth, { version: 4, size: 2 * next.size });
    await reaches('failed', 4);
    expect(has(next)).toBe(true);
    await push(fourth, { version: 5 });
    expect((await reaches('active', 5)).previous.sha256).toBe(third.sha256);
    expect([next, third, fourth].map(has)).toEqual([false, true, true]);
    expect(await serving()).toBe(fourth.name);
  });

  it('outlasts more outages than it has attempts, as long as each try gets further', async () => {
    const { start, push, model, next } = await updateScene(fleet);
    await start();
    const piece = Math.ceil(next.size / 5);
    const server = await webServer((response, request, count) => {
      if (count % 2 === 0) return void response.writeHead(403).end();
      const from = Number(/\d+/.exec(request.headers.range ?? '0'));
      const bytes = next.bytes.subarray(from, from + piece);
      response.writeHead(206, { 'content-range': `bytes ${from}-${from + bytes.length - 1}/${next.size}` }).end(bytes);
    });
    await push(next, { source: server.url });
    const { update } = await model(({ update }) => ['active', 'failed'].includes(update?.state));
    expect([update.state, server.ranges.length]).toEqual(['active', 9]);
  });

  it('tries a model again whose trial lacked memory beside the old one', async () => {
    const { start, push, model, serving, old, next } = await updateScene(fleet);
    let trials = 0;
    await start({}, async (options) => {
      const engine = await openEngine(options);
      if (options.modelPath !== old.path && trials++ === 0)
        engine.generate = () => Promise.reject(new HexlingError('out_of_memory', 'no room'));
      return engine;
    });
    await push(next);
    await model(({ update }) => ['active', 'failed'].includes(update?.state));
    expect(await serving()).toBe(next.name);
  });

  /** Starts a device that is dead in mid-load, as far as its record can tell. */
  async function dieInLoading({ start, folder }: Awaited<ReturnType<typeof updateScene>>, config: object) {
    const path = join(folder, 'models.json');
    let record = '';
    const started = start({ ...config }, () => {
      record ||= readFileSync(path, 'utf8');
      return Promise.reject(new Error('dead'));
    });
    await expect(started).rejects.toThrow('dead');
    writeFileSync(path, record);
  }

  it('is left when loading it keeps killing the agent, also long after its probation', async () => {
    const scene = await updateScene(fleet);
    const { start, push, model, old, next, observer, device } = scene;
    const config = { updates: UNWATCHED };
    const agent = await start(config);
    await push(next);
    await model(({ probation }) => probation === false);
    await agent.stop();
    for (let run = 0; run < 3; run++) await dieInLoading(scene, config);
    const opened: string[] = [];
    await start(config, (options) => {
      opened.push(options.modelPath);
      return openEngine(options);
    });
    expect(opened[0]).toBe(old.path);
    const event = await observer.next(`${device}/events`, ({ type }) => type === 'model_rolled_back');
    expect(event.message).toContain('died 3 times while loading');
  });

  it('mends a board whose configured model keeps killing it', async () => {
    const scene = await updateScene(fleet);
    const config = { updates: { ...QUICK_UPDATES, retry_seconds: 3600 } };
    for (let run = 0; run < 3; run++) await dieInLoading(scene, config);
    await scene.push(scene.next);
    await scene.start(config, (options) =>
      options.modelPath === scene.old.path ? Promise.reject(new Error('dead')) : openEngine(options),
    );
    expect(await scene.serving()).toBe(scene.next.name);
  });

  it('is awaited when a configured file that once loaded is gone, until that is back', async () => {
    const { start, ask, serving, observer, device, old } = await updateScene(fleet);
    const config = { model: join(scratchFolder(), 'mounted.gguf') };
    await expect(start(config)).rejects.toThrow('mounted.gguf');
    copyFileSync(old.path, config.model);
    await (await start(config)).stop();
    rmSync(config.model);
    const started = start(config);
    await observer.next(`${device}/events`, ({ type }) => type === 'model_awaited');
    expect(await ask()).toMatchObject({ code: 'unavailable', retryable: true });
    copyFileSync(old.path, config.model);
    await started;
    expect(await serving()).toBe(old.name);
  });
});
