// Agents in processes of their own, which can be killed, and can have a disk of their own.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Trust } from '../../../agent/service/trust/trust.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { testAgent, useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';

const CAN_MOUNT = spawnSync('unshare', ['-rm', 'mount', '-t', 'tmpfs', 'none', scratchFolder()]).status === 0;
if (!CAN_MOUNT) console.warn('Skipping bad disks: `unshare -rm mount` needs unprivileged user namespaces.');

// It echoes a prompt, and dies of "poison".
const AGENT = `
  import { loadConfig } from './dist/agent/service/config/load.js';
  import { startAgent } from './dist/agent/service/start.js';
  const engine = {
    status: () => ({ model: 'echo', context: 9, placement: 'cpu', backends: [], running: 0, queued: 0 }),
    async generate({ prompt: { messages: [{ content: text }] } }) {
      if (text === 'poison') process.kill(process.pid, 'SIGKILL');
      return { text, tokens: [], promptTokens: [], finishReason: 'stop', timings: {} };
    },
  };
  const config = await loadConfig({ env: {}, flags: JSON.parse(process.argv[1]) });
  const { agent, loadModels } = await startAgent(config, { openEngine: async () => engine, resolveModel: async () => 'echo' });
  await agent.link.whenOnline();
  await loadModels();`;

describe.skipIf(!MOSQUITTO)('a device', () => {
  const fleet = useFleet();

  async function scene() {
    const parts = await fleet();
    const state_dir = scratchFolder();
    const flags = {
      broker: parts.broker.url,
      topic_root: parts.root,
      device_id: 'd1',
      state_dir,
      sysfs_root: state_dir,
    };
    /** `mount` is a shell command, with the state folder as $0. */
    const launch = (mount?: string) => {
      const node = [process.execPath, '--input-type=module', '-e', AGENT, JSON.stringify(flags)];
      const [program, ...args] = mount
        ? ['unshare', '-rm', 'sh', '-c', `${mount} && exec "$@"`, state_dir, ...node]
        : node;
      const child = spawn(program, args, { cwd: packagePath(), stdio: 'ignore' });
      onTestFinished(() => void child.kill('SIGKILL'));
      return child;
    };
    const ready = () => parts.observer.next(`${parts.device}/status`, ({ state }) => state === 'ready');
    const event = (wanted: string) => parts.observer.next(`${parts.device}/events`, ({ type }) => type === wanted);
    return { ...parts, state_dir, launch, ready, event };
  }

  it('outlives a prompt without an id that kills it at once each time', async () => {
    const { observer, device, launch, ready } = await scene();
    const first = once(launch(), 'exit');
    await ready();
    await observer.publish(`${device}/prompt`, 'poison');
    await first;
    for (let life = 1; life < 4; life++) await once(launch(), 'exit');
    const last = launch();
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'fine' });
    await until(() => observer.finals().length === 2 || last.signalCode);
    expect(
      observer
        .finals()
        .map(({ body }) => body.code ?? body.text)
        .sort(),
    ).toEqual(['fine', 'interrupted']);
  });

  it.skipIf(!CAN_MOUNT)('leaves its group while its disk is full, and is back with a little room', async () => {
    const { observer, device, root, start, state_dir, launch, ready, event } = await scene();
    const { pid } = launch('mount -t tmpfs -o size=1m none "$0"');
    await ready();
    const ask = async (target: string, id: string, prompt = 'x') => {
      await observer.publish(`${target}/prompt`, { id, prompt });
      return observer.final(id);
    };
    for (const id of 'abc') await ask(device, id, 'x'.repeat(50_000));
    const filler = join(`/proc/${pid}/root`, state_dir, 'filler');
    expect(() => writeFileSync(filler, Buffer.alloc(2e6))).toThrow('ENOSPC');
    expect(await ask(device, 'full', 'x'.repeat(5000))).toMatchObject({ code: 'unavailable', retryable: true });
    await observer.next(`${device}/reported`, ({ journal_error }) => journal_error?.includes('ENOSPC'));

    const other = await start({ config: { device_id: 'd2' } });
    const group = `${root}/groups/all`;
    for (const id of 'defg') expect(await ask(group, id)).toMatchObject({ type: 'done', device: 'd2' });
    await other.agent.stop();

    // Far less than the journal's 300 kB.
    truncateSync(filler, statSync(filler).size - 20_000);
    await event('journal_recovered');
    expect(await ask(group, 'back')).toMatchObject({ type: 'done', device: 'd1' });
  });

  it.skipIf(!CAN_MOUNT)('starts on a read-only disk, and runs no prompt whose run it cannot count', async () => {
    const { observer, device, state_dir, launch, ready, event } = await scene();
    const first = once(launch(), 'exit');
    await ready();
    const prompt = { id: 'r', prompt: 'poison' };
    await observer.publish(`${device}/prompt`, prompt);
    await first;
    writeFileSync(join(state_dir, 'devices/d1/left.tmp'), '');
    launch('mount --bind -o ro "$0" "$0"');
    expect((await event('journal_failed')).message).toContain('EROFS');
    await observer.publish(`${device}/prompt`, prompt);
    expect(await observer.final('r')).toMatchObject({ code: 'unavailable', retryable: true });
  });

  it('takes up what waited for the disk, once that works', async () => {
    const { observer, broker, state_dir } = await scene();
    const path = join(state_dir, 'devices/d1/journal.jsonl');
    cpSync(packagePath('test/fixtures/journal-format-1.jsonl'), path);
    const block = () => {
      rmSync(path);
      mkdirSync(path);
    };
    await observer.client.subscribeAsync('hexling/#');
    const { agent, engine } = await testAgent({ config: { broker: broker.url, state_dir }, prepare: block });
    await until(() => agent.prompts.disk.failing);
    expect(engine.requests).toEqual([]);
    rmSync(path, { recursive: true });
    expect(await observer.final('waiting')).toMatchObject({ text: 'still to do' });
  });
});

it('names the cause and a remedy when the system fails a start', async () => {
  const load = vi
    .spyOn(Trust.prototype, 'load')
    .mockImplementation(async () => void statSync(join(scratchFolder(), 'missing')));
  onTestFinished(() => load.mockRestore());
  await expect(testAgent({ config: { mqtt: { embedded_port: 0 } } })).rejects.toMatchObject({
    code: 'io_failed',
    message: expect.stringMatching(/^Cannot start \(ENOENT.*missing.*Check/),
  });
});
