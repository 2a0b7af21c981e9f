/**
 * Quantized weights are repacked into strips of four rows. They unpack into *quads*: vectors whose lane r holds four
 * columns of row r, so that a dot product needs no sum across lanes.
 */
import { HALF_BIAS, upperHalves } from './half';
import { MUL16, powerOfTwo, zero } from './simd';

export const STRIP_ROWS: usize = 4;

/**
 * Strips that share a pass over the activations. They come from the four quarters of the rows, because four long
 * streams keep more memory reads in flight than one.
 */
export const PASS_STRIPS: usize = 4;

/** A token's running totals in a pass: four strips of four rows. */
export const TOKEN_TOTALS: usize = 64;

/** `SMLAL` takes half a vector, so for it a quad holds every row's first two columns, and then their last two. */
export function asQuad(rows: v128): v128 {
  return VARIANT === MUL16 ? i16x8.shuffle(rows, rows, 0, 2, 4, 6, 1, 3, 5, 7) : rows;
}

/** Four bytes of each of four rows. */
export function gatherWords(source: usize, stride: usize): v128 {
  const two = v128.load32_lane(source + stride, v128.load32_zero(source), 1);
  return v128.load32_lane(source + 3 * stride, v128.load32_lane(source + 2 * stride, two, 2), 3);
}

export function gatherQuad(source: usize, stride: usize): v128 {
  return asQuad(gatherWords(source, stride));
}

/** Stores sixteen bytes of each of four rows as four quads. */
export function storeTransposed(a: v128, b: v128, c: v128, d: v128, target: usize): void {
  const earlyAB = i32x4.shuffle(a, b, 0, 4, 1, 5);
  const earlyCD = i32x4.shuffle(c, d, 0, 4, 1, 5);
  const lateAB = i32x4.shuffle(a, b, 2, 6, 3, 7);
  const lateCD = i32x4.shuffle(c, d, 2, 6, 3, 7);
  v128.store(target, asQuad(i64x2.shuffle(earlyAB, earlyCD, 0, 2)));
  v128.store(target + 16, asQuad(i64x2.shuffle(earlyAB, earlyCD, 1, 3)));
  v128.store(target + 32, asQuad(i64x2.shuffle(lateAB, lateCD, 0, 2)));
  v128.store(target + 48, asQuad(i64x2.shuffle(lateAB, lateCD, 1, 3)));
}

export function transposeQuads(source: usize, stride: usize, target: usize): void {
  const later = source + 2 * stride;
  storeTransposed(v128.load(source), v128.load(source + stride), v128.load(later), v128.load(later + stride), target);
}

/** One 16-bit float of each of four rows. */
export function gatherHalves(source: usize, stride: usize, target: usize): void {
  for (let row: usize = 0; row < STRIP_ROWS; row++) store<u16>(target + row * 2, load<u16>(source + row * stride));
}

/** As `gatherHalves`, at their true value. */
export function halvesOfRows(source: usize, stride: usize): v128 {
  const two = v128.load16_lane(source + stride, v128.load16_lane(source, zero(), 1), 3);
  const four = v128.load16_lane(source + 3 * stride, v128.load16_lane(source + 2 * stride, two, 5), 7);
  return f32x4.mul(upperHalves(four), f32x4.splat(powerOfTwo(HALF_BIAS)));
}
