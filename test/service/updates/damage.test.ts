// One flipped bit in a stored model, which still loads. Mosquitto and the real engine.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import type { Agent } from '../../../agent/service/agent.js';
import { useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { startHub } from '../../support/mock-hub.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { sha256Of, updateScene, webServer } from '../../support/updates.js';

const card = vi.hoisted(() => ({ delay: undefined as Promise<void> | undefined }));

// A card so slow that a check ends only when the test says so.
vi.mock('../../../agent/model/hub/digest.js', async (original) => {
  const real = await original<typeof import('../../../agent/model/hub/digest.js')>();
  const sha256IfReadable: typeof real.sha256IfReadable = async (...args) => {
    await card.delay;
    return real.sha256IfReadable(...args);
  };
  return { ...real, sha256IfReadable };
});

function flipBit(path: string): void {
  const bytes = readFileSync(path);
  bytes[bytes.length - 100] ^= 1;
  writeFileSync(path, bytes);
}

describe.skipIf(!MOSQUITTO)('a damaged model', () => {
  const fleet = useFleet();

  async function delivered(beforeDamage?: (agent: Agent) => Promise<unknown>) {
    const scene = await updateScene(fleet);
    const { start, push, reaches, next, folder, observer, device } = scene;
    const agent = await start();
    let isServing = true;
    const { url } = await webServer((response) =>
      isServing ? response.end(next.bytes) : response.writeHead(403).end(),
    );
    await push(next, { source: url });
    await reaches('active');
    const path = join(folder, `models/${next.sha256}.gguf`);
    await beforeDamage?.(agent);
    flipBit(path);
    const event = (wanted: string) => observer.next(`${device}/events`, ({ type }) => type === wanted);
    const closeServer = () => {
      isServing = false;
    };
    return { ...scene, agent, path, event, closeServer };
  }

  it('holds up no start, answers nothing, shows no hash, and is repaired by a push', async () => {
    const { agent, start, push, reaches, model, serving, observer, device, old, next, path, closeServer } =
      await delivered();
    await agent.stop();
    closeServer();
    let finishReading = () => {};
    card.delay = new Promise((resolve) => (finishReading = resolve));
    onTestFinished(() => finishReading());
    const { bootId } = await start();
    await observer.next(`${device}/status`, ({ state, boot_id }) => state === 'ready' && boot_id === bootId);
    await observer.publish(`${device}/prompt`, { id: 'early', prompt: 'hi', max_tokens: 2, acknowledge: true });
    await observer.next(`${device}/response/early`);
    expect(await model(({ version }) => version === 1)).not.toHaveProperty('sha256');
    finishReading();
    expect((await observer.final('early')).model).toBe(old.name);
    expect(await reaches('failed')).not.toHaveProperty('sha256');

    await push(next, { version: 2 });
    expect((await reaches('active', 2)).sha256).toBe(sha256Of(readFileSync(path)));
    expect(await serving()).toBe(next.name);
  });

  it.each([{}, { model: 'absent.gguf' }])('is fetched again after a start, also on probation (%j)', async (config) => {
    const { agent, start, event, model, serving, next, path, observer, device } = await delivered();
    await agent.stop();
    await start(config);
    await event('model_damaged');
    await model(({ sha256 }) => sha256 === next.sha256);
    expect(await serving()).toBe(next.name);
    expect(sha256Of(readFileSync(path))).toBe(next.sha256);
    await until(() => observer.on(`${device}/status`).at(-1).state === 'ready');
  });

  it('is repaired by a push while it serves, and keeps its way back', async () => {
    const { agent, push, reaches, old, next, path } = await delivered();
    const before = agent.models.all[0].loaded;
    await push(next, { version: 2 });
    expect(await reaches('active', 2)).toMatchObject({ sha256: next.sha256, previous: { sha256: old.sha256 } });
    expect(sha256Of(readFileSync(path))).toBe(next.sha256);
    expect(agent.models.all[0].loaded).not.toBe(before);
  });

  it('restarts the agent if layers are to be read from it again', async () => {
    const reload = (agent, threads: number) => agent.models.all[0].loaded.engine.configure({ threads });
    // The first checksums are taken in the background, and a reload waits for them.
    const { agent, event } = await delivered((agent) => reload(agent, 2));
    await expect(reload(agent, 1)).rejects.toThrow('has changed');
    await event('model_changed');
    expect(await agent.stopped).toBe(75);
  });

  it('restarts the agent when another is copied over it, and the prompt that met it is answered then', async () => {
    const { start, old, next, serving } = await updateScene(fleet);
    const config = { model: join(scratchFolder(), 'own.gguf') };
    writeFileSync(config.model, old.bytes);
    const agent = await start(config);
    expect(await serving()).toBe(old.name);
    writeFileSync(config.model, next.bytes);
    const answeredBy = serving();
    expect(await agent.stopped).toBe(75);
    await start(config);
    expect(await answeredBy).toBe(next.name);
  });

  it('is not loaded again after it was unloaded, and is fetched again', async () => {
    const { agent, event, model, next, path, old, closeServer, serving } = await delivered();
    closeServer();
    await agent.models.change(() => agent.models.all[0].unload());
    expect(await serving()).toBe(old.name);
    await event('model_damaged');
    expect(await model(({ update }) => update.state === 'failed')).not.toHaveProperty('sha256', next.sha256);
    expect(existsSync(path)).toBe(false);
  });

  it('is no fallback for itself when it is the configured file', async () => {
    const { start, push, reaches, model, old, observer, device } = await updateScene(fleet);
    const config = { model: join(scratchFolder(), 'own.gguf') };
    writeFileSync(config.model, old.bytes);
    const agent = await start(config);
    await push(old);
    await reaches('active');
    await agent.stop();
    flipBit(config.model);
    const again = await start(config);
    await observer.next(`${device}/events`, ({ type }) => type === 'model_awaited');
    await model(({ sha256 }) => sha256 === old.sha256);
    const path = await until(() => again.models.statuses()[0]?.modelPath);
    expect(sha256Of(readFileSync(path))).toBe(old.sha256);
  });

  it('is pulled again if it came from the hub', async () => {
    const { start, serving, next } = await updateScene(fleet);
    const hub = await startHub({ 'm.gguf': next.bytes });
    vi.stubEnv('HF_ENDPOINT', hub.url);
    onTestFinished(() => void vi.unstubAllEnvs());
    const config = { model: 'hf:o/r', trust_key_files: [] };
    const agent = await start(config);
    await serving();
    const path = agent.models.statuses()[0]?.modelPath as string;
    await agent.stop();
    flipBit(path);
    await start(config);
    await serving();
    expect([hub.downloads.length, sha256Of(readFileSync(path))]).toEqual([2, next.sha256]);
  });
});
