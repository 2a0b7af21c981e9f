// Memory over a long run of faults or a flood of events, and the CPU that an idle agent uses. Linux only; build first.
//
//     npx tsx test/bench/fleet-endurance.ts chaos [PROMPTS]
//     npx tsx test/bench/fleet-endurance.ts idle [SECONDS]
//     npx tsx --expose-gc test/bench/fleet-endurance.ts events [COUNT]
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingClient } from '../../agent/index.js';
import { loadConfig } from '../../agent/service/config/load.js';
import { startAgent } from '../../agent/service/start.js';
import { Board, runChaos } from '../support/chaos.js';
import { Mosquitto } from '../support/mosquitto.js';

const SETTLE_MS = 5000;

function cpuSeconds(pid: number): number {
  const threads = readdirSync(`/proc/${pid}/task`);
  const nanoseconds = (thread: string) =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10);
  return threads.reduce((sum, thread) => sum + nanoseconds(thread), 0) / 1e9;
}

async function idle(seconds = 60) {
  const folder = mkdtempSync(join(tmpdir(), 'hexling-idle-'));
  const broker = await Mosquitto.start();
  const board = new Board('idle', ['--broker', broker.url, '--state-dir', folder, '--threads', '2']);
  try {
    await board.start();
    const client = await HexlingClient.connect({ broker: broker.url });
    await client.ask({ prompt: 'Wake every thread', max_tokens: 8 }).finally(() => client.close());
    await sleep(SETTLE_MS);
    const before = cpuSeconds(board.pid);
    await sleep(seconds * 1000);
    const percentOfOneCore = (100 * (cpuSeconds(board.pid) - before)) / seconds;
    return { seconds, percentOfOneCore, residentMb: board.residentMb };
  } finally {
    await Promise.all([board.kill(), broker.stop()]);
    rmSync(folder, { recursive: true });
  }
}

/** The heap after each fifth of the events, with the broker down. */
async function events(count = 100_000) {
  const state_dir = mkdtempSync(join(tmpdir(), 'hexling-events-'));
  const broker = await Mosquitto.start();
  const flags = { broker: broker.url, device_id: 'd1', state_dir, log: { level: 'silent' } };
  const { agent } = await startAgent(await loadConfig({ flags, env: {} }));
  await agent.link.whenOnline();
  await broker.stop();
  const heapMb: number[] = [];
  for (let index = 0; index <= count; index++) {
    if (index % Math.ceil(count / 5) === 0) {
      await sleep(100);
      globalThis.gc?.();
      heapMb.push(Math.round(process.memoryUsage().heapUsed / 1e5) / 10);
    }
    agent.emit({ type: 'flood', message: `Event ${index} of many.` });
  }
  await agent.stop();
  rmSync(state_dir, { recursive: true });
  return { count, heapMb };
}

async function chaos(prompts = 10_000) {
  const report = await runChaos(prompts, Math.max(5, Math.round(prompts / 200)));
  if (report.failed.length + report.changed.length > 0) process.exitCode = 1;
  return report;
}

const [name, size] = process.argv.slice(2);
const run = { chaos, idle, events }[name];
if (!run) throw new Error('Name a measurement: chaos, idle or events');
console.log(JSON.stringify(await run(size ? Number(size) : undefined)));
