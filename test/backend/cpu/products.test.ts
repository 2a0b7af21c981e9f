// What the CPU's matrix products promise beyond the op suite: equal bits on every path, and no noise but int8's.
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { defineLayer } from '../../../agent/model/layer.js';
import { RESIDUAL } from '../../../agent/model/ops.js';
import { dequantize } from '../../../agent/model/quant/dequantize.js';
import { quantize } from '../../../agent/model/quant/quantize.js';
import { isQuantized, storedBytes, WEIGHT_TYPE_NAMES, WEIGHT_TYPES } from '../../../agent/model/weight-types.js';
import { part } from '../../reference/ops.js';
import { scratchFolder } from '../../support/cli.js';
import { arm64Node, cpuBackendOn } from '../../support/runtimes.js';
import { largest } from '../op-bounds.js';
import { CaseData } from '../op-data.js';

const SESSION = { context: 16, slots: 1, maxRows: 13, maxOutputs: 13, threads: 1, activations: 'int8' } as const;
const ROWS = 48;
const SIGNED = ['Q8_0', 'IQ4_NL', 'IQ4_XS'];
const native = new CpuBackend();
const emulated = Object.entries({ dot32: arm64Node('cortex-a76'), mul16: arm64Node('cortex-a53') })
  .filter(([, runtime]) => runtime)
  .map(([variant, runtime]) => cpuBackendOn(runtime, variant));
const backends = [native, ...emulated];

beforeAll(() => Promise.all(backends.map((backend) => backend.open(SESSION))));
afterAll(() => Promise.all(backends.map((backend) => backend.close())));

async function multiplier(backend, weight) {
  await backend.load(defineLayer(1, '0', weight.columns, [{ op: 'matmul', input: RESIDUAL, output: 'y', weight }]));
  return async (input) => {
    const rows = Int32Array.from({ length: input.length / weight.columns }, (_, row) => row);
    const request = { first: 1, last: 1, slots: rows.map(() => 0), positions: rows, tokens: rows, outputs: rows };
    return (await backend.run({ ...request, input })).output;
  };
}

/** Blocks of 32 whose sizes spread evenly over so many binades. */
function unevenBlocks(data, count, binades) {
  const sizes = data.floats(count / 32, -binades, 0);
  return data.floats(count, -1, 1).map((value, at) => value * 2 ** sizes[at >> 5]);
}

function roundedToInt8(input) {
  const steps = Array.from({ length: input.length / 32 }, (_, block) => largest(part(input, block, 32)) / 127);
  return input.map((value, at) => Math.round(value / steps[at >> 5]) * steps[at >> 5]);
}

function exactProduct(matrix, input, columns) {
  return Array.from({ length: (ROWS * input.length) / columns }, (_, at) => {
    const values = part(input, Math.floor(at / ROWS), columns);
    return part(matrix, at % ROWS, columns).reduce((sum, weight, column) => sum + weight * values[column], 0);
  });
}

const distance = (a, b) => Math.hypot(...a.map((value, at) => value - b[at]));

describe.each(WEIGHT_TYPE_NAMES.filter(isQuantized))('%s on the CPU', (type) => {
  // An odd number of blocks, where the type allows it.
  const columns = WEIGHT_TYPES[type].blockValues === 32 ? 1056 : 1024;

  it('gives the same bits for every number of rows, on x86 and on arm64', async () => {
    const data = new CaseData(type, scratchFolder());
    const weight = data.randomWeight(type, columns, ROWS);
    const input = unevenBlocks(data, SESSION.maxRows * columns, 12);
    const whole = await (await multiplier(native, weight))(input);
    // x86 corrects its product of signed bytes in floats, so for these types the processors round differently.
    const onArm64 = SIGNED.includes(type) && emulated[0] ? await (await multiplier(emulated[0], weight))(input) : whole;
    expect(distance(whole, onArm64)).toBeLessThan(1e-6 * Math.hypot(...whole));
    for (const backend of backends) {
      const multiply = await multiplier(backend, weight);
      const expected = backend === native ? whole : onArm64;
      for (let count = 1; count <= SESSION.maxRows; count++) {
        expect(await multiply(input.subarray(-count * columns))).toEqual(expected.subarray(-count * ROWS));
      }
    }
  });

  it('adds under 5% to the noise of int8 activations, where weights and activations vary by thousands', async () => {
    const data = new CaseData(type, scratchFolder());
    const stored = new Uint8Array(storedBytes(type, ROWS * columns));
    quantize(type, unevenBlocks(data, ROWS * columns, 12), stored);
    const matrix = new Float32Array(ROWS * columns);
    dequantize(type, stored, matrix);
    const input = unevenBlocks(data, SESSION.maxRows * columns, 12);
    const exact = exactProduct(matrix, input, columns);
    const actual = await (await multiplier(native, data.weight(type, columns, stored)))(input);
    expect(distance(exact, actual) / distance(exact, exactProduct(matrix, roundedToInt8(input), columns))).toBeLessThan(
      1.05,
    );
  });

  it.each([Number.NaN, Infinity])('passes %d on from either block of a pair', async (flaw) => {
    const data = new CaseData(type, scratchFolder());
    const multiply = await multiplier(native, data.randomWeight(type, columns, ROWS));
    for (const at of [3, 40, columns - 1]) {
      expect([...(await multiply(data.grid(1, columns).with(at, flaw)))].filter(Number.isFinite)).toEqual([]);
    }
  });
});
