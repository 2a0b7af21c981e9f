import { existsSync, readdirSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { HexlingError } from '../../../agent/errors.js';
import { sizeOf } from '../../../agent/model/disk.js';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { useFleet } from '../../support/agent.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import {
  inSeconds,
  QUICK_UPDATES,
  sendHalf,
  sendRange,
  sha256Of,
  testKey,
  tinyModel,
  updateScene,
  webServer,
} from '../../support/updates.js';

describe.skipIf(!MOSQUITTO)('model updates', () => {
  const fleet = useFleet();
  const filesIn = (folder: string) => readdirSync(join(folder, 'models')).sort();

  it('pass through each state while prompts are answered, keep one model, and outlive a restart', async () => {
    const { start, push, reaches, serving, observer, device, old, next, folder, model } = await updateScene(fleet);
    const agent = await start();
    await push(next);
    const answers = [await serving()];
    while (answers.at(-1) === old.name) answers.push(await serving());
    expect(answers.at(-1)).toBe(next.name);
    expect(await reaches('active')).toMatchObject({
      name: next.name,
      sha256: next.sha256,
      probation: true,
      previous: { sha256: old.sha256 },
    });
    const states = () => observer.on(`${device}/events`).flatMap(({ state }) => state ?? []);
    await until(() => states().includes('active'));
    expect(states()).toEqual(['waiting', 'downloading', 'verifying', 'loading', 'trial', 'switching', 'active']);

    const [third, fourth] = [await tinyModel(3), await tinyModel(4)];
    await push(third, { version: 2 });
    await reaches('active', 2);
    await push(fourth, { version: 3 });
    await reaches('active', 3);
    expect(filesIn(folder)).toEqual([`${third.sha256}.gguf`, `${fourth.sha256}.gguf`].sort());
    expect(existsSync(old.path)).toBe(true);

    await agent.stop();
    // Clean stops are no crash loop.
    for (let run = 0; run < 3; run++) await (await start()).stop();
    await start({ updates: { probation_seconds: 0 } });
    expect(await serving()).toBe(fourth.name);
    expect((await model(({ probation }) => probation === false)).refused).toBeUndefined();
  });

  it('follow the device over its groups over all, and only a signed withdrawal lets go', async () => {
    const { start, push, model, observer, root, device, next, keys, old } = await updateScene(fleet);
    const [forAll, forLab] = [await tinyModel(3), await tinyModel(4)];
    await push(forAll, { version: 9 }, `${root}/groups/all`);
    await push(forLab, { version: 5 }, `${root}/groups/lab`);
    await start({ groups: ['lab'] });
    expect((await model(({ sha256 }) => sha256 === forLab.sha256)).previous.sha256).toBe(old.sha256);
    await push(next);
    await model(({ sha256 }) => sha256 === next.sha256);
    await observer.publish(`${device}/model`, '', { retain: true });
    await push(forAll, { version: 10 }, `${root}/groups/all`);
    expect((await model(({ accepted }) => accepted[`${root}/groups/all`] === 10)).desired).toBe(device);
    const withdrawal = { version: 2, expires: inSeconds(60), withdrawn: true };
    await observer.publish(`${device}/model`, await sign(withdrawal, { kind: 'model', target: device }, keys.key));
    await model(({ sha256 }) => sha256 === forLab.sha256);
  });

  it('wait outside a rollout, and drop a download that a newer manifest replaces', async () => {
    const { start, push, reaches, next, folder } = await updateScene(fleet);
    await start();
    const server = await webServer((response) => sendHalf(next.bytes, response));
    await push(next, { rollout: 0, source: server.url });
    await reaches('held');
    expect(server.ranges).toEqual([]);
    await push(next, { version: 2, source: server.url });
    await until(() => server.ranges.length);
    const third = await tinyModel(3);
    await push(third, { version: 3 });
    await reaches('active', 3);
    expect(filesIn(folder)).toEqual([`${third.sha256}.gguf`]);
  });

  it('are refused, with the reason, if unsigned, foreign, expired, malformed or older', async () => {
    const { start, push, model, reaches, serving, observer, device, old, next } = await updateScene(fleet);
    const refusal = (text: string) => model(({ refused }) => refused?.[0].message.includes(text));
    const keyless = await start({ trust_key_files: [] });
    await push(next, { expires: inSeconds(-1) });
    await refusal('trusts no key');
    await keyless.stop();
    const agent = await start();
    await refusal('expired at');
    await push(next, {}, device, (await testKey()).key);
    await refusal('does not trust');
    await observer.publish(`${device}/model`, { version: 1, sha256: next.sha256 });
    await refusal('is not signed');
    await push(next, { sha256: '../x' });
    await refusal('sha256 must be');
    expect(await serving()).toBe(old.name);

    await push(next, { version: 5 });
    expect((await reaches('active', 5)).refused).toBeUndefined();
    await push(old, { version: 5 });
    await refusal('has version 5');
    await agent.stop();
    await push(old, { version: 4 });
    await start();
    await refusal('has version 4');
    expect(await serving()).toBe(next.name);
  });

  it('are not locked out by the version of a key that is no longer trusted', async () => {
    const { start, push, reaches, device, old, next, keys } = await updateScene(fleet);
    const stolen = await testKey();
    const agent = await start({ trust_key_files: [keys.public_key, stolen.public_key] });
    await push(next, { version: Number.MAX_SAFE_INTEGER }, device, stolen.key);
    await reaches('active', Number.MAX_SAFE_INTEGER);
    await agent.stop();
    await start();
    await push(old);
    expect((await reaches('active')).sha256).toBe(old.sha256);
  });

  it('fail for good, and leave no file, on wrong bytes or a model that does not work', async () => {
    const { start, push, reaches, serving, old, next, folder } = await updateScene(fleet);
    const agent = await start();
    const junk = Buffer.alloc(next.size, 7);
    const mute = await tinyModel(5, { metadata: { 'tokenizer.chat_template': null } });
    const cases = [
      { bytes: junk, error: /does not match its sha256/, requests: 2 },
      { bytes: Buffer.concat([next.bytes, junk]), error: /bytes, not the \d+ announced/, requests: 2 },
      { bytes: Buffer.from('<!DOCTYPE html><p>Sign in'), error: /web page/, requests: 2 },
      { bytes: next.bytes, fields: { size: 2 ** 52 }, error: /needs .* free; make room/, requests: 0 },
      { bytes: next.bytes, fields: { source: 'kept' }, error: /does not have/, requests: 0 },
      { bytes: junk, fields: { sha256: sha256Of(junk) }, error: /GGUF/, requests: 1 },
      {
        bytes: mute.bytes,
        fields: { sha256: mute.sha256, size: mute.size },
        error: /trial failed/,
        requests: 1,
      },
    ];
    for (const [index, { bytes, fields, error, requests }] of cases.entries()) {
      const server = await webServer(bytes);
      await push(next, { version: index + 1, source: server.url, ...fields });
      expect((await reaches('failed', index + 1)).update.error.message).toMatch(error);
      expect(server.ranges, String(error)).toHaveLength(requests);
      expect(filesIn(folder)).toEqual([]);
      expect(await serving()).toBe(old.name);
    }
    await agent.stop();
    const states: unknown[] = [];
    const again = await start();
    again.events.on('event', ({ state }) => states.push(state));
    expect(await serving()).toBe(old.name);
    expect(states).not.toContain('downloading');
    await reaches('failed', cases.length);
  });

  it.each(['resumes', 'ignores Range', 'changes its ETag'])(
    'finish after a cut link if the server %s',
    async (habit) => {
      const { start, push, reaches, serving, next, folder } = await updateScene(fleet);
      await start();
      const server = await webServer((response, request, count) => {
        if (count === 1) sendHalf(next.bytes, response);
        else if (habit === 'ignores Range') response.end(next.bytes);
        else sendRange(next.bytes, response, request, habit === 'resumes' ? '"1"' : '"2"');
      });
      await push(next, { source: server.url });
      const part = join(folder, `models/${next.sha256}.gguf.${next.sha256.slice(0, 16)}.part`);
      await until(async () => (await sizeOf(part)) === next.size >> 1);
      server.cut();
      await reaches('active');
      expect(server.ranges).toEqual([
        undefined,
        `bytes=${next.size >> 1}-`,
        ...(habit === 'changes its ETag' ? [undefined] : []),
      ]);
      expect(await serving()).toBe(next.name);
    },
  );

  it('give a first model to a device that cannot download its configured one, and mend it', async () => {
    const { start, push, serving, observer, device, next, folder } = await updateScene(fleet);
    vi.stubEnv('HF_ENDPOINT', new URL((await webServer((response) => response.writeHead(400).end())).url).origin);
    onTestFinished(() => void vi.unstubAllEnvs());
    const started = start({ model: undefined });
    await observer.next(`${device}/events`, ({ type }) => type === 'model_awaited');
    await push(next);
    await (await started).stop();
    truncateSync(join(folder, `models/${next.sha256}.gguf`), 1000);
    await start({ model: undefined });
    expect(await serving()).toBe(next.name);
  });

  it('keep to the rate limit', async () => {
    const { start, push, reaches, next } = await updateScene(fleet);
    await start({ updates: { ...QUICK_UPDATES, rate_mb_per_second: next.size / 1e6 } });
    const began = performance.now();
    await push(next);
    await reaches('active');
    expect(performance.now() - began).toBeGreaterThan(1000);
  });

  it('hold one model at a time where memory is short, and bring the old one back after a failure', async () => {
    const { start, push, reaches, serving, old, next } = await updateScene(fleet);
    let loaded: unknown;
    await start({}, async (options) => {
      if (loaded) throw new HexlingError('out_of_memory', 'no room');
      const engine = await openEngine(options);
      const close = engine.close.bind(engine);
      loaded = engine;
      engine.close = () => {
        if (loaded === engine) loaded = undefined;
        return close();
      };
      return engine;
    });
    await push(await tinyModel(5, { metadata: { 'tokenizer.chat_template': null } }));
    await reaches('failed');
    expect(await serving()).toBe(old.name);
    await push(next, { version: 2 });
    await reaches('active', 2);
    expect(await serving()).toBe(next.name);
  });

  it('mend a damaged model and a damaged record', async () => {
    const { start, push, model, serving, next, folder, observer, device } = await updateScene(fleet);
    const config = { updates: { ...QUICK_UPDATES, probation_seconds: 0 } };
    const damages = {
      model_rolled_back: () => truncateSync(join(folder, `models/${next.sha256}.gguf`), 1000),
      model_record_lost: () => writeFileSync(join(folder, 'models.json'), '{"format": 1, "da'),
    };
    let agent = await start(config);
    await push(next);
    for (const [event, damage] of Object.entries(damages)) {
      await model(({ probation }) => probation === false);
      await agent.stop();
      damage();
      agent = await start(config);
      await observer.next(`${device}/events`, ({ type }) => type === event);
      await until(async () => (await serving()) === next.name);
    }
    expect(filesIn(folder)).toEqual([`${next.sha256}.gguf`]);
  });
});
