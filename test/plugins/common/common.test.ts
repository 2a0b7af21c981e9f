// The C side of the protocol, under AddressSanitizer and UBSan, against the agent's side.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import type { RunRequest } from '../../../agent/backend/backend.js';
import { decode } from '../../../agent/backend/plugin/codec.js';
import { encodeFrame, FrameSplitter, HEADER_BYTES } from '../../../agent/backend/plugin/frames.js';
import * as messages from '../../../agent/backend/plugin/messages.js';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { noise, selfTestLayers, WIDTH, writeTable } from '../../../agent/backend/self-test-layers.js';
import { bytesPerStep, defineLayer, inputsOf, outputOf } from '../../../agent/model/layer.js';
import { formsOf, OP_FORMS } from '../../../agent/model/op-forms.js';
import { ACTIVATIONS, type Layer, OP_NAMES, type Op, type Weight } from '../../../agent/model/ops.js';
import { halfToFloat } from '../../../agent/model/quant/half.js';
import { storedBytes } from '../../../agent/model/weight-types.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { roundToHalf } from '../../reference/ops.js';
import { scratchFolder } from '../../support/cli.js';
import { isRunning } from '../../support/faulty-plugin.js';
import { SeededRandom } from '../../support/random-weights.js';
import { tool } from '../../support/requirements.js';

const compiler = tool('gcc', 'apt install gcc');
const SESSION = { context: 16, slots: 2, maxRows: 4, maxOutputs: 4, threads: 1, activations: 'int8' } as const;

const rows = (first: number, last: number, width: number, changes: Partial<RunRequest> = {}) => ({
  ...{ first, last, bytesPerSecond: 0, input: noise(3 * width, 1), outputs: Int32Array.of(0, 2) },
  ...{ slots: Int32Array.of(0, 0, 1), positions: Int32Array.of(3, 4, 0), tokens: Int32Array.of(1, 2, 3) },
  ...changes,
});

/** What probe.c computes from the fields that it was given. */
function digestOf(layer: Layer): number {
  let digest = 0;
  const mix = (values: Iterable<number | boolean>) => {
    for (const value of values) digest = (Math.imul(digest, 31) + Number(value)) >>> 0;
  };
  const bits = (...values: (number | Float32Array)[]) =>
    new Uint32Array(
      Float32Array.from(values.flatMap((value) => (typeof value === 'number' ? [value] : [...value]))).buffer,
    );
  const none = new Float32Array(0);
  const fields = (op: Op) => {
    switch (op.op) {
      case 'embed':
        return [op.byPosition ?? false];
      case 'side':
        return [op.offset];
      case 'norm':
        return [op.kind === 'layer', op.size, ...bits(op.gain ?? none, op.bias ?? none, op.epsilon)];
      case 'matmul':
        return [...bits(op.bias ?? none), op.accumulate ?? false];
      case 'rope': {
        const { scale = 0, period = 1 } = op.temperature ?? {};
        const turn = bits(op.frequencies, op.magnitude, scale);
        return [op.headSize, op.pairs === 'halves', ...turn, period, ...(op.axes ?? [])];
      }
      case 'attention': {
        const { window = 0, length = 0, layer = 0 } = op;
        const cache = [['own', 'shared', 'cross', 'none'].indexOf(op.cache), op.kvType === 'int8', window, length];
        return [op.heads, op.kvHeads, op.headSize, ...bits(op.scale), ...cache, layer];
      }
      case 'glu':
      case 'activation':
        return [ACTIVATIONS.indexOf(op.activation)];
      case 'add':
        return bits(op.scale, op.bias ?? none);
      case 'conv':
        return [...bits(op.kernel), op.taps, op.activation === 'silu'];
      case 'delta':
        return [op.keyHeads, op.valueHeads, op.headSize, ...bits(op.decay, op.alphaBias, op.epsilon)];
    }
  };
  for (const op of layer.ops) {
    const values =
      op.op === 'rope' ? [op.value] : op.op === 'matmul' ? [op.input, op.output] : [...inputsOf(op), outputOf(op)];
    mix([OP_NAMES.indexOf(op.op), formsOf(op).reduce((bits, form) => bits | (1 << OP_FORMS.indexOf(form)), 0)]);
    mix([...values.map((name) => Object.keys(layer.widths).indexOf(name)), ...fields(op)]);
    if (!('weight' in op)) continue;
    const size = storedBytes(op.weight.type, op.weight.columns);
    const stored = op.weight.ranges.flatMap(({ path, offset, rows, stride }) => {
      const file = readFileSync(path);
      return Array.from({ length: rows }, (_, row) => file.subarray(offset + row * stride).subarray(0, size));
    });
    for (const row of stored.slice(1)) mix(row);
  }
  return digest;
}

/** Layers 4 to 6, with every form of op that the self-test's layers lack. */
function otherForms(table: Weight): Layer[] {
  const inPlace = { input: 'x', output: 'x' };
  const heads = { op: 'attention', query: 'x', output: 'x', heads: 4, kvHeads: 4, headSize: 64, scale: 0.5 } as const;
  const rope = {
    op: 'rope',
    value: 'x',
    headSize: 8,
    pairs: 'halves',
    frequencies: noise(3, 1),
    magnitude: 2,
  } as const;
  return [
    defineLayer(4, 'rows', WIDTH, [
      { op: 'embed', output: 'placed', weight: table, byPosition: true },
      { op: 'side', output: 'second', offset: 3, width: WIDTH },
      { op: 'add', input: 'placed', addend: 'second', output: 'sum', scale: 3, bias: noise(WIDTH, 2) },
      { op: 'add', ...inPlace, scale: 0.5 },
      { op: 'norm', kind: 'layer', ...inPlace, size: 16, bias: noise(16, 3), epsilon: 0.25 },
      { op: 'activation', ...inPlace, activation: 'tanh' },
      { op: 'glu', gate: 'sum', ...inPlace, activation: 'gelu_tanh' },
      { op: 'glu', gate: 'sum', ...inPlace, activation: 'none' },
      { op: 'conv', input: 'x', output: 'mixed', kernel: noise(2 * WIDTH, 4), taps: 2, activation: 'none' },
      { ...rope, axes: Int32Array.of(2, 0, 1), temperature: { scale: 0.125, period: 7 } },
      { ...heads, cache: 'own', key: 'sum', value: 'mixed', kvType: 'int8', window: 3 },
    ]),
    defineLayer(5, 'borrowing', WIDTH, [
      { ...heads, cache: 'shared', layer: 4, kvType: 'int8', window: 3 },
      { ...heads, cache: 'cross', length: 20, kvType: 'f16' },
    ]),
    defineLayer(6, 'unmasked', WIDTH, [{ ...heads, cache: 'none', key: 'x', value: 'x', kvType: 'f16' }]),
  ];
}

describe.skipIf(!compiler)('the common code of plugins in C', () => {
  const folder = scratchFolder();
  const executable = join(folder, 'hexling-probe');
  let layers: Layer[];
  let weight: Weight;

  const product = (id: number, name: string, of = weight) =>
    defineLayer(id, name, of.columns, [{ op: 'matmul', input: 'x', output: 'y', weight: of }]);

  beforeAll(async () => {
    const common = packagePath('plugins/common');
    const sources = readdirSync(common).flatMap((name) => (name.endsWith('.c') ? join(common, name) : []));
    const flags =
      '-std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -g -fsanitize=address,undefined -fno-sanitize-recover=all';
    const probe = packagePath('test/plugins/common/probe.c');
    execFileSync(compiler as string, [...flags.split(' '), `-I${common}`, ...sources, probe, '-o', executable]);
    const table = await writeTable(join(folder, 'weights'), 'Q4_0');
    layers = selfTestLayers(table);
    weight = table(0, WIDTH);
  });

  async function openProbe(name = 'probe') {
    const backend = new PluginBackend(name, { folders: [folder] });
    onTestFinished(async () => {
      await backend.close();
      expect(backend.output).toBe('');
    });
    return { backend, capabilities: await backend.open(SESSION) };
  }

  test('shakes hands with capabilities, facts, the session and the hash of its binary', async () => {
    const { backend, capabilities } = await openProbe('probe.2');
    const hash = createHash('sha256').update(readFileSync(executable)).digest('hex');
    expect(capabilities).toMatchObject({ name: 'probe', device: hash, binaryHash: hash, ops: OP_FORMS, maxRows: 4 });
    expect(capabilities).toMatchObject({ unit: 'npu', memoryBytes: 5 * 2 ** 32, maxSlots: 2, facts: { session: 2 } });
    expect(capabilities.weightTypes).toHaveLength(12);
    expect(await backend.diagnose()).toEqual([
      { severity: 'ok', subject: 'library', detail: 'found 2', remedy: '' },
      { severity: 'problem', subject: 'node', detail: 'denied', remedy: 'join the group' },
    ]);
  });

  test('gets every field of every op, and reads weights made of row and column ranges', async () => {
    const { backend } = await openProbe();
    const { path, stride } = weight.ranges[0];
    const ranges = [2, 3].map((count) => ({ path, offset: count * 7 * stride + 36, rows: count, stride }));
    for (const layer of [
      ...layers,
      ...otherForms(weight),
      product(7, 'ranges', { ...weight, rows: 5, columns: 64, ranges }),
    ]) {
      await backend.load(layer);
      expect(backend.layerFacts(layer.id)).toEqual({ digest: digestOf(layer), weight_bytes: bytesPerStep(layer) });
    }
  });

  test('a layer read by a plugin in TypeScript is written again byte for byte', () => {
    for (const sent of [...layers, ...otherForms(weight)].map((layer) => frame(messages.LOAD, layer))) {
      const payload = Buffer.from(new Uint8Array(sent.subarray(HEADER_BYTES)).buffer);
      expect(frame(messages.LOAD, decode(messages.LOAD.request, payload)).equals(sent)).toBe(true);
    }
  });

  test('checks side input, coordinates, shared caches and whole sequences, and sizes their state', async () => {
    const { backend } = await openProbe();
    const [owner, borrowing, unmasked] = otherForms(weight);
    await expect((await openProbe('probe.3')).backend.load(unmasked)).rejects.toThrow('does not run');
    for (const layer of [borrowing, unmasked]) await backend.load(layer);
    await expect(backend.run(rows(5, 5, WIDTH))).rejects.toThrow('shares the cache of a layer that is not loaded');
    await expect(backend.run(rows(6, 6, WIDTH))).rejects.toThrow('takes whole sequences');
    await backend.load(owner);
    const side = new Float32Array(3 * (WIDTH + 3)).with(-1, 9);
    const whole = { side, positions: Int32Array.of(0, 1, 0), coordinates: new Int32Array(9).with(-1, 8) };
    const run = (changes: Partial<RunRequest>) => backend.run(rows(4, 6, WIDTH, { ...whole, ...changes }));
    expect((await run({})).counters).toMatchObject({ side: 9, coordinate: 8 });
    await expect(run({ side: side.subarray(3) })).rejects.toThrow('past the side input');
    await expect(run({ coordinates: new Int32Array(3) })).rejects.toThrow('disagree');
    const sizes = async (id: number) => (await backend.save(id, 0, 5)).ops.map(({ bytes }) => bytes.length / WIDTH / 4);
    expect([await sizes(4), await sizes(5), await sizes(6)]).toEqual([[1, 3], [20], []]);
  });

  test('carries rows, counters, state and the power mode, and notices idleness', async () => {
    const { backend } = await openProbe();
    for (const layer of layers) await backend.load(layer);
    await backend.drop(0);
    await backend.setPower('power_saver');
    await backend.copy(0, 1, 5);
    const request = rows(1, 2, WIDTH);
    const { output, counters } = await backend.run(request);
    expect([...output]).toEqual(
      [...request.input.subarray(0, WIDTH), ...request.input.subarray(2 * WIDTH)].map(roundToHalf),
    );
    expect(counters).toMatchObject({ runs: 1, ops: 23, layers: 3, power: 6 });
    // Positions 0 to 4 of one slot and 0 of the other, as 16-bit keys and values of 128 dimensions.
    expect(counters.step_bytes).toBe(bytesPerStep(layers[1]) + 6 * 512);
    const state = await backend.save(2, 1, 5);
    expect(state.ops.map(({ bytes }) => [bytes.length, bytes[0]])).toEqual([
      [3 * 512 * 4, 6],
      [4 * 64 * 64 * 4, 7],
    ]);
    await backend.restore(2, 1, state);
    await expect(backend.restore(2, 0, state)).rejects.toThrow("op 5 got another's state");
    await expect(backend.restore(1, 1, state)).rejects.toThrow('does not fit');
    const idles = async () => (await backend.run(request)).counters.idles ?? 0;
    const before = await idles();
    await vi.waitFor(async () => expect(await idles()).toBeGreaterThan(before), { timeout: 60_000, interval: 100 });
  });

  test('rounds every 16-bit float, and every tie between two, as the agent does', async () => {
    const { backend } = await openProbe();
    const halves = Array.from({ length: 65536 }, (_, bits) => halfToFloat(bits));
    const ties = halves.map((value, bits) => (value + halves[bits ^ 1]) / 2);
    const others = halves.map((value, bits) => (value + (halves[bits + 1] ?? 0)) / 2);
    const input = Float32Array.from([
      ...halves,
      ...ties,
      ...others,
      ...others.map((tie) => tie * (1 + 2 ** -22)),
      65520,
      65519,
    ]);
    const gain = Float32Array.of(1);
    await backend.load(
      defineLayer(0, 'half', input.length, [
        { op: 'norm', kind: 'rms', size: gain.length, input: 'x', output: 'x', gain, epsilon: 0 },
      ]),
    );
    const one = Int32Array.of(0);
    const { output } = await backend.run({
      first: 0,
      last: 0,
      slots: one,
      positions: one,
      tokens: one,
      outputs: one,
      input,
    });
    expect(input.findIndex((value, i) => !Object.is(output[i], roundToHalf(value)))).toBe(-1);
  });

  test('reads no faster than the byte rate', async () => {
    const { backend } = await openProbe();
    const layer = product(0, 'paced');
    await backend.load(layer);
    const start = performance.now();
    await backend.run(rows(0, 0, WIDTH, { bytesPerSecond: 5 * bytesPerStep(layer) }));
    expect(performance.now() - start).toBeGreaterThanOrEqual(200);
  });

  test('refuses bad requests by name, and goes on', async () => {
    const { backend } = await openProbe();
    for (const layer of layers) await backend.load(layer);
    const run = (changes: Partial<RunRequest>) => backend.run(rows(0, 3, 0, changes));
    await expect(run({ tokens: Int32Array.of(1, 640, 3) })).rejects.toThrow('token 640 is not in');
    await expect(run({ positions: Int32Array.of(15, 16, 0) })).rejects.toThrow('position 16 is outside');
    await expect(run({ slots: Int32Array.of(0, 1, 0) })).rejects.toThrow('not adjacent');
    await expect(run({ outputs: Int32Array.of(2, 1) })).rejects.toThrow('not ascending');
    await expect(run({ input: new Float32Array(3) })).rejects.toThrow('disagree');
    await expect(backend.load(layers[1])).rejects.toThrow('already loaded');
    const from = (changes: object) => product(5, 'bad', { ...weight, ranges: [{ ...weight.ranges[0], ...changes }] });
    await expect(backend.load(from({ offset: 2 ** 40 }))).rejects.toThrow('layer bad: ');
    await expect(backend.load(from({ path: join(folder, 'gone') }))).rejects.toThrow('No such file');
    await expect(backend.load(from({ rows: 255 }))).rejects.toThrow('malformed');
    expect((await run({})).output).toHaveLength(2 * 640);
  });

  test('offers optional capabilities, and refuses those that are not offered or not well-formed', async () => {
    const [plain, able] = [await openProbe(), await openProbe('probe.1')];
    expect(plain.capabilities).toMatchObject({
      maxTopK: 0,
      maxChain: 0,
      takesSpeculative: false,
      returnsHidden: false,
    });
    expect(able.capabilities).toMatchObject({
      maxTopK: 1000,
      maxChain: 1000,
      takesSpeculative: true,
      returnsHidden: true,
    });
    for (const layer of layers) for (const { backend } of [plain, able]) await backend.load(layer);
    const of = (...values: number[]) => Int32Array.from(values);
    for (const option of [{ topK: 1 }, { wantsHidden: true }, { speculative: of(1) }]) {
      await expect(plain.backend.run(rows(0, 3, 0, option))).rejects.toThrow('does not offer');
    }

    const run = (changes: Partial<RunRequest>) => able.backend.run(rows(1, 3, WIDTH, changes));
    const { output, ids, hidden } = await run({ topK: 5, wantsHidden: true, speculative: of(1) });
    expect([output.length, ids.length, hidden.length]).toEqual([2 * 6, 2 * 5, 3 * WIDTH]);
    const chained = { topK: 1, outputs: of(2), chain: 15 };
    expect((await run(chained)).ids).toHaveLength(16);
    await expect(run({ topK: 641 })).rejects.toThrow('no output head with 641');
    await expect(run({ topK: 1, last: 2 })).rejects.toThrow('no output head');
    for (const speculative of [of(0), of(2), of(3), of(1, 1), of(-1)]) {
      await expect(run({ speculative })).rejects.toThrow('speculative rows must');
    }
    const oneSlot = { slots: of(0, 0, 0), positions: of(0, 1, 2) };
    await expect(run({ ...oneSlot, speculative: of(1) })).rejects.toThrow('speculative rows must');
    await expect(run({ ...chained, chain: 16 })).rejects.toThrow('leaves the context');
    await expect(run({ ...chained, outputs: of(1) })).rejects.toThrow('last row alone');
    await expect(able.backend.run(rows(0, 3, 0, chained))).rejects.toThrow('does not give what');
    // The probe chooses the first row's token.
    await expect(run({ topK: 1, tokens: of(640, 0, 0) })).rejects.toMatchObject({ kind: 'malformed_frame' });
  });

  /** Sends the frames to a new process, and gives its replies' types, its exit status and what it printed. */
  async function feed(frames: Buffer[]) {
    const child = spawn(executable, { stdio: ['ignore', 'ignore', 'pipe', 'pipe'] });
    const types: number[] = [];
    let printed = '';
    const splitter = new FrameSplitter(
      () => {},
      ({ type }) => types.push(type),
    );
    child.stderr?.on('data', (text) => (printed += text));
    (child.stdio[3] as Socket)
      .on('data', (chunk) => splitter.push(chunk))
      .on('error', () => {})
      .end(Buffer.concat(frames));
    const [status] = await once(child, 'close');
    return { types, status, printed };
  }

  const frame = <T>(message: messages.Message<T, unknown>, request: T) =>
    encodeFrame(message.type, 1, message.request, request);
  const opening = () => frame(messages.OPEN, { ...SESSION, index: 1, cacheFolder: '', binaryHash: 'abc' });

  /** Overwrites a few words, mostly small ones as those are the sizes and indices, or changes the length. */
  function mutate(valid: Buffer, random: SeededRandom, from = HEADER_BYTES): Buffer {
    const resize = random.index(8) === 0 ? random.index(12) - 8 : 0;
    const mutant = Buffer.concat([valid], Math.max(HEADER_BYTES, valid.length + resize));
    mutant.writeUInt32LE(mutant.length - HEADER_BYTES, 12);
    const words = Array.from({ length: (mutant.length - from) >> 2 }, (_, word) => from + 4 * word);
    const small = words.filter((at) => at < HEADER_BYTES || mutant.readUInt32LE(at) < 2 ** 16);
    for (let left = 1 + random.index(2); left > 0 && small.length > 0; left--) {
      const among = random.index(8) === 0 ? words : small;
      const at = among[random.index(among.length)];
      const old = mutant.readUInt32LE(at);
      const values = [0, 1, old + 1, old - 1, old * 2, old >> 1, random.index(70), 2 ** 24, 2 ** 30, 2 ** 31, -1];
      mutant.writeUInt32LE(values[random.index(values.length)] >>> 0, at);
    }
    return mutant;
  }

  test('answers each of 6,000 mutated payloads with no memory error, undefined behaviour or leak', async () => {
    const random = new SeededRandom(5);
    const loads = [...layers, ...otherForms(weight)].map((layer) => frame(messages.LOAD, layer));
    const state = [{ elementType: 'f16', bytes: new Uint8Array(1024).fill(6) }] as const;
    const options = { topK: 1, chain: 0, wantsHidden: true, speculative: new Int32Array(0) };
    const others = [
      frame(messages.RUN, rows(0, 3, 0)),
      frame(messages.RUN, rows(1, 2, WIDTH)),
      frame(messages.RUN, { ...rows(0, 3, 0), ...options, topK: 3, speculative: Int32Array.of(1) }),
      frame(messages.RUN, { ...rows(1, 3, WIDTH), ...options, outputs: Int32Array.of(2), chain: 2 }),
      frame(messages.RUN, rows(4, 5, WIDTH, { side: noise(3 * (WIDTH + 3), 1), coordinates: new Int32Array(9) })),
      frame(messages.COPY, { from: 0, to: 1, length: 3 }),
      frame(messages.SAVE, { layerId: 1, slot: 1, length: 3 }),
      frame(messages.RESTORE, { layerId: 1, slot: 0, length: 2, ops: state }),
      frame(messages.SET_POWER, 'burst'),
    ];
    const frames = [opening()];
    for (let i = 0; i < 3000; i++) frames.push(mutate(loads[i % 7], random), frame(messages.DROP, i % 7));
    frames.push(...loads);
    for (let i = 0; i < 3000; i++) frames.push(mutate(others[i % others.length], random));
    const { types, status, printed } = await feed(frames);
    expect({ status, printed }).toEqual({ status: 0, printed: '' });
    const answers = types.filter((type) => type !== messages.BUSY.type);
    expect(answers).toHaveLength(frames.length);
    // Both outcomes must be common, or the mutations test little.
    for (const { type } of [messages.OK, messages.ERROR]) {
      expect(answers.slice(1, 6001).filter((each) => each === type).length).toBeGreaterThan(200);
      expect(answers.slice(-3000).filter((each) => each === type).length).toBeGreaterThan(200);
    }
  });

  test('ends cleanly after mutated headers and handshakes', async () => {
    const random = new SeededRandom(6);
    const statuses = new Set<number>();
    for (let i = 0; i < 40; i++) {
      const { status, printed } = await feed([
        mutate(opening(), random, 0),
        frame(messages.LOAD, layers[1]),
        frame(messages.RUN, rows(1, 1, WIDTH)),
      ]);
      expect(printed).toBe('');
      statuses.add(status);
    }
    expect(statuses).toEqual(new Set([0, 1]));
  });

  test('dies with its parent, even while it is stuck', async () => {
    const frames = [opening(), frame(messages.LOAD, product(0, 'hang')), frame(messages.RUN, rows(0, 0, WIDTH))];
    const script = `
      const plugin = child_process.spawn(process.argv[1], { stdio: ['ignore', 'pipe', 'ignore', 'pipe'], detached: true });
      process.stdin.pipe(plugin.stdio[3], { end: false });
      plugin.stdout.on('data', () => fs.writeSync(1, String(plugin.pid)) && process.kill(process.pid, 'SIGKILL'));`;
    const pid = Number(
      spawnSync(process.execPath, ['-e', script, executable], { input: Buffer.concat(frames) }).stdout,
    );
    expect(pid).toBeGreaterThan(0);
    await vi.waitFor(() => expect(isRunning(pid)).toBe(false), 60_000);
  });
});
