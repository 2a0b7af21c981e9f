// How far attention over an int8 cache may be from the reference's. The worst case of so many roundings would hide any
// fault, so these are six standard deviations of their noise.
import type { AttentionOp } from '../../agent/model/ops.js';
import { type KvCache, part } from '../reference/ops.js';

const DEVIATIONS = 6;
/** Noise over step, for rounding to nearest. */
const ROUNDING = 1 / Math.sqrt(12);

const rms = (values: Float32Array) => Math.hypot(...values) / Math.sqrt(values.length);

/** Of each value of a rounded head. Once its outliers are spread, the peak is about three times the RMS. */
const noiseOf = (head: Float32Array) => (ROUNDING * 3 * rms(head)) / 127;

export function savedInt8Bounds(heads: Float32Array, headSize: number): Float32Array {
  const bounds = new Float32Array(heads.length);
  for (let index = 0; index < heads.length / headSize; index++) {
    part(bounds, index, headSize).fill(DEVIATIONS * noiseOf(part(heads, index, headSize)));
  }
  return bounds;
}

export function int8AttentionBounds(op: AttentionOp, cache: KvCache, query: Float32Array, result: Float32Array) {
  const { heads, kvHeads, headSize, scale } = op;
  const variances = new Float32Array(result.length);
  for (let head = 0; head < heads; head++) {
    const [keys, values] = [cache.keys, cache.values].map((rows) =>
      rows.map((row) => part(row, Math.floor(head / (heads / kvHeads)), headSize)),
    );
    const [q, output, variance] = [query, result, variances].map((row) => part(row, head, headSize));
    const weights = keys.map((key) => Math.exp(scale * key.reduce((sum, k, i) => sum + k * q[i], 0)));
    const total = weights.reduce((sum, weight) => sum + weight);
    const terms = values.map((value, at) => (weights[at] / total) * rms(value));
    const weightNoise = (ROUNDING * Math.max(...terms)) / 127;
    for (const [at, value] of values.entries()) {
      const share = weights[at] / total;
      // The query is rounded as well as the key.
      const scoreNoise = Math.SQRT2 * scale * Math.hypot(...q) * noiseOf(keys[at]);
      const flat = (share * noiseOf(value)) ** 2 + Math.min(terms[at], weightNoise) ** 2;
      for (let i = 0; i < headSize; i++) variance[i] += flat + (share * scoreNoise * (value[i] - output[i])) ** 2;
    }
  }
  return variances.map((variance) => DEVIATIONS * Math.sqrt(variance));
}
