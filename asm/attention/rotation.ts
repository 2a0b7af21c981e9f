/**
 * A few channels of real keys are many times larger than the rest, and would leave those only a few int8 steps. So a
 * head is first multiplied by a Hadamard matrix, which spreads each channel over all of them. Queries are rotated alike,
 * which keeps the scores, and a sum of rotated values is rotated back. One scale for the whole head is then enough.
 */
import { roundSixteen, SMALLEST_PEAK } from '../int8';
import { scale, zero } from '../simd';

/** The order of the matrix: the largest power of two that divides `width`. Rotating twice multiplies by this. */
export function rotationSize(width: usize): usize {
  return width & (~width + 1);
}

function rotateFour(lanes: v128): v128 {
  const pairs = f32x4.add(f32x4.mul(lanes, f32x4(1, -1, 1, -1)), f32x4.shuffle(lanes, lanes, 1, 0, 3, 2));
  return f32x4.add(f32x4.mul(pairs, f32x4(1, 1, -1, -1)), f32x4.shuffle(pairs, pairs, 2, 3, 0, 1));
}

/** In place, on `width` floats, a multiple of 16. */
export function rotate(values: usize, width: usize): void {
  const end = values + width * 4;
  for (let at = values; at < end; at += 64) {
    const a = rotateFour(v128.load(at));
    const b = rotateFour(v128.load(at + 16));
    const c = rotateFour(v128.load(at + 32));
    const d = rotateFour(v128.load(at + 48));
    storeSumAndDifference(at, 32, f32x4.add(a, b), f32x4.add(c, d));
    storeSumAndDifference(at + 16, 32, f32x4.sub(a, b), f32x4.sub(c, d));
  }
  for (let gap: usize = 64; gap < rotationSize(width) * 4; gap *= 2) {
    for (let run = values; run < end; run += 2 * gap) {
      for (let at = run; at < run + gap; at += 16) storeSumAndDifference(at, gap, v128.load(at), v128.load(at + gap));
    }
  }
}

function storeSumAndDifference(at: usize, gap: usize, first: v128, second: v128): void {
  v128.store(at, f32x4.add(first, second));
  v128.store(at + gap, f32x4.sub(first, second));
}

/** The largest of lanes that are not negative. Compared as integers, which puts NaN above all, so that it is not lost. */
export function peakOfLanes(lanes: v128): f32 {
  const pairs = i32x4.max_s(lanes, i32x4.shuffle(lanes, lanes, 2, 3, 0, 1));
  return f32x4.extract_lane(i32x4.max_s(pairs, i32x4.shuffle(pairs, pairs, 1, 0, 3, 2)), 0);
}

/** Replaces the first `count` floats at `values` with as many bytes, in steps of `step`. */
export function roundInPlace(values: usize, count: usize, step: f32): void {
  const factor = f32x4.splat(step > SMALLEST_PEAK ? f32(1) / step : 0);
  for (let at: usize = 0; at < count; at += 16) v128.store(values + at, roundSixteen(values + at * 4, factor));
}

/** Rotates a head and rounds it to `width` bytes at `target`, which has room for as many floats. Returns the step. */
export function quantizeHead(head: usize, headSize: usize, width: usize, target: usize): f32 {
  for (let at = target + width * 4 - 64; at < target + width * 4; at += 16) v128.store(at, zero());
  scale(head, target, headSize, 1);
  rotate(target, width);
  let peaks = zero();
  for (let at = target; at < target + width * 4; at += 16) peaks = i32x4.max_s(peaks, f32x4.abs(v128.load(at)));
  // The step keeps eight bits, so that a head which was saved in 16 bits gets the same step and bytes back.
  const exact = peakOfLanes(peaks) / 127;
  const step = exact * 65537 - (exact * 65537 - exact);
  roundInPlace(target, width, step);
  return step;
}
