// A plugin that computes with the CPU back end, bit for bit, until it misbehaves as FAULTY (JSON) tells it to.
// The settings are described in test/support/faulty-plugin.ts.
import { appendFileSync, existsSync, readFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { CpuBackend } from '../../../dist/agent/backend/cpu/cpu-backend.js';
import { servePlugin } from '../../../dist/agent/backend/plugin/serve.js';

const settings = JSON.parse(process.env.FAULTY ?? '{}');
const { fault, during = 'run', at = 1, times = 1, session = 0, log } = settings;
const driver = settings.driverFile ? JSON.parse(readFileSync(settings.driverFile, 'utf8')) : {};
const channel = new Socket({ fd: 3 });
const write = channel.write.bind(channel);

function tamperWithReply(change) {
  channel.write = (frame) => write(change(Buffer.from(frame)));
}

function patched(frame, change) {
  change(frame);
  return frame;
}

let previous;

const FAULTS = {
  crash() {
    console.error('driver: lost the device');
    process.kill(process.pid, 'SIGKILL');
  },
  hang: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
  error() {
    throw new Error('the queue is\n\u001b[31mdead');
  },
  slow: (_, busy) => {
    busy(3600, 'compiling');
    return sleep(settings.slowMs);
  },
  truncate() {
    channel.write = (frame) => write(frame.subarray(0, frame.length >> 1), () => process.exit(0));
  },
  stall: () => tamperWithReply((frame) => frame.subarray(0, frame.length >> 1)),
  garbage: () => tamperWithReply((frame) => frame.fill('printf')),
  huge: () => tamperWithReply((frame) => patched(frame, () => frame.writeUInt32LE(0x3fffffff, 12))),
  version: () => tamperWithReply((frame) => patched(frame, () => frame.writeUInt16LE(1, 4))),
  wrongCall: () => tamperWithReply((frame) => patched(frame, () => frame.writeUInt32LE(0, 8))),
  twice: () => tamperWithReply((frame) => Buffer.concat([frame, frame])),
  wrongSize: (result) => Object.assign(result, result.ops ? { ops: [] } : { output: result.output.subarray(1) }),
  nan: ({ output }) => output.fill(Number.NaN, -1),
  zeros: ({ output }) => output.fill(0),
  stale: ({ output }) => output.set(previous.subarray(-output.length)),
  skew: ({ output }) => output.set(output.map((value) => value * 1.05)),
};

/** A driver's fault that shows only in matrices above some size. */
function isTooLarge({ ops }) {
  const { rows = Number.POSITIVE_INFINITY, columns = Number.POSITIVE_INFINITY } = driver.wrongAbove ?? {};
  return ops.some(({ op, weight }) => op === 'matmul' && (weight.rows > rows || weight.columns > columns));
}

/** The log outlives restarts, so `times` counts across them. */
function faultsSoFar() {
  return log && existsSync(log) ? readFileSync(log, 'utf8').split('\n').length - 1 : 0;
}

servePlugin((busy) => {
  const cpu = new CpuBackend();
  const wrong = new Set();
  let [index, calls, stage] = [0, 0, ''];

  /** The fault comes after the work, so the state that it leaves behind has advanced. */
  async function finish(call, result) {
    const phase = stage ? `${stage} ${call}` : call;
    if (fault && phase === during && index === session && ++calls >= at && faultsSoFar() < times) {
      if (log) appendFileSync(log, `${process.pid}\n`);
      await FAULTS[fault](result, busy);
    }
    if (result?.output?.length > 0) previous = result.output.slice();
    return result;
  }

  return {
    name: 'faulty',
    diagnose: async () => settings.findings ?? [],
    async open(options) {
      index = options.index;
      const capabilities = await cpu.open({ ...options, threads: 1 });
      const device = `a test plugin, session ${index}, cache ${options.cacheFolder || 'none'}${driver.version ?? ''}`;
      const own = { device, unit: process.env.FAULTY_UNIT ?? 'cpu', facts: { vtcm_bytes: 2 ** 33 } };
      return finish('open', { ...capabilities, ...own, ...settings.capabilities });
    },
    async load(layer) {
      const isSelfTest = layer.ops.some((op) => op.weight?.name.startsWith('self-test'));
      stage = isSelfTest ? 'self-test' : layer.name.endsWith('(trial)') ? 'trial' : '';
      if (stage === 'trial' && log) appendFileSync(`${log}.trials`, `${layer.name.split(' ')[0]}\n`);
      wrong[isTooLarge(layer) ? 'add' : 'delete'](layer.id);
      await finish('load', await cpu.load(layer));
    },
    async run(request) {
      if (request.slots.length > (settings.capabilities?.maxRows ?? Number.POSITIVE_INFINITY))
        throw new Error('too many rows');
      const result = await cpu.run(request);
      if ([...wrong].some((id) => request.first <= id && id <= request.last))
        result.output.set(result.output.map((value, at) => (at % 16 === 0 ? -value : value)));
      return finish('run', result);
    },
    drop: async (id) => finish('drop', await cpu.drop(id)),
    copy: async (...args) => finish('copy', await cpu.copy(...args)),
    save: async (...args) => finish('save', await cpu.save(...args)),
    restore: async (...args) => finish('restore', await cpu.restore(...args)),
    setPower: async (mode) => finish('setPower', await cpu.setPower(mode)),
    close: () => cpu.close(),
  };
}, channel);
