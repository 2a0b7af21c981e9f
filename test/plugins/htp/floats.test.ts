// The DSP's floats on integer HVX, against JavaScript's, far more closely than the op suite looks.
import { execFileSync } from 'node:child_process';
import { closeSync, openSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { assertWithin } from '../../support/agreement.js';
import { scratchFolder } from '../../support/cli.js';
import { SeededRandom } from '../../support/random-weights.js';
import { canEmulate, SOURCES } from './emulated-board.js';

const [LANES, COUNT, ULP, FLUSHED] = [32, 32_000, 2 ** -23, 2 ** -125];

type Bound = (result: number, a: number, b: number) => number;
const ulps = (count: number) => (result: number) => count * ULP * Math.abs(result);
const growing: Bound = (result, a) => (4 + Math.min(Math.abs(a), 100)) * ULP * result;
const ofAngle: Bound = (_, a) => ULP + Math.abs(a) * 2 ** -30;

/** In the order of floats-probe.c. */
const FUNCTIONS: [string, (a: number, b: number) => number, Bound][] = [
  ['multiply', (a, b) => a * b, () => 0],
  ['add', (a, b) => a + b, (result, a, b) => ULP * Math.max(Math.abs(result), Math.abs(a) / 16, Math.abs(b) / 16)],
  ['reciprocal', (a) => 1 / Math.abs(a), ulps(1)],
  ['inverse_root', (a) => Math.abs(a) ** -0.5, ulps(1)],
  ['exponential', Math.exp, growing],
  ['sigmoid', (a) => 1 / (1 + Math.exp(-a)), growing],
  ['softplus', (a) => Math.max(a, 0) + Math.log1p(Math.exp(-Math.abs(a))), growing],
  ['sine', Math.sin, ofAngle],
  ['cosine', Math.cos, ofAngle],
];

describe.skipIf(!canEmulate)('floats on integer HVX', () => {
  const random = new SeededRandom('floats');
  const anySize = () => (random.index(2) ? 1 : -1) * (1 + random.index(2 ** 23) * ULP) * 2 ** (random.index(50) - 26);
  const edges = [1, 2, 0.5, 2 - ULP, 1 + ULP, 1.5, 4, 87, 88.7, 89, 100, 1e3, 26_000, 65_504, Math.PI / 2, Math.PI];
  const a = Float32Array.from({ length: COUNT }, (_, i) => (i < 1024 ? edges[i % 16] * (i & 16 ? -1 : 1) : anySize()));
  const b = a.map((value, i) => [anySize(), -value, 0, -value * (1 + 3 * ULP), a[i >> 5]][i % 5]);
  let results: Float32Array;

  beforeAll(() => {
    const folder = scratchFolder();
    const flags = '--target=hexagon -mcpu=hexagonv68 -mhvx=v68 -O2 -G0 -ffreestanding -fwrapv -fno-vectorize -c';
    const sources = ['dsp/floats.c', 'dsp/divide.c', 'emulator/guest/linux.c'].map((file) => join(SOURCES, file));
    const probe = packagePath('test/plugins/htp/floats-probe.c');
    execFileSync('clang-19', [...flags.split(' '), ...sources, probe], { cwd: folder });
    execFileSync('ld.lld-19', ['floats-probe.o', 'floats.o', 'divide.o', 'linux.o', '-o', 'probe'], { cwd: folder });
    const interleaved = new Float32Array(2 * COUNT).map((_, i) => (i & LANES ? b : a)[(i >> 6) * LANES + (i % LANES)]);
    writeFileSync(join(folder, 'input'), interleaved);
    const input = openSync(join(folder, 'input'), 'r');
    const output = execFileSync('qemu-hexagon', ['-cpu', 'v67', 'probe'], {
      cwd: folder,
      stdio: [input],
      maxBuffer: 2 ** 24,
    });
    closeSync(input);
    results = new Float32Array(Uint8Array.from(output).buffer);
  });

  test.each(FUNCTIONS.map((each, index) => [...each, index] as const))('%s', (_, exact, bound, index) => {
    const actual = a.map((_, i) => results[((i >> 5) * FUNCTIONS.length + index) * LANES + (i % LANES)]);
    const expected = a.map((value, i) => exact(value, b[i]));
    const overflows = (values: Float32Array) => values.map((value) => Number(value === Number.POSITIVE_INFINITY));
    expect(overflows(actual)).toEqual(overflows(expected));
    const finite = (values: Float32Array) => values.map((value) => (value === Number.POSITIVE_INFINITY ? 0 : value));
    const bounds = Array.from(finite(expected), (result, i) => FLUSHED + bound(result, a[i], b[i]));
    assertWithin(finite(actual), finite(expected), bounds);
  });
});
