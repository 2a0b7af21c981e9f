// Every op for one row, as plainly as its record defines it. Sums are 64-bit; values between ops are 32-bit.
import type {
  Activation,
  AddOp,
  AttentionOp,
  ConvOp,
  DeltaOp,
  GluOp,
  MatmulOp,
  NormOp,
  RopeOp,
} from '../../agent/model/ops.js';
import { floatToHalf, halfToFloat } from '../../agent/model/quant/half.js';

export const roundToHalf = (value: number): number => halfToFloat(floatToHalf(value));

export const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));
export const silu = (x: number) => x * sigmoid(x);
const softplus = (x: number) => (x > 20 ? x : Math.log1p(Math.exp(x)));

/** The normal distribution's Φ(x) = ½ + φ(x) (x + x³/3 + x⁵/(3·5) + …). */
function normalBelow(x: number): number {
  if (!(Math.abs(x) < 8)) return x > 0 ? 1 : 0;
  let sum = 0;
  for (let term = x, n = 3; sum + term !== sum; term *= (x * x) / n, n += 2) sum += term;
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

export const ACTIVATE: Record<Activation, (x: number) => number> = {
  none: (x) => x,
  silu,
  sigmoid,
  gelu: (x) => x * normalBelow(x),
  gelu_tanh: (x) => (x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3)))) / 2,
  tanh: Math.tanh,
};

/** Run number `index` of those of `size` values. */
export function part(values: Float32Array, index: number, size: number): Float32Array {
  return values.subarray(index * size, (index + 1) * size);
}

export function dot(a: ArrayLike<number>, b: ArrayLike<number>): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

export function norm({ kind, size, gain, bias, epsilon }: NormOp, input: Float32Array): Float32Array {
  const output = new Float32Array(input.length);
  for (let run = 0; run < input.length / size; run++) {
    const given = part(input, run, size);
    const mean = kind === 'layer' ? given.reduce((sum, value) => sum + value, 0) / size : 0;
    const x = Float64Array.from(given, (value) => value - mean);
    const scale = 1 / Math.sqrt(dot(x, x) / size + epsilon);
    for (let i = 0; i < size; i++) output[run * size + i] = (gain?.[i] ?? 1) * x[i] * scale + (bias?.[i] ?? 0);
  }
  return output;
}

export function matmul(op: MatmulOp, matrix: Float32Array, input: Float32Array, before?: Float32Array): Float32Array {
  const output = new Float32Array(op.weight.rows);
  for (let row = 0; row < output.length; row++) {
    let sum = (op.bias?.[row] ?? 0) + (before?.[row] ?? 0);
    for (let i = 0; i < input.length; i++) sum += matrix[row * input.length + i] * input[i];
    output[row] = sum;
  }
  return output;
}

export function rope(
  { headSize, pairs, frequencies, axes, temperature, ...op }: RopeOp,
  input: Float32Array,
  position: number,
  coordinates?: Int32Array,
): Float32Array {
  const growth = temperature ? temperature.scale * Math.log1p(Math.floor(position / temperature.period)) : 0;
  const magnitude = op.magnitude * (1 + growth);
  const output = input.slice();
  for (let head = 0; head < input.length; head += headSize) {
    for (let i = 0; i < frequencies.length; i++) {
      const a = head + (pairs === 'adjacent' ? 2 * i : i);
      const b = a + (pairs === 'adjacent' ? 1 : frequencies.length);
      const angle = Math.fround((axes && coordinates ? coordinates[axes[i]] : position) * frequencies[i]);
      output[a] = magnitude * (input[a] * Math.cos(angle) - input[b] * Math.sin(angle));
      output[b] = magnitude * (input[a] * Math.sin(angle) + input[b] * Math.cos(angle));
    }
  }
  return output;
}

/** By position. */
export interface KvCache {
  readonly keys: Float32Array[];
  readonly values: Float32Array[];
}

/** 16 bits stand for every `kvType`: how much coarser `int8` may be is for the bounds to say. */
export function store(cache: KvCache, key: Float32Array, value: Float32Array, position: number): void {
  cache.keys[position] = key.map(roundToHalf);
  cache.values[position] = value.map(roundToHalf);
}

/** The keys and values that a row at `position` sees. */
export function visibleTo(op: AttentionOp, { keys, values }: KvCache, position: number): KvCache {
  if (op.cache === 'cross' || op.cache === 'none') return { keys, values };
  const first = Math.max(0, position + 1 - (op.window ?? Number.POSITIVE_INFINITY));
  return { keys: keys.slice(first, position + 1), values: values.slice(first, position + 1) };
}

export function attention(op: AttentionOp, { keys, values }: KvCache, query: Float32Array): Float32Array {
  const { heads, kvHeads, headSize } = op;
  const output = new Float64Array(query.length);
  for (let head = 0; head < heads; head++) {
    const kvHead = Math.floor(head / (heads / kvHeads));
    const q = part(query, head, headSize);
    const scores = keys.map((k) => op.scale * dot(q, part(k, kvHead, headSize)));
    const highest = Math.max(...scores);
    const total = scores.reduce((sum, score) => sum + Math.exp(score - highest), 0);
    for (const [past, score] of scores.entries()) {
      const share = Math.exp(score - highest) / total;
      const v = values[past];
      for (let i = 0; i < headSize; i++) output[head * headSize + i] += share * v[kvHead * headSize + i];
    }
  }
  return Float32Array.from(output);
}

export function glu({ activation }: GluOp, gates: Float32Array, input: Float32Array): Float32Array {
  return input.map((x, i) => ACTIVATE[activation](gates[i]) * x);
}

export function add({ scale, bias }: AddOp, input: Float32Array, addend?: Float32Array): Float32Array {
  return input.map((x, i) => scale * x + (addend?.[i] ?? 0) + (bias?.[i] ?? 0));
}

/** `history` is the last taps − 1 inputs, oldest first. It is updated. */
export function conv({ kernel, taps, activation }: ConvOp, history: Float32Array, input: Float32Array): Float32Array {
  const channels = input.length;
  const window = new Float32Array(taps * channels);
  window.set(history);
  window.set(input, history.length);
  history.set(window.subarray(channels));
  return input.map((_, channel) => {
    let sum = 0;
    for (let tap = 0; tap < taps; tap++) sum += kernel[channel * taps + tap] * window[tap * channels + channel];
    return ACTIVATE[activation](sum);
  });
}

/** `memory` is M, as [value head][value dimension][key dimension]. It is updated. */
export function delta(op: DeltaOp, memory: Float32Array, [input, alpha, beta]: Float32Array[]): Float32Array {
  const { keyHeads, valueHeads, headSize } = op;
  const unit = (x: Float32Array) => {
    const length = Math.sqrt(dot(x, x) + op.epsilon);
    return x.map((each) => each / length);
  };
  const output = new Float32Array(valueHeads * headSize);
  for (let head = 0; head < valueHeads; head++) {
    const q = unit(part(input, head % keyHeads, headSize));
    const k = unit(part(input, keyHeads + (head % keyHeads), headSize));
    const v = part(input, 2 * keyHeads + head, headSize);
    const kept = Math.exp(op.decay[head] * softplus(alpha[head] + op.alphaBias[head]));
    for (let i = 0; i < headSize; i++) {
      const row = part(memory, head * headSize + i, headSize);
      const correction = sigmoid(beta[head]) * (v[i] - kept * dot(row, k));
      for (let j = 0; j < headSize; j++) row[j] = kept * row[j] + correction * k[j];
      output[head * headSize + i] = dot(row, q) / Math.sqrt(headSize);
    }
  }
  return output;
}
