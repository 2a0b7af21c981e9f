/**
 * One KV head's cache: a ring of `capacity` positions, with the head size rounded up to a `width` of 16. Keys and values
 * are panels (see `../panel.ts`), so one pass serves all the queries that share the head:
 *
 *     f16   keys    [position / 16][dimension][16 positions]
 *           values  [dimension / 16][position][16 dimensions]
 *
 *     int8  keys    [position / 16][dimension / 4][16 positions][4 dimensions]
 *           values  [dimension / 16][position / 4][16 dimensions][4 positions]
 *           steps   a float for each position's key, then one for each value
 */
import { HALF_BIAS, loadHalves, toHalves } from '../half';
import { halfSlot } from '../quant/float';
import { powerOfTwo, scale } from '../simd';
import { quantizeHead, rotate, rotationSize } from './rotation';

export function widthOf(headSize: usize): usize {
  return (headSize + 15) & ~15;
}

function elementBytes(int8: bool): usize {
  return int8 ? 1 : 2;
}

/** The panel of the keys from `index`, a multiple of 16. */
export function keyPanel(int8: bool, cache: usize, width: usize, index: usize): usize {
  return cache + index * width * elementBytes(int8);
}

/** The panel of the dimensions from `lane`, from `index` on. */
export function valuePanel(int8: bool, cache: usize, capacity: usize, width: usize, lane: usize, index: usize): usize {
  return cache + ((width + lane) * capacity + 16 * index) * elementBytes(int8);
}

export function keySteps(cache: usize, capacity: usize, width: usize): usize {
  return cache + 2 * width * capacity;
}

export function valueSteps(cache: usize, capacity: usize, width: usize): usize {
  return keySteps(cache, capacity, width) + 4 * capacity;
}

function keyElement(int8: bool, cache: usize, width: usize, index: usize, dimension: usize): usize {
  const within = int8
    ? (dimension & ~3) * 16 + (index & 15) * 4 + (dimension & 3)
    : dimension * 32 + halfSlot(index & 15);
  return keyPanel(int8, cache, width, index & ~15) + within;
}

function valueElement(int8: bool, cache: usize, capacity: usize, width: usize, index: usize, dimension: usize): usize {
  const step = valuePanel(int8, cache, capacity, width, dimension & ~15, int8 ? index & ~3 : index);
  return step + (int8 ? (dimension & 15) * 4 + (index & 3) : halfSlot(dimension & 15));
}

/** Stores the lower halves of four lanes, `gap` bytes apart. */
function scatterHalves(at: usize, gap: usize, lanes: v128): void {
  v128.store16_lane(at, lanes, 0);
  v128.store16_lane(at + gap, lanes, 2);
  v128.store16_lane(at + 2 * gap, lanes, 4);
  v128.store16_lane(at + 3 * gap, lanes, 6);
}

/** Reads up to `width` floats of each; what lies past the head's size is never used. `scratch` holds `width` floats. */
export function writeCache(
  int8: bool,
  cache: usize,
  capacity: usize,
  headSize: usize,
  position: usize,
  key: usize,
  value: usize,
  scratch: usize,
): void {
  const width = widthOf(headSize);
  const index = position % capacity;
  if (!int8) {
    for (let at: usize = 0; at < width; at += 4) {
      scatterHalves(keyElement(false, cache, width, index, at), 32, toHalves(v128.load(key + at * 4)));
      const target = valueElement(false, cache, capacity, width, index, at);
      scatterHalves(target, halfSlot(1), toHalves(v128.load(value + at * 4)));
    }
    return;
  }
  store<f32>(keySteps(cache, capacity, width) + index * 4, quantizeHead(key, headSize, width, scratch));
  for (let at: usize = 0; at < width; at += 4)
    store<u32>(keyElement(true, cache, width, index, at), load<u32>(scratch + at));
  store<f32>(valueSteps(cache, capacity, width) + index * 4, quantizeHead(value, headSize, width, scratch));
  for (let lane: usize = 0; lane < width; lane += 16) {
    const target = valueElement(true, cache, capacity, width, index, lane);
    for (let at: usize = 0; at < 16; at++) store<u8>(target + at * 4, load<u8>(scratch + lane + at));
  }
}

/** Leaves a position's key at `halves` and its value `width` halves later. `halves` has room for 2 × `width` floats. */
export function saveCache(
  int8: bool,
  cache: usize,
  capacity: usize,
  headSize: usize,
  position: usize,
  halves: usize,
): void {
  const width = widthOf(headSize);
  const index = position % capacity;
  for (let at: usize = 0; at < width; at++) {
    const key = keyElement(int8, cache, width, index, at);
    const value = valueElement(int8, cache, capacity, width, index, at);
    if (int8) {
      store<f32>(halves + at * 4, f32(load<i8>(key)));
      store<f32>(halves + (width + at) * 4, f32(load<i8>(value)));
    } else {
      store<u16>(halves + at * 2, load<u16>(key));
      store<u16>(halves + (width + at) * 2, load<u16>(value));
    }
  }
  if (!int8) return;
  for (let side: usize = 0; side < 2; side++) {
    const head = halves + side * width * 4;
    const step = load<f32>(keySteps(cache, capacity, width) + (side * capacity + index) * 4);
    rotate(head, width);
    scale(head, head, width, step / f32(rotationSize(width)));
  }
  for (let at: usize = 0; at < 2 * width; at += 4)
    scatterHalves(halves + at * 2, 2, toHalves(v128.load(halves + at * 4)));
}

/** The reverse of `saveCache`. `halves` has room for 4 × `width` floats. */
export function restoreCache(
  int8: bool,
  cache: usize,
  capacity: usize,
  headSize: usize,
  position: usize,
  halves: usize,
): void {
  const width = widthOf(headSize);
  const floats = halves + width * 4;
  for (let at: usize = 0; at < 2 * width; at += 4) {
    v128.store(floats + at * 4, f32x4.mul(loadHalves(halves + at * 2), f32x4.splat(powerOfTwo(HALF_BIAS))));
  }
  writeCache(int8, cache, capacity, headSize, position, floats, floats + width * 4, floats + width * 8);
}
