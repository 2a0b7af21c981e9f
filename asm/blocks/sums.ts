/**
 * The life of one sum: a block of one strip times a block of one token. Both tiles are made of these functions, so a
 * row's result does not depend on the tile.
 *
 *     start → addStep … → [ start → addStep … ] → addScaled
 *
 * Without `SDOT`, sums are 16 bits wide for as long as that holds them. `token` and `words` are the activations' four
 * words, as `splatWord` takes them, and f0 to f3 are the weights' factors.
 */
import { HALF_BIAS, OPERAND_BIAS } from '../half';
import { addDotOfPair, dotOfPair, splatPair, sumsOfPair } from '../quant/pair';
import {
  ARM64,
  DOT32,
  dotPairs,
  dotQuads,
  MUL16,
  madd,
  powerOfTwo,
  splatHalfWords,
  splatWord,
  timesFraction,
  widenPairs,
  zero,
} from '../simd';
import { SIGN_MASKS } from './activations';
import { BlockType, bitsOf } from './block-type';

/** An integer under 2²² that is added to this float's bits is added to its value, which converts it at half the cost. */
const CONVERTER: f32 = 12582912;

/** Whether each half of a block has a sum of its own. */
export function inHalves<T extends BlockType>(): bool {
  if (bitsOf<T>() === 4) return VARIANT === DOT32;
  return bitsOf<T>() === 6 || (bitsOf<T>() === 5 && VARIANT !== DOT32);
}

/** 16-bit sums may wrap on the way: centred, they end in range. */
export function start<T extends BlockType>(token: v128, words: usize, secondHalf: bool): v128 {
  if (bitsOf<T>() === 6) return splatWord(token, words, secondHalf ? 2 : 1);
  if (bitsOf<T>() === 4)
    return secondHalf ? i16x8.shuffle(token, token, 3, 3, 3, 3, 3, 3, 3, 3) : splatWord(token, words, 1);
  return bitsOf<T>() === 8 && ARM64 ? f32x4.splat(CONVERTER) : zero();
}

/** The activations under a quad: one of the four words at `at`, laid out like it. */
export function underQuad(four: v128, at: usize, word: i32): v128 {
  return VARIANT === MUL16 ? splatHalfWords(four, word) : splatWord(four, at, word);
}

export function signsUnderQuad<T extends BlockType>(at: usize, word: i32): v128 {
  return bitsOf<T>() === 8 && !ARM64 ? splatWord(zero(), at + SIGN_MASKS, word) : zero();
}

export function addStep<T extends BlockType>(sums: v128, quad: v128, values: v128, signs: v128): v128 {
  if (VARIANT === DOT32) return dotQuads(quad, values, sums);
  if (VARIANT === MUL16) {
    const early = i16x8.extmul_low_i8x16_s(quad, values);
    const late = i16x8.extmul_high_i8x16_s(quad, values);
    if (bitsOf<T>() === 8) return i32x4.add(sums, widenPairs(i16x8.add(early, late)));
    return i16x8.add(i16x8.add(sums, early), late);
  }
  if (bitsOf<T>() === 8) return dotQuads(v128.xor(quad, signs), values, sums);
  return i16x8.add(sums, dotPairs(values, quad));
}

/** Q6_K's sums of half a block, times their scales. */
function timesScales(sums: v128, scales: v128): v128 {
  return VARIANT === DOT32 ? i32x4.mul(sums, scales) : i32x4.dot_i16x8_s(sums, scales);
}

/** f0 are the 16-bit scales. Q4_1 adds its middles; Q4_K its minimums, and the super-block's d and dmin. */
// biome-ignore format: the weights, then the token
function productOfPair<T extends BlockType>(
  sums: v128, f0: v128, f1: v128, f2: v128, f3: v128,
  token: v128, words: usize,
): v128 {
  const centred = dotOfPair(sums, timesFraction(f0, splatPair(token, words, 2)));
  if (changetype<T>(0).factors() === 1) return f32x4.convert_i32x4_s(centred);
  const means = splatPair(token, words, 3);
  const offsets = f32x4.convert_i32x4_s(dotOfPair(f1, means));
  if (changetype<T>(0).factors() === 2) return f32x4.add(f32x4.convert_i32x4_s(centred), offsets);
  // Q4_K's nibbles are not centred, so the means undo that.
  return madd(f32x4.convert_i32x4_s(addDotOfPair(centred, f0, means)), f2, f32x4.mul(offsets, f3));
}

/** Adds a finished sum to its `total`. Above 4 bits, f0 is the scale, and f1 an offset or f1 and f2 the halves' scales. */
// biome-ignore format: the sum, the weights, then the token
export function addScaled<T extends BlockType>(
  total: v128, sums: v128, firstHalf: v128,
  f0: v128, f1: v128, f2: v128, f3: v128,
  token: v128, words: usize,
): v128 {
  const d = splatWord(token, words, 0);
  if (bitsOf<T>() === 4) {
    return madd(productOfPair<T>(sumsOfPair(firstHalf, sums), f0, f1, f2, f3, token, words), d, total);
  }
  if (bitsOf<T>() === 6) {
    return madd(f32x4.mul(f32x4.convert_i32x4_s(i32x4.add(timesScales(firstHalf, f1), timesScales(sums, f2))), d), f0, total);
  }
  if (bitsOf<T>() === 8 && ARM64) return madd(f32x4.mul(f32x4.sub(sums, f32x4.splat(CONVERTER)), d), f0, total);
  const floats = f32x4.convert_i32x4_s(inHalves<T>() ? i32x4.add(widenPairs(firstHalf), widenPairs(sums)) : sums);
  const correction = splatWord(token, words, 1);
  if (changetype<T>(0).factors() === 2) return madd(correction, f1, madd(f32x4.mul(floats, d), f0, total));
  return madd(madd(floats, d, correction), f0, total);
}

/** What a strip's totals are counted in: without the activations' 2⁶⁴, and the 2⁻¹¹² of scales that were 16-bit floats. */
export function unitOf<T extends BlockType>(strip: usize): v128 {
  const type = changetype<T>(0);
  if (bitsOf<T>() === 4) return type.hasSuperBlocks() ? f32x4.splat(1) : v128.load(strip);
  return f32x4.splat(powerOfTwo((type.hasSuperBlocks() ? 0 : HALF_BIAS) - OPERAND_BIAS));
}

export function factorOf<T extends BlockType>(block: usize, n: i32, header: usize): v128 {
  return n < changetype<T>(0).factors() ? changetype<T>(block).factor(n, header) : zero();
}
