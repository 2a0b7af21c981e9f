// Simulated devices all lose a local Mosquitto at once and all come back at once, under a live `fleet` in tmux.
// They have none of the agent's jitter. Linux only; build first.
//
//     npx tsx test/bench/fleet-reconnect.ts [DEVICES]
import { execFile, execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import mqtt, { type MqttClient } from 'mqtt';
import { packagePath } from '../../agent/util/package-path.js';
import { Mosquitto } from '../support/mosquitto.js';
import { until } from '../support/observer.js';

const ROUNDS = 3;
const count = Number(process.argv[2] ?? 500);
const run = promisify(execFile);

/** What an agent does on connecting: its subscriptions, `reported`, `status` and telemetry. */
async function connectDevice(url: string, index: number, model: string): Promise<MqttClient> {
  const topic = `hexling/devices/board-${index}`;
  const status = (state: string) => JSON.stringify({ state, boot_id: `boot-${index}` });
  const will = { topic: `${topic}/status`, payload: status('lost'), qos: 1, retain: true } as const;
  const client = await mqtt.connectAsync(url, {
    clientId: `board-${index}`,
    protocolVersion: 5,
    reconnectPeriod: 0,
    will,
  });
  const names = ['prompt', 'cancel', 'policy', 'model', 'command'];
  const filters = [topic, 'hexling/groups/all'].flatMap((target) => names.map((name) => `${target}/${name}`));
  await client.on('error', () => {}).subscribeAsync(filters, { qos: 1 });
  // About the size of the real ones.
  const rest = 'x'.repeat(800);
  const reported = { groups: ['all'], model: { name: model }, placement: 'htp:0-27,cpu:head', rest };
  const telemetry = { celsius: { cpu: 50 }, decode_tps: 40, prefill_tps: 900, rest };
  await Promise.all([
    client.publishAsync(`${topic}/reported`, JSON.stringify(reported), { qos: 1, retain: true }),
    client.publishAsync(`${topic}/status`, status('ready'), { qos: 1, retain: true }),
    client.publishAsync(`${topic}/telemetry`, JSON.stringify(telemetry), { qos: 1 }),
  ]);
  return client;
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

const broker = await Mosquitto.start();
const folder = mkdtempSync(join(tmpdir(), 'hexling-fleet-'));
const tmux = ['-S', join(folder, 'tmux'), '-f', '/dev/null'];
const fleet = [packagePath('dist/agent/cli/main.js'), 'fleet', '--broker', broker.url];
const size = ['-x', '120', '-y', `${count + 5}`];
const pid = Number(
  execFileSync('tmux', [...tmux, 'new-session', '-dP', '-F', '#{pane_pid}', ...size, process.execPath, ...fleet]),
);
const shows = (text: RegExp, times: number) =>
  until(async () => {
    await sleep(40);
    return (await run('tmux', [...tmux, 'capture-pane', '-p'])).stdout.match(text)?.length === times;
  }, 5000);

let devices: MqttClient[] = [];
try {
  await shows(/^0 devices/g, 1);
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    let connectedMs = 0;
    const shownReadyMs = await timed(async () => {
      connectedMs = await timed(async () => {
        devices = await Promise.all(
          Array.from({ length: count }, (_, index) => connectDevice(broker.url, index, `model-${round}`)),
        );
      });
      await shows(new RegExp(`ready +model-${round} .* 50 +40.0`, 'g'), count);
    });
    const shownLostMs = await timed(async () => {
      for (const device of devices) device.stream.destroy();
      await shows(/^board-\d+ +lost/gm, count);
    });
    rounds.push({ connectedMs, shownReadyMs, shownLostMs });
  }
  let listed = 0;
  const onceMs = await timed(async () => {
    listed = JSON.parse((await run(process.execPath, [...fleet, '--json'], { maxBuffer: 2 ** 28 })).stdout).devices
      .length;
  });
  const peakRssMb = Math.round(Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024);
  console.log(JSON.stringify({ devices: count, rounds, peakRssMb, onceMs, listed }));
} finally {
  execFileSync('tmux', [...tmux, 'kill-server']);
  for (const device of devices) device.end(true);
  await broker.stop();
  rmSync(folder, { recursive: true });
}
