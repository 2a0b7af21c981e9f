/** Small layers of real shapes with random weights, for the self-test. */
import { writeFile } from 'node:fs/promises';
import { defineLayer } from '../model/layer.js';
import { type Layer, LOGITS, type Op, RESIDUAL, type Weight } from '../model/ops.js';
import { dequantize } from '../model/quant/dequantize.js';
import { floatToBfloat, floatToHalf } from '../model/quant/half.js';
import { storedBytes, WEIGHT_TYPES, type WeightType } from '../model/weight-types.js';

/** The largest block, so that every weight type fits. */
export const WIDTH = 256;
export const TABLE_ROWS = 640;
const HEAD_SIZE = 64;
const EPSILON = 1e-6;

/** The same values in (−1, 1) for the same seed. */
export function noise(count: number, seed: number): Float32Array {
  let state = Math.imul(seed + 1, 0x9e3779b9);
  return new Float32Array(count).map(() => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return state / 2 ** 31;
  });
}

/** Where a block keeps its 16-bit scale, and what multiple of it, in the next two bytes, centres the weights on 0. */
const SCALES: Partial<Record<WeightType, { at?: number; centre?: number }>> = {
  Q4_1: { centre: -7.5 },
  Q5_1: { centre: -15.5 },
  Q4_K: { centre: 7.5 },
  Q5_K: { centre: 15.5 },
  Q6_K: { at: 208 },
};

/** Any bytes are valid quantized weights once their scales are sane, so this needs no quantizer. */
function randomTable(type: WeightType): Uint8Array {
  const { id, blockValues, blockBytes } = WEIGHT_TYPES[type];
  const spread = WIDTH ** -0.5;
  if (blockValues === 1) {
    const values = noise(TABLE_ROWS * WIDTH, id).map((value) => value * Math.sqrt(3) * spread);
    const stored = type === 'F32' ? values : new Uint16Array(values.map(type === 'F16' ? floatToHalf : floatToBfloat));
    return new Uint8Array(stored.buffer);
  }
  const bytes = new Uint8Array(noise(storedBytes(type, TABLE_ROWS * WIDTH), id).map((value) => 128 * (value + 1)));
  const view = new DataView(bytes.buffer);
  const { at = 0, centre } = SCALES[type] ?? {};
  const variation = noise(bytes.length / blockBytes, 100);
  const setScales = (scale: number): void => {
    for (const [block, shift] of variation.entries()) {
      const own = scale * (1 + shift / 2);
      view.setUint16(block * blockBytes + at, floatToHalf(own), true);
      if (centre) view.setUint16(block * blockBytes + at + 2, floatToHalf(own * centre), true);
    }
  };
  setScales(1);
  const sample = new Float32Array(16 * WIDTH);
  dequantize(type, bytes.subarray(0, storedBytes(type, sample.length)), sample);
  setScales((spread * Math.sqrt(sample.length)) / Math.hypot(...sample));
  return bytes;
}

/** Gives `rows` rows of one table of weights, from row `first` on. */
export type Table = (first: number, rows: number) => Weight;

export async function writeTable(path: string, type: WeightType): Promise<Table> {
  await writeFile(path, randomTable(type));
  const stride = storedBytes(type, WIDTH);
  return (first, rows) => {
    const ranges = [{ path, offset: first * stride, rows, stride }];
    return { name: `self-test.${type}.${first}.${rows}`, type, rows, columns: WIDTH, ranges };
  };
}

const near = (centre: number, count: number, seed: number) => noise(count, seed).map((value) => centre + value / 4);

function norm(input: string, output: string, width: number): Op {
  return { op: 'norm', kind: 'rms', input, output, size: width, gain: near(1, width, width), epsilon: EPSILON };
}

function attentionBlock(table: Table): Op[] {
  const frequencies = new Float32Array(HEAD_SIZE / 2).map((_, pair) => 100 ** ((-2 * pair) / HEAD_SIZE));
  const rope = { op: 'rope', headSize: HEAD_SIZE, pairs: 'halves', frequencies, magnitude: 1 } as const;
  const heads = { heads: 4, kvHeads: 2, headSize: HEAD_SIZE, scale: HEAD_SIZE ** -0.5 };
  return [
    norm(RESIDUAL, 'h', WIDTH),
    { op: 'matmul', input: 'h', output: 'q', weight: table(0, WIDTH), bias: near(0, WIDTH, 1) },
    { op: 'matmul', input: 'h', output: 'k', weight: table(256, 2 * HEAD_SIZE) },
    { op: 'matmul', input: 'h', output: 'v', weight: table(384, 2 * HEAD_SIZE) },
    { ...rope, value: 'q' },
    { ...rope, value: 'k' },
    { op: 'attention', cache: 'own', kvType: 'f16', query: 'q', key: 'k', value: 'v', output: 'a', ...heads },
    { op: 'matmul', input: 'a', output: RESIDUAL, weight: table(320, WIDTH), accumulate: true },
    norm(RESIDUAL, 'h', WIDTH),
    { op: 'matmul', input: 'h', output: 'gate', weight: table(64, WIDTH) },
    { op: 'matmul', input: 'h', output: 'up', weight: table(352, WIDTH) },
    { op: 'glu', gate: 'gate', input: 'up', output: 'up', activation: 'silu' },
    { op: 'matmul', input: 'up', output: RESIDUAL, weight: table(128, WIDTH), accumulate: true },
  ];
}

function deltaBlock(table: Table): Op[] {
  const heads = { keyHeads: 2, valueHeads: 4, headSize: HEAD_SIZE, epsilon: EPSILON };
  const gates = { alpha: 'alpha', beta: 'beta', decay: near(-0.3, 4, 2), alphaBias: near(0, 4, 3) };
  return [
    norm(RESIDUAL, 'h', WIDTH),
    { op: 'matmul', input: 'h', output: 'mixed', weight: table(0, 2 * WIDTH) },
    { op: 'matmul', input: 'h', output: 'z', weight: table(384, WIDTH) },
    { op: 'matmul', input: 'h', output: 'alpha', weight: table(520, 4) },
    { op: 'matmul', input: 'h', output: 'beta', weight: table(530, 4) },
    { op: 'conv', input: 'mixed', output: 'qkv', kernel: near(0.5, 2 * WIDTH * 4, 4), taps: 4, activation: 'silu' },
    { op: 'delta', input: 'qkv', output: 'a', ...gates, ...heads },
    norm('a', 'a', HEAD_SIZE),
    { op: 'glu', gate: 'z', input: 'a', output: 'a', activation: 'silu' },
    { op: 'matmul', input: 'a', output: RESIDUAL, weight: table(192, WIDTH), accumulate: true },
  ];
}

/** One layer of each kind that models have, named for an error message. */
export function selfTestLayers(table: Table): Layer[] {
  const whole = table(0, TABLE_ROWS);
  return [
    defineLayer(0, 'embedding', 0, [{ op: 'embed', output: RESIDUAL, weight: whole }]),
    defineLayer(1, 'attention block', WIDTH, attentionBlock(table)),
    defineLayer(2, 'delta block', WIDTH, deltaBlock(table)),
    defineLayer(3, 'output head', WIDTH, [
      norm(RESIDUAL, 'h', WIDTH),
      { op: 'matmul', input: 'h', output: LOGITS, weight: whole },
    ]),
  ];
}
