import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it, onTestFinished } from 'vitest';
import { screenLines } from '../../agent/cli/fleet-table.js';
import { HexlingError } from '../../agent/errors.js';
import { digestOf } from '../../agent/protocol/policy/payload.js';
import { sign } from '../../agent/protocol/signing/signed.js';
import { RETAINED_SECONDS } from '../../agent/protocol/telemetry.js';
import { testProxy, useFleet } from '../support/agent.js';
import { CLI, runCli, runCliJson, scratchFolder, startCli } from '../support/cli.js';
import { faultyEnvironment } from '../support/faulty-plugin.js';
import { thermalTree } from '../support/file-tree.js';
import { generateModel } from '../support/generated-model.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { tool } from '../support/requirements.js';
import { testKey } from '../support/updates.js';

const TMUX = tool('tmux', 'apt install tmux');

describe.skipIf(!MOSQUITTO)('fleet', () => {
  const fleet = useFleet();

  async function scene() {
    const made = await fleet();
    const { broker, root, observer } = made;
    const retain = (topic: string, body: unknown) => observer.publish(`${root}/${topic}`, body, { retain: true });
    const device = async (id: string, state: string, reported: unknown) => {
      await retain(`devices/${id}/reported`, reported);
      await retain(`devices/${id}/status`, { state, boot_id: 'b' });
    };
    return { ...made, retain, device, flags: ['--broker', broker.url, '--topic-root', root] };
  }

  it("shows a real agent's figures, its fall back to the CPU, and its loss", async () => {
    const { root, observer, flags } = await scene();
    const sysfs = thermalTree({ 'cpu0-thermal': 47_500, 'gpuss0-thermal': 41_000 });
    const model = await generateModel({ family: 'llama', type: 'Q8_0' });
    const settings = ['--model', model, '--threads', '1', '--placement', 'faulty', '--sysfs-root', sysfs];
    const env = { ...faultyEnvironment({ fault: 'crash', at: 2 }), HEXLING_TELEMETRY_INTERVAL_SECONDS: '0.2' };
    const serve = startCli(['serve', ...flags, '--device-id', 'd1', ...settings], { env });
    await observer.next(`${root}/devices/d1/status`, ({ state }) => state === 'ready');
    await observer.publish(`${root}/devices/d1/prompt`, { id: 'p', prompt: 'Hi', max_tokens: 4, temperature: 0 });
    const done = await observer.final('p');

    expect((await runCliJson(['fleet', ...flags, '--fallback', '--wait', '100'])).devices).toMatchObject([
      {
        device: 'd1',
        state: 'ready',
        model: done.model,
        placement: expect.stringMatching(/^(cpu:[^,]+,?)+$/),
        celsius: 47.5,
        decode_tps: done.timings.decode_tps,
        fallback: ['faulty quarantined (crash)'],
      },
    ]);
    serve.child.kill('SIGKILL');
    await observer.next(`${root}/devices/d1/status`, ({ state }) => state === 'lost');
    expect((await runCli(['fleet', ...flags, '--lost'])).stdout).toMatch(/^DEVICE.*\nd1 +lost .*\n1 device: 1 lost/);
  });

  it('judges each device by what is retained for its own targets', async () => {
    const { root, retain, device, flags } = await scene();
    const [target, policy] = [`${root}/groups/lab`, '{"version": 2}'];
    await retain('groups/lab/model', await sign({ version: 5 }, { kind: 'model', target }, (await testKey()).key));
    await retain('groups/lab/policy', policy);
    const receipt = { version: 2, digest: digestOf(policy) };
    const current = {
      groups: ['all', 'lab'],
      model: { accepted: { [target]: 5 } },
      policy: { accepted: { [target]: receipt } },
    };
    const file = { target, version: 5, name: 'm', size: 200, sha256: 'a'.repeat(64), tries: 0 };
    const updating = (update: object) => ({ ...current, model: { ...current.model, update: { ...file, ...update } } });
    const refusal = { target, code: 'untrusted', message: 'no' };

    await device('away', 'lost', { groups: ['all', 'lab'], model: { accepted: { [target]: 4 } }, policy: null });
    await device('current', 'ready', current);
    await device('elsewhere', 'stopped', { groups: ['all'] });
    await device('fetching', 'ready', updating({ state: 'downloading', bytes: 50 }));
    await device('held', 'ready', updating({ state: 'held' }));
    await device('moved', 'ready', {
      ...current,
      placement: 'cpu:embed-head',
      policy: { ...current.policy, placement: 'htp' },
    });
    await device('refusing', 'ready', {
      ...current,
      model: { refused: [{ ...refusal, version: 5 }] },
      policy: { refused: [{ ...refusal, ...receipt, key: 'placement' }] },
    });
    await device('unreadable', 'ready', 'not JSON');

    const { devices } = await runCliJson(['fleet', ...flags]);
    expect(devices.map((row) => [row.device, ...row.behind, ...row.fallback])).toEqual([
      ['away', 'model not received', 'policy not received'],
      ['current'],
      ['elsewhere'],
      ['fetching', 'model downloading 25%'],
      ['held'],
      ['moved', 'htp unused'],
      ['refusing', 'model refused (untrusted)', 'policy refused (placement)'],
      ['unreadable'],
    ]);
    const chosen = async (...filters: string[]) =>
      (await runCliJson(['fleet', ...flags, ...filters])).devices.map((row) => row.device);
    expect(await chosen('--behind')).toEqual(['away', 'fetching', 'refusing']);
    expect(await chosen('--lost', '--fallback', '--group', 'lab')).toEqual(['away', 'moved']);
    expect(await chosen('--device', 'elsewhere')).toEqual(['elsewhere']);

    const firstWords = screenLines(devices, [], 7).map((line) => line.split(' ')[0]);
    expect(firstWords).toEqual(['8', 'DEVICE', 'away', 'fetching', 'moved', 'refusing', '4']);
  });

  it.each(['5', '3.1.1'])(
    'finds a dead board that left no will, in a view that starts later (MQTT %s)',
    async (protocol) => {
      const { start, broker, observer, root, retain, device, flags } = await scene();
      const proxy = await testProxy(broker.port);
      const telemetry = { interval_seconds: 0.2 };
      await start({ config: { device_id: 'dead', broker: proxy.url, telemetry, mqtt: { protocol } } });
      await observer.next(`${root}/devices/dead/telemetry`);
      await proxy.stop();
      await observer.next(`${root}/devices/dead/status`, ({ state }) => state === 'lost');
      await retain('devices/dead/status', { state: 'ready', boot_id: 'b' });
      // Neither an interval that is long, nor a clock that is years behind, makes a board silent.
      await device('slow', 'ready', { telemetry_seconds: 3600 });
      await observer.publish(
        `${root}/devices/slow/telemetry`,
        { time: '1970-01-01T00:00:00Z' },
        {
          retain: true,
          properties: { messageExpiryInterval: RETAINED_SECONDS },
        },
      );
      await device('mute', 'ready', { telemetry_seconds: 0 });
      await sleep(3000);

      const { stdout } = await runCli(['fleet', ...flags, '--lost', '--once']);
      expect(stdout).toMatch(/^DEVICE.*\ndead +silent +([2-9]|\d\d+)s .*\n3 devices: 2 ready, 1 silent\n$/);
    },
  );

  it('counts as ready only what takes prompts, and shows what pins or limits a board', async () => {
    const { start, root, device, flags } = await scene();
    const { agent } = await start({ config: { device_id: 'busy' } });
    agent.pause(new HexlingError('unavailable', 'The disk is full. Ask another.'));
    await device('drained', 'ready', { drained: true });
    await device('full', 'ready', { journal_error: 'Cannot write the journal. Free some space.' });
    await device('pinned', 'ready', {
      model: { name: 'm', version: 7, sha256: 'abcdef01'.repeat(8), desired: `${root}/devices/pinned` },
      policy: {
        power: 'burst',
        limits: { threads: 2, memory_mb: 'none' },
        sources: { power: `${root}/groups/all`, 'limits.threads': `${root}/groups/lab` },
      },
    });
    expect((await runCli(['fleet', ...flags])).stdout.split('\n').slice(1, -1)).toEqual([
      expect.stringMatching(/^busy +paused .* The disk is full$/),
      expect.stringMatching(/^drained +drained /),
      expect.stringMatching(/^full +paused .* Cannot write the journal$/),
      expect.stringMatching(/ m +7 +abcdef01 .* device pins model; group lab pins limits.threads; threads at most 2$/),
      '4 devices: 1 ready, 2 paused, 1 drained',
    ]);
  });

  it("keeps a device's text from driving the terminal", async () => {
    const { device, flags } = await scene();
    const name = `\x1b[2J\x9b1m\u202e\r\nx${'y'.repeat(5000)}`;
    await device('d1', 'ready', {
      model: { name },
      placement: '\x1b]0;title\x07',
      versions: 'of another shape',
      thermal: { state: 'paused' },
    });
    const { stdout } = await runCli(['fleet', ...flags]);
    expect(stdout.split('\n')).toEqual([
      expect.any(String),
      expect.stringMatching(/^d1 .*\\u001b\[2J.{1,90} paused by heat$/),
      '1 device: 1 paused',
      '',
    ]);
    const json = (await runCli(['fleet', ...flags, '--json'])).stdout;
    expect(JSON.parse(json).devices[0].model).toBe(name);
    expect(stdout + json).toMatch(/^[\n\x20-\x7e°…]*$/);
  });

  it.skipIf(!TMUX)('follows changes on a terminal, and gives it back at Ctrl-C', async () => {
    const { device, retain, flags } = await scene();
    await device('d1', 'ready', { model: { name: 'first' } });
    const socket = join(scratchFolder(), 'tmux');
    const tmux = (...args: string[]) => execFileSync('tmux', ['-S', socket, '-f', '/dev/null', ...args]).toString();
    const script = 'trap : INT; echo before; "$@"; echo "status $?"; exec cat';
    tmux(
      'new-session',
      '-d',
      '-x',
      '100',
      '-y',
      '10',
      'sh',
      '-c',
      script,
      'sh',
      process.execPath,
      CLI,
      'fleet',
      ...flags,
    );
    onTestFinished(() => void tmux('kill-server'));
    const shows = (pattern: RegExp) => until(() => pattern.test(tmux('capture-pane', '-p')));
    await shows(/^1 device: 1 ready\nDEVICE.*\nd1 +ready +- +first/);
    await device('d0', 'starting', {});
    await retain('devices/d1/status', { state: 'lost', boot_id: 'b' });
    await shows(/^2 devices: 1 starting, 1 lost\n.*\nd0 +starting.*\nd1 +lost/);
    tmux('send-keys', 'C-c');
    await shows(/^before\n.*status 0/);
  });
});
