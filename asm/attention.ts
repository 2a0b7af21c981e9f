/**
 * Attention over one KV head's 16-bit cache, whose `width` is the head size rounded up to 16:
 *
 *     keys    [position / 16][dimension][16 positions]
 *     values  [dimension / 16][position, up to `capacity`][16 dimensions]
 *
 * Both are panels, so one pass over the cache serves all the queries that share the head. The values follow the keys.
 */
import { HALF_BIAS, OPERAND_BIAS, toHalves } from './half';
import { exp } from './math';
import { halfSlot, multiplyPanel, PANEL_LANES } from './panel';
import { F16 } from './quant/float';
import { largestLane, powerOfTwo, scale, sumOfLanes, zero } from './simd';

const STEP_BYTES: usize = 2 * PANEL_LANES;
/** Parts of the keys that are read side by side. The values have a stream for each panel. */
const KEY_STREAMS: usize = 4;

/**
 * Steps of one panel before the next has its turn. A few queries over a long cache wait for memory, and short turns
 * keep several streams of it flowing. The order of each sum is the same either way.
 */
function turnFor(count: usize, length: usize): usize {
  return count <= 8 && length > 128 ? 16 : 128;
}

/** Reads up to `width` floats of each; what lies past the head's size lands in the cache's padding. */
export function cacheKeyAndValue(
  key: usize,
  value: usize,
  keys: usize,
  capacity: usize,
  width: usize,
  position: usize,
): void {
  const column = keys + (position & ~15) * width * 2 + halfSlot(position & 15);
  for (let dimension: usize = 0; dimension < width; dimension += 4) {
    const halves = toHalves(v128.load(key + dimension * 4));
    const at = column + dimension * 32;
    v128.store16_lane(at, halves, 0);
    v128.store16_lane(at + 32, halves, 2);
    v128.store16_lane(at + 64, halves, 4);
    v128.store16_lane(at + 96, halves, 6);
  }
  const row = keys + capacity * width * 2 + position * STEP_BYTES;
  for (let dimension: usize = 0; dimension < width; dimension += 8) {
    const last = i32x4.shl(toHalves(v128.load(value + dimension * 4 + 16)), 16);
    const at = row + (dimension >> 4) * capacity * STEP_BYTES + (dimension & 8) * 2;
    v128.store(at, v128.or(toHalves(v128.load(value + dimension * 4)), last));
  }
}

/** Turns `length` scores into unnormalized weights × 2¹¹², zero from there to `padded`, and returns their true sum. */
function softmax(scores: usize, length: usize, padded: usize, factor: f32): f32 {
  const end = scores + ((length + 3) & ~3) * 4;
  for (let at = scores + length * 4; at < end; at += 4) store<f32>(at, f32.NEGATIVE_INFINITY);
  let peaks = v128.load(scores);
  for (let at = scores; at < end; at += 16) peaks = f32x4.pmax(peaks, v128.load(at));
  const peak = f32x4.splat(largestLane(peaks));
  let sums = zero();
  for (let at = scores; at < end; at += 16) {
    const x = f32x4.mul(f32x4.sub(v128.load(at), peak), f32x4.splat(factor));
    const weights = v128.andnot(exp(x), f32x4.lt(x, f32x4.splat(-64)));
    sums = f32x4.add(sums, weights);
    v128.store(at, f32x4.mul(weights, f32x4.splat(powerOfTwo(HALF_BIAS))));
  }
  for (let at = end; at < scores + padded * 4; at += 16) v128.store(at, zero());
  return sumOfLanes(sums);
}

/**
 * Attends for `count` queries from number `first` on, where query n is head n mod `group` of row ⌊n / group⌋ and row 0
 * is at `position`. `scratch` holds count × (width + 1 + the last position rounded up to 16 + 16) floats.
 */
export function attention(
  queries: usize,
  output: usize,
  rowStride: usize,
  group: usize,
  first: usize,
  count: usize,
  position: usize,
  keys: usize,
  capacity: usize,
  headSize: usize,
  scoreScale: f32,
  scratch: usize,
): void {
  const width = (headSize + 15) & ~15;
  const length = position + (first + count - 1) / group + 1;
  const padded = (length + 15) & ~15;
  // One line more, so that the queries' scores do not all fall into one set of the cache.
  const scoreStride = (padded + 16) * 4;
  const scores = scratch + count * width * 4;
  const totals = scores + count * scoreStride;

  for (let n: usize = 0; n < count; n++) {
    const query = queries + ((first + n) / group) * rowStride + ((first + n) % group) * headSize * 4;
    scale(query, scratch + n * width * 4, headSize, powerOfTwo(OPERAND_BIAS));
  }
  const turn = turnFor(count, length);
  const part = ((padded / PANEL_LANES + KEY_STREAMS - 1) / KEY_STREAMS) * PANEL_LANES;
  for (let start: usize = 0; start < part; start += PANEL_LANES) {
    for (let from: usize = 0; from < headSize; from += turn) {
      for (let at = start; at < padded; at += part) {
        const panel = keys + at * width * 2 + from * STEP_BYTES;
        const depth = min(turn, headSize - from);
        multiplyPanel<F16>(scratch + from * 4, width * 4, count, panel, depth, scores + at * 4, scoreStride, from > 0);
      }
    }
  }
  const factor = scoreScale * powerOfTwo(HALF_BIAS - OPERAND_BIAS);
  for (let n: usize = 0; n < count; n++) {
    store<f32>(totals + n * 4, softmax(scores + n * scoreStride, position + (first + n) / group + 1, padded, factor));
  }
  // A query's weights are zero past its own position, and adding zero leaves a sum as it is.
  for (let at: usize = 0; at < length; at += turn) {
    const depth = min(turn, length - at);
    for (let lane: usize = 0; lane < width; lane += PANEL_LANES) {
      const panel = keys + (width + lane) * capacity * 2 + at * STEP_BYTES;
      multiplyPanel<F16>(scores + at * 4, scoreStride, count, panel, depth, scratch + lane * 4, width * 4, at > 0);
    }
  }
  for (let n: usize = 0; n < count; n++) {
    const result = output + ((first + n) / group) * rowStride + ((first + n) % group) * headSize * 4;
    scale(scratch + n * width * 4, result, headSize, f32(1) / load<f32>(totals + n * 4));
  }
}
