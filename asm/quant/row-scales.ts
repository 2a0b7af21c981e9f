/**
 * What Q4_0 and Q4_1 share. Their scales become 16-bit multiples of a unit for the row: a power of two that keeps the
 * five binades under the row's largest scale exact, and the rest within 2⁻¹⁵ of it.
 */
import { powerOfTwo } from '../simd';
import { byBlock } from './pair';

export function unitFor(largest: v128): v128 {
  const binade = v128.and(f32x4.pmax(largest, f32x4.splat(powerOfTwo(-24))), i32x4.splat(0x7f800000));
  return f32x4.mul(binade, f32x4.splat(powerOfTwo(-14)));
}

function inUnits(values: v128, unit: v128): v128 {
  return i32x4.min_s(i32x4.trunc_sat_f32x4_s(f32x4.nearest(f32x4.div(values, unit))), i32x4.splat(32767));
}

/** The two blocks' values of each row. */
export function pairInUnits(first: v128, second: v128, unit: v128): v128 {
  return byBlock(i16x8.shuffle(inUnits(first, unit), inUnits(second, unit), 0, 8, 2, 10, 4, 12, 6, 14));
}
