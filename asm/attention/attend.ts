/**
 * Attention over one KV head, for a tile of queries: scores, softmax, then the weighted sum of the values. The tile
 * covers every position that one of its queries sees. A query's weights are zero for the others, and adding zero leaves
 * a sum as it is, so no result depends on the tile.
 */
import { HALF_BIAS, OPERAND_BIAS } from '../half';
import { multiplyPanel, PANEL_LANES, Quads } from '../panel';
import { F16 } from '../quant/float';
import { ARM64, madd, powerOfTwo, scale, zero } from '../simd';
import { keyPanel, keySteps, valuePanel, valueSteps, widthOf } from './cache';
import { peakOfLanes, quantizeHead, rotate, rotationSize, roundInPlace } from './rotation';
import { softmax } from './softmax';

/** Positions whose weights are rounded to 7 bits with one step. An int8 cache's capacity is a multiple of this. */
const BLOCK: usize = 64;
/** Parts of the keys that are read side by side. The values have a stream for each panel. */
const KEY_STREAMS: usize = 4;

/**
 * Steps of one panel before the next has its turn. A few queries over a long cache wait for memory, and short turns
 * keep several streams of it flowing. The order of each sum is the same either way.
 */
function turnFor(count: usize, length: usize): usize {
  return count <= 8 && length > 128 ? (ARM64 ? 64 : 16) : 128;
}

/** Where in the ring an index lies that may have run past its end, once. */
function wrap(index: usize, capacity: usize): usize {
  return index < capacity ? index : index - capacity;
}

function applyKeyStep(scores: usize, steps: usize): void {
  v128.store(scores, f32x4.mul(f32x4.convert_i32x4_s(v128.load(scores)), v128.load(steps)));
}

/** Turns a block's integer sums into scores. */
function applyKeySteps(scores: usize, steps: usize): void {
  for (let at: usize = 0; at < BLOCK * 4; at += 64) {
    applyKeyStep(scores + at, steps + at);
    applyKeyStep(scores + at + 16, steps + at + 16);
    applyKeyStep(scores + at + 32, steps + at + 32);
    applyKeyStep(scores + at + 48, steps + at + 48);
  }
}

/** A position that was never written may have any step, so a weight of zero is kept rather than multiplied. */
function applyValueStep(weights: usize, steps: usize): v128 {
  const plain = v128.load(weights);
  const scaled = v128.andnot(f32x4.abs(f32x4.mul(plain, v128.load(steps))), i32x4.eq(plain, zero()));
  v128.store(weights, scaled);
  return scaled;
}

/** Replaces a block's weights with bytes that include the values' steps, and then the bytes' own step. */
function quantizeWeights(weights: usize, steps: usize): void {
  let peaks = zero();
  for (let at: usize = 0; at < BLOCK * 4; at += 64) {
    peaks = i32x4.max_s(peaks, applyValueStep(weights + at, steps + at));
    peaks = i32x4.max_s(peaks, applyValueStep(weights + at + 16, steps + at + 16));
    peaks = i32x4.max_s(peaks, applyValueStep(weights + at + 32, steps + at + 32));
    peaks = i32x4.max_s(peaks, applyValueStep(weights + at + 48, steps + at + 48));
  }
  const step = peakOfLanes(peaks) / 127;
  roundInPlace(weights, BLOCK, step);
  store<f32>(weights + BLOCK, step);
}

function addScaled(sums: usize, integers: usize, step: v128): void {
  v128.store(sums, madd(f32x4.convert_i32x4_s(v128.load(integers)), step, v128.load(sums)));
}

/** Adds a block's `width` integer sums to the float ones. */
function addBlock(sums: usize, integers: usize, width: usize, step: v128): void {
  for (let at: usize = 0; at < width * 4; at += 64) {
    addScaled(sums + at, integers + at, step);
    addScaled(sums + at + 16, integers + at + 16, step);
    addScaled(sums + at + 32, integers + at + 32, step);
    addScaled(sums + at + 48, integers + at + 48, step);
  }
}

/** Query n is head n mod `group` of row ⌊n / group⌋. */
function queryOffset(n: usize, group: usize, rowStride: usize, headSize: usize): usize {
  return (n / group) * rowStride + (n % group) * headSize * 4;
}

/**
 * Attends for `count` queries from number `first` on. A query of row r sees the last `window` positions below
 * `end` + r, or below `end` itself unless `causal`.
 *
 * `scratch` holds count × (2 × width + 1 + the positions that the tile sees + 2 × 64 + 16) floats.
 */
export function attention(
  int8: bool,
  cache: usize,
  capacity: usize,
  headSize: usize,
  queries: usize,
  output: usize,
  rowStride: usize,
  group: usize,
  first: usize,
  count: usize,
  end: usize,
  causal: bool,
  window: usize,
  scoreScale: f32,
  scratch: usize,
): void {
  const width = widthOf(headSize);
  const grain = int8 ? BLOCK : PANEL_LANES;
  const firstEnd = causal ? end + first / group : end;
  // Scores and weights are numbered from this position.
  const origin = (firstEnd - min(firstEnd, window)) & ~(grain - 1);
  const length = (causal ? end + (first + count - 1) / group : end) - origin;
  const padded = (length + grain - 1) & ~(grain - 1);
  const index = origin % capacity;

  // The queries, and later the sums of values.
  const heads = scratch;
  const headStride = width * 4;
  const integers = heads + count * headStride;
  const scores = integers + count * headStride;
  // One line more, so that the queries' scores do not all fall into one set of the cache.
  const scoreStride = (padded + 16) * 4;
  // What each query's scores are multiplied by, and later the sum of its weights.
  const factors = scores + count * scoreStride;

  for (let n: usize = 0; n < count; n++) {
    const query = queries + queryOffset(first + n, group, rowStride, headSize);
    let factor = powerOfTwo(HALF_BIAS - OPERAND_BIAS);
    if (int8) factor = quantizeHead(query, headSize, width, heads + n * headStride) / f32(rotationSize(width));
    else scale(query, heads + n * headStride, headSize, powerOfTwo(OPERAND_BIAS));
    // A query of zeros has a step of zero, and that times a masked score would be NaN.
    store<f32>(factors + n * 4, max(scoreScale * factor, 1e-30));
  }

  const turn = turnFor(count, length);
  const steps = int8 ? width / 4 : headSize;
  const part = ((length + KEY_STREAMS * PANEL_LANES - 1) / (KEY_STREAMS * PANEL_LANES)) * PANEL_LANES;
  for (let start: usize = 0; start < part; start += PANEL_LANES) {
    for (let from: usize = 0; from < steps; from += turn) {
      const vectors = heads + from * 4;
      const depth = min(turn, steps - from);
      for (let at = start; at < length; at += part) {
        const panel = keyPanel(int8, cache, width, wrap(index + at, capacity)) + from * (int8 ? 64 : 32);
        const sums = scores + at * 4;
        if (int8) multiplyPanel<Quads>(vectors, headStride, count, panel, depth, sums, scoreStride, from > 0);
        else multiplyPanel<F16>(vectors, headStride, count, panel, depth, sums, scoreStride, from > 0);
      }
    }
  }

  for (let n: usize = 0; n < count; n++) {
    const row = scores + n * scoreStride;
    const to = (causal ? end + (first + n) / group : end) - origin;
    const from = to - min(to, window);
    const factor = load<f32>(factors + n * 4);
    if (!int8) {
      store<f32>(factors + n * 4, softmax(row, from, to, padded, factor, powerOfTwo(HALF_BIAS)));
      continue;
    }
    for (let at: usize = 0; at < padded; at += BLOCK) {
      applyKeySteps(row + at * 4, keySteps(cache, capacity, width) + wrap(index + at, capacity) * 4);
    }
    store<f32>(factors + n * 4, softmax(row, from, to, padded, factor, 1) * f32(rotationSize(width)));
    for (let at: usize = 0; at < padded; at += BLOCK) {
      quantizeWeights(row + at * 4, valueSteps(cache, capacity, width) + wrap(index + at, capacity) * 4);
    }
  }

  for (let at = heads; at < integers; at += 16) v128.store(at, zero());
  for (let at: usize = 0; at < length; ) {
    const start = wrap(index + at, capacity);
    const positions = min(min(int8 ? BLOCK : turn, length - at), capacity - start);
    const weights = scores + at * 4;
    for (let lane: usize = 0; lane < width; lane += PANEL_LANES) {
      const panel = valuePanel(int8, cache, capacity, width, lane, start);
      if (int8)
        multiplyPanel<Quads>(
          weights,
          scoreStride,
          count,
          panel,
          (positions + 3) / 4,
          integers + lane * 4,
          headStride,
          false,
        );
      else multiplyPanel<F16>(weights, scoreStride, count, panel, positions, heads + lane * 4, headStride, true);
    }
    for (let n: usize = 0; int8 && n < count; n++) {
      const step = v128.load32_splat(weights + n * scoreStride + BLOCK);
      addBlock(heads + n * headStride, integers + n * headStride, width, step);
    }
    at += positions;
  }

  for (let n: usize = 0; n < count; n++) {
    if (int8) rotate(heads + n * headStride, width);
    const result = output + queryOffset(first + n, group, rowStride, headSize);
    scale(heads + n * headStride, result, headSize, f32(1) / load<f32>(factors + n * 4));
  }
}
