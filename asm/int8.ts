/** The steps of rounding activations to int8. */
import { ARM64, widenPairs } from './simd';

/** Under this a block counts as zero: its reciprocal could overflow. */
export const SMALLEST_PEAK: f32 = 1e-30;

/** The bits of a float's magnitude order as integers do, and put NaN above all, so that it is not lost. */
function peakOfEight(at: usize): v128 {
  return i32x4.max_s(f32x4.abs(v128.load(at)), f32x4.abs(v128.load(at + 16)));
}

/** The largest magnitude among 32 floats. */
export function peakOfBlock(at: usize): f32 {
  const early = i32x4.max_s(peakOfEight(at), peakOfEight(at + 32));
  const peaks = i32x4.max_s(early, i32x4.max_s(peakOfEight(at + 64), peakOfEight(at + 96)));
  const pairs = i32x4.max_s(peaks, i32x4.shuffle(peaks, peaks, 2, 3, 0, 1));
  return f32x4.extract_lane(i32x4.max_s(pairs, i32x4.shuffle(pairs, pairs, 1, 0, 3, 2)), 0);
}

/** Adding 1.5 × 2²³ leaves the nearest integer in the low bits. */
function roundFour(at: usize, factor: v128): v128 {
  return f32x4.add(f32x4.mul(v128.load(at), factor), f32x4.splat(12582912));
}

/** arm64 picks the low bits with one instruction, and x86 narrows with one. */
function roundEight(at: usize, factor: v128): v128 {
  const first = roundFour(at, factor);
  const second = roundFour(at + 16, factor);
  if (ARM64) return i16x8.shuffle(first, second, 0, 2, 4, 6, 8, 10, 12, 14);
  return i16x8.narrow_i32x4_s(i32x4.sub(first, f32x4.splat(12582912)), i32x4.sub(second, f32x4.splat(12582912)));
}

/** Sixteen floats times `factor`, which brings them within ±127. */
export function roundSixteen(at: usize, factor: v128): v128 {
  return i8x16.narrow_i16x8_s(roundEight(at, factor), roundEight(at + 32, factor));
}

export function sumOfBytes(low: v128, high: v128): i32 {
  const quads = widenPairs(i16x8.add(i16x8.extadd_pairwise_i8x16_s(low), i16x8.extadd_pairwise_i8x16_s(high)));
  const pairs = i32x4.add(quads, i32x4.shuffle(quads, quads, 2, 3, 0, 1));
  return i32x4.extract_lane(pairs, 0) + i32x4.extract_lane(pairs, 1);
}
