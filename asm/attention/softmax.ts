/** The softmax of one query's scores. Its sum has one order, wherever the row starts among multiples of 16. */
import { expOfSmall } from '../math';
import { larger, largestLane, sumOfLanes, zero } from '../simd';

/** Weights under e⁻⁶⁴ become zero: products with them could be subnormal, which is slow. */
function weigh(at: usize, peak: v128, factor: v128, gain: f32): v128 {
  const x = f32x4.mul(f32x4.sub(v128.load(at), peak), factor);
  const weights = v128.andnot(expOfSmall(x), f32x4.lt(x, f32x4.splat(-64)));
  v128.store(at, gain === 1 ? weights : f32x4.mul(weights, f32x4.splat(gain)));
  return weights;
}

/**
 * Turns the scores `from` to `to` into gain × exp(factor × (score − the highest)), and the others below `padded` into
 * zero, whatever they held. Returns the sum without the gain.
 */
export function softmax(scores: usize, from: usize, to: usize, padded: usize, factor: f32, gain: f32): f32 {
  const start = scores + (from & ~7) * 4;
  const end = scores + ((to + 7) & ~7) * 4;
  for (let at = scores; at < start; at += 16) v128.store(at, zero());
  for (let at = start; at < scores + from * 4; at += 4) store<f32>(at, f32.NEGATIVE_INFINITY);
  for (let at = scores + to * 4; at < end; at += 4) store<f32>(at, f32.NEGATIVE_INFINITY);
  for (let at = end; at < scores + padded * 4; at += 16) v128.store(at, zero());

  let peaks = v128.load(start);
  for (let at = start; at < end; at += 32) peaks = larger(peaks, larger(v128.load(at), v128.load(at + 16)));
  const peak = f32x4.splat(largestLane(peaks));
  const factors = f32x4.splat(factor);
  let sums = zero();
  let at = start;
  do {
    sums = f32x4.add(f32x4.add(sums, weigh(at, peak, factors, gain)), weigh(at + 16, peak, factors, gain));
    at += 32;
  } while (at < end);
  return sumOfLanes(sums);
}
