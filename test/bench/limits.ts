// How well the limits hold, and what a memory-bound neighbour gains from them. Linux only.
//
//     npx tsx test/bench/limits.ts [--model FILE] [--placement P]   exits with 1 if a target is missed
//     npx tsx test/bench/limits.ts --neighbour                      writes docs/neighbour.svg
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';
import { printTable } from '../../agent/cli/output.js';
import { bytesPerStep, stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { batchOf } from '../../agent/runtime/batch.js';
import type { EngineSettings } from '../../agent/runtime/settings.js';
import { packagePath } from '../../agent/util/package-path.js';
import { realModel } from '../support/real-model.js';
import { CACHE } from '../support/requirements.js';
import { openStepper } from '../support/stepper.js';
import { lineChart, writeChart } from './chart.js';

const { values: flags } = parseArgs({
  options: { model: { type: 'string' }, placement: { type: 'string', default: 'cpu' }, neighbour: { type: 'boolean' } },
});
const model = await openModel(flags.model ?? (await realModel()) ?? process.exit(1), { context: 128 });
const stepper = await openStepper(model, { placement: flags.placement, cacheFolder: `${CACHE}/plugins` });
const tokens = Array.from({ length: model.context }, (_, at) => (1000 + 37 * at) % model.vocabSize);

/** The end of each step. Bytes are counted here, apart from the engine's own meter. */
const steps: { at: number; bytes: number }[] = [];
let [rows, stopped] = [1, false];
const feeding = (async () => {
  for (let start = 0; !stopped; ) {
    if (start + rows > model.context) start = 0;
    const end = start + rows;
    await stepper.step(batchOf(tokens, start, end, 1));
    const bytes = model.layers.reduce((sum, layer) => sum + bytesPerStep(layer) + stateBytes(layer, end), 0);
    steps.push({ at: performance.now(), bytes });
    start = end;
  }
})();

async function nextStep(): Promise<number> {
  for (const count = steps.length; steps.length === count; ) await sleep(2);
  return steps.length - 1;
}

/** Of this process and its plugins. */
function allThreads(): string[] {
  const children = readFileSync(`/proc/self/task/${process.pid}/children`, 'utf8').split(' ').filter(Boolean);
  return [process.pid, ...children].flatMap((pid) => readdirSync(`/proc/${pid}/task`).map((id) => `${pid}/task/${id}`));
}

function cpuMs(threads = allThreads()): number {
  return (
    threads.reduce((sum, path) => sum + Number.parseFloat(readFileSync(`/proc/${path}/schedstat`, 'utf8')), 0) / 1e6
  );
}

/** Not the event loop, nor V8's compilers and collectors, which read no weights. */
async function computeThreads(): Promise<string[]> {
  const threads = allThreads().filter((path) => !path.endsWith(`/${process.pid}`));
  const before = threads.map((path) => cpuMs([path]));
  await sleep(300);
  const used = threads.map((path, at) => cpuMs([path]) - before[at]);
  return threads.filter((_, at) => used[at] > Math.max(...used) / 5);
}

/** Over whole steps. */
async function measure(settings: EngineSettings, ms: number) {
  await stepper.configure(settings);
  const first = await nextStep();
  const cpuBefore = cpuMs();
  await sleep(ms);
  const last = await nextStep();
  const seconds = (steps[last].at - steps[first].at) / 1000;
  const bytes = steps.slice(first + 1, last + 1).reduce((sum, step) => sum + step.bytes, 0);
  return { tokens: (last - first) / seconds, bytes: bytes / seconds, cores: (cpuMs() - cpuBefore) / 1000 / seconds };
}

/** Bytes are taken to be read in proportion to the compute threads' CPU time. */
async function busiestWindow(ms: number): Promise<number> {
  const threads = await computeThreads();
  const samples: { at: number; cpu: number; readBy: number }[] = [];
  for (const end = performance.now() + ms; performance.now() < end; await sleep(4)) {
    // This thread may be held up while it reads, so a window runs from before one reading to after another.
    samples.push({ at: performance.now(), cpu: cpuMs(threads), readBy: performance.now() });
  }
  const rate = (from: (typeof samples)[0], to = from) => (to.cpu - from.cpu) / Math.max(50, to.readBy - from.at);
  const windows = samples.map((from) =>
    rate(
      from,
      samples.find(({ at }) => at >= from.at + 50),
    ),
  );
  return Math.max(...windows) / rate(samples[0], samples.at(-1));
}

/** Until the end of the first step that ran wholly at about the new speed, less that step. */
async function secondsToObey(settings: EngineSettings, tokensPerSecond: number): Promise<number> {
  const pushedAt = performance.now();
  await stepper.configure(settings);
  for (;;) {
    const at = await nextStep();
    const isObeyed = Math.abs(((steps[at].at - steps[at - 1].at) * tokensPerSecond) / 1000 - 1) < 0.15;
    const seconds = Math.max(0, steps[at - 1].at - pushedAt) / 1000;
    if (isObeyed || seconds > 5) return seconds;
  }
}

async function checkLimits(): Promise<void> {
  const full = await measure({}, 2000);
  const [quarterTokens, quarterBytes] = [full.tokens / 4, full.bytes / 4];
  const byTokens = await measure({ tokensPerSecond: quarterTokens }, 2500);
  const tokensWindow = await busiestWindow(2000);
  const byBytes = await measure({ bytesPerSecond: quarterBytes }, 2500);
  const bytesWindow = await busiestWindow(2000);
  await stepper.configure({ tokensPerSecond: 0.01 });
  await sleep(300);
  const raised = await secondsToObey({ tokensPerSecond: quarterTokens }, quarterTokens);
  await measure({}, 0);
  const lowered = await secondsToObey({ tokensPerSecond: quarterTokens }, quarterTokens);
  rows = 8;
  const promptCap = (await measure({}, 500)).bytes / 2;
  const prompts = await measure({ bytesPerSecond: promptCap }, 2000);

  const off = (found: number, limit: number) => 100 * Math.abs(found / limit - 1);
  const results: [string, number, number][] = [
    ['tokens/s off the limit, %', off(byTokens.tokens, quarterTokens), 5],
    ['bytes/s off the limit, %', off(byBytes.bytes, quarterBytes), 5],
    ['the same in prefill, %', off(prompts.bytes, promptCap), 5],
    ['busiest 50 ms over its share, by tokens', tokensWindow, 2],
    ['busiest 50 ms over its share, by bytes', bytesWindow, 2],
    ['seconds to obey a lower limit', lowered, 1],
    ['seconds to obey a higher limit', raised, 1],
    ['CPU use at a quarter speed, % of full', (100 * byTokens.cores) / full.cores, 35],
  ];
  console.log(
    `${model.name} as ${stepper.placement}: ${full.tokens.toFixed(1)} tokens/s, ${Math.round(full.bytes / 1e6)} MB/s`,
  );
  printTable(
    results.map(([name, found, most]) => [name, found.toFixed(2), `at most ${most}`, found <= most ? '' : 'MISSED']),
    [1],
  );
  if (results.some(([, found, most]) => found > most)) process.exitCode = 1;
}

/** Copies 256 MB over and over, and counts the megabytes. */
const NEIGHBOUR = `
  const { workerData: count, parentPort } = require('node:worker_threads');
  const [memory, half, piece] = [new Uint8Array(512e6).fill(1), 256e6, 4e6];
  parentPort.postMessage('ready');
  for (let at = 0; ; at = (at + piece) % half) {
    memory.copyWithin(half + at, at, at + piece);
    Atomics.add(count, 0, 4);
  }`;

async function plotNeighbour(): Promise<void> {
  const count = new Int32Array(new SharedArrayBuffer(4));
  const neighbour = new Worker(NEIGHBOUR, { eval: true, workerData: count, execArgv: [] });
  await once(neighbour, 'message');
  async function beside<T>(work: Promise<T>) {
    const [before, startedAt] = [count[0], performance.now()];
    const result = await work;
    return { result, copied: (1000 * (count[0] - before)) / (performance.now() - startedAt) };
  }
  stepper.device.setDuty(0);
  await sleep(300);
  const alone = (await beside(sleep(1500))).copied;
  stepper.device.setDuty(1);
  const cores = availableParallelism();
  const lines = [];
  for (const threads of [cores - 1, cores]) {
    await stepper.configure({ threads });
    await sleep(700);
    const full = await beside(measure({ threads }, 1500));
    const points: [number, number][] = [[0, alone]];
    for (const share of [0.2, 0.4, 0.6, 0.8]) {
      const bytesPerSecond = share * full.result.bytes;
      points.push([bytesPerSecond / 1e6, (await beside(measure({ threads, bytesPerSecond }, 1500))).copied]);
    }
    points.push([full.result.bytes / 1e6, full.copied]);
    lines.push({ name: `${threads} of ${cores} cores for Hexling`, points, style: 'dots' as const });
    console.log(threads, points.map((point) => point.map(Math.round).join(': ')).join(', '));
  }
  await neighbour.terminate();
  const chart = lineChart({
    title: "A neighbour's throughput against Hexling's bandwidth limit",
    subtitle: `One thread copies memory while ${model.name} decodes on ${process.arch}. The last point of a line has no limit.`,
    x: { label: 'bandwidth_mb_per_second' },
    panels: [{ y: { label: 'Neighbour, MB/s copied' }, lines }],
  });
  writeChart(packagePath('docs/neighbour.svg'), chart);
}

await measure({}, 1500);
await (flags.neighbour ? plotNeighbour() : checkLimits());
stopped = true;
await stepper.configure({});
await feeding;
await stepper.close();
