/** The highest few of a row of logits, in one pass. */
import { larger, largestLane, smaller, sumOfLanes, zero } from './simd';

/** Puts a value behind its equals in the falling list, whose last entry drops out. */
function insert(value: f32, id: usize, values: usize, ids: usize, last: usize): void {
  let at = last;
  for (; at > 0 && load<f32>(values + at - 4) < value; at -= 4) {
    store<f32>(values + at, load<f32>(values + at - 4));
    store<u32>(ids + at, load<u32>(ids + at - 4));
  }
  store<f32>(values + at, value);
  store<u32>(ids + at, id);
}

function insertAll(row: usize, from: usize, to: usize, values: usize, ids: usize, last: usize): void {
  for (let at = from; at < to; at += 4) {
    if (load<f32>(at) > load<f32>(values + last)) insert(load<f32>(at), (at - row) >> 2, values, ids, last);
  }
}

/** Writes `count` values and then the row's lowest, which is NaN unless all are finite; and `count` ids. */
export function topK(row: usize, width: usize, count: usize, values: usize, ids: usize): void {
  const last = (count - 1) * 4;
  for (let at: usize = 0; at <= last; at += 4) {
    store<f32>(values + at, f32.NEGATIVE_INFINITY);
    store<u32>(ids + at, 0);
  }
  const whole = row + 4 * (width & ~7);
  let lows = f32x4.splat(f32.POSITIVE_INFINITY);
  // x − x is NaN for NaN and the infinities, and else 0.
  let flaws = zero();
  for (let at = row; at < whole; at += 32) {
    const early = v128.load(at);
    const late = v128.load(at + 16);
    lows = smaller(lows, smaller(early, late));
    flaws = v128.or(flaws, v128.or(f32x4.sub(early, early), f32x4.sub(late, late)));
    const higher = f32x4.gt(larger(early, late), v128.load32_splat(values + last));
    if (v128.any_true(higher)) insertAll(row, at, at + 32, values, ids, last);
  }
  insertAll(row, whole, row + 4 * width, values, ids, last);
  for (let at = whole; at < row + 4 * width; at += 4) {
    const value = v128.load32_splat(at);
    lows = f32x4.pmin(lows, value);
    flaws = v128.or(flaws, f32x4.sub(value, value));
  }
  store<f32>(values + last + 4, -largestLane(f32x4.neg(lows)) - sumOfLanes(flaws));
}
