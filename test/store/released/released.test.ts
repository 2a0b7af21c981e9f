// The state folder that 0.1.0 wrote (see write.ts), judged only by what the command and the agent do with it.
import { createHash } from 'node:crypto';
import { cpSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { testBroker, testObserver } from '../../support/agent.js';
import { runCli, runCliJson, scratchFolder, startCli } from '../../support/cli.js';
import { generateModel } from '../../support/generated-model.js';
import { startHub } from '../../support/mock-hub.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { DEVICE, FIXTURE, KEY, PULLED, QUESTION, SEEDS } from './scene.js';

/** What the release itself published. */
const seen = JSON.parse(readFileSync(join(FIXTURE, 'seen.json'), 'utf8'));
const [, previous, current] = seen.hashes;
const WEIGHTS = [
  'models/hub/test/tiny/tiny-Q4_0.gguf',
  `devices/d1/models/${previous}.gguf`,
  `devices/d1/models/${current}.gguf`,
];

/** A copy of the folder with its weights put back, and a hub that has nothing. */
async function restore() {
  const state = scratchFolder();
  cpSync(join(FIXTURE, 'state'), state, { recursive: true });
  for (const [index, seed] of SEEDS.entries()) {
    const path = await generateModel({ family: 'llama', seed });
    const hash = createHash('sha256').update(readFileSync(path)).digest('hex');
    expect(hash, 'the generator must still make the bytes that the fixture names').toBe(seen.hashes[index]);
    cpSync(path, join(state, WEIGHTS[index]));
  }
  const hub = await startHub({});
  return { state, hub, env: { ...hub.env, HEXLING_STATE_DIR: state } };
}

/** On a broker of its own, so that all it knows comes from the folder. */
async function serve(env: Record<string, string | undefined>) {
  const broker = await testBroker();
  const observer = await testObserver(broker.url);
  const machine = ['--model', PULLED, '--threads', '1', '--sysfs-root', scratchFolder()];
  const identity = ['--device-id', 'd1', '--trust-key', join(FIXTURE, 'fleet.pub')];
  const { child, exited } = startCli(['serve', '--broker', broker.url, ...machine, ...identity], { env });
  onTestFinished(() => void child.kill('SIGKILL'));
  await observer.next(`${DEVICE}/status`, ({ state }) => state === 'ready');
  return {
    observer,
    reported: (matches) => observer.next(`${DEVICE}/reported`, matches),
    event: (type: string) => observer.next(`${DEVICE}/events`, (event) => event.type === type),
    async ask(id: string) {
      await observer.publish(`${DEVICE}/prompt`, { id, ...QUESTION });
      return observer.final(id);
    },
    async publishSigned(kind: 'policy', body: object) {
      await observer.publish(`${DEVICE}/${kind}`, await sign(body, { kind, target: DEVICE }, { id: 'k', object: KEY }));
    },
    stop: () => child.kill('SIGTERM') && exited,
  };
}

it('finds the pulled model by its receipt, without the hub', async () => {
  const { state, hub, env } = await restore();
  expect(await runCli(['pull', PULLED], { env })).toMatchObject({ status: 0, stdout: `${join(state, WEIGHTS[0])}\n` });
  expect(hub.requests).toEqual([]);
});

it('compares the benchmark record', async () => {
  const path = join(FIXTURE, 'bench.json');
  const { decode_tps } = JSON.parse(readFileSync(path, 'utf8'));
  const { figures } = await runCliJson(['bench', 'compare', path, path]);
  expect(figures).toContainEqual(expect.objectContaining({ key: 'decode_tps', first: decode_tps }));
});

describe.skipIf(!MOSQUITTO)('the agent', () => {
  it('honours every record, and does so again after it has written the folder itself', async () => {
    const { env } = await restore();
    for (const isFirstStart of [true, false]) {
      const { observer, reported, event, ask, publishSigned, stop } = await serve(env);
      const events = () => observer.on(`${DEVICE}/events`);

      const { model, policy, unreadable_files } = await reported((all) => all.model?.sha256 && all.policy);
      const { name, sha256, version, accepted } = seen.model;
      expect(model).toMatchObject({ name, sha256, version, accepted, previous: seen.model.previous, probation: false });
      expect(policy).toMatchObject(seen.policy);
      expect(unreadable_files ?? []).toEqual([]);

      // Its timings show that the finished answer is the stored one.
      expect(await ask('finished')).toMatchObject(seen.finished);
      const fresh = await ask(`fresh-${isFirstStart}`);
      expect(fresh).toMatchObject({ type: 'done', model: name });
      expect(fresh.timings.decode_tps).toBeLessThan(2 * seen.policy.limits.tokens_per_second);
      if (isFirstStart) {
        const pending = await until(() => observer.finals('pending')[0]);
        expect(pending).toMatchObject({ topic: 'hexling/replies/app', body: { type: 'done', text: fresh.text } });
      }

      await observer.publish(`${DEVICE}/command`, seen.command);
      await event('command_repeated');

      // The earlier boot is its own; only the stranger after it is a second board.
      for (const boot_id of [seen.boot_id, 'stranger']) {
        await observer.publish(`${DEVICE}/status`, { ...observer.on(`${DEVICE}/status`).at(-1), boot_id });
      }
      expect((await event('duplicate_device_id')).other.boot_id).toBe('stranger');
      expect(events().filter(({ type }) => type.endsWith('_lost'))).toEqual([]);

      await publishSigned('policy', { version: 6 });
      expect((await reported((all) => all.policy?.refused?.length)).policy).toMatchObject(seen.policy);
      await stop();
    }
  });

  it('serves the previous model when the current one is gone', async () => {
    const { state, env } = await restore();
    rmSync(join(state, WEIGHTS[2]));
    const { reported, ask } = await serve(env);
    const { model } = await reported((all) => all.model?.sha256);
    expect(model.sha256).toBe(previous);
    expect(await ask('after')).toMatchObject({ type: 'done', model: model.name });
  });
});
