/**
 * What the 4-bit types share. A row's sum over 32 columns just fits 16 bits, so the sums of a *pair* of the file's blocks
 * share a vector, and one integer dot product with 16-bit scales scales and adds them.
 *
 *     128 bytes of nibbles │ the type's scales, in the order of `byBlock`
 */
import { BlockType } from '../blocks/block-type';
import { ARM64, DOT32, lookUp, MUL16, splatHalfWords, splatWord } from '../simd';
import { storeTransposed } from '../strips';

export const NIBBLE_BYTES: usize = 128;

/**
 * The early or late half of two blocks' 32 bytes, in the order that weights and activations share. `SDOT` takes one block
 * after the other. The other variants take both at once, into the two 16-bit sums of a lane.
 */
export function weave(first: v128, second: v128, late: bool): v128 {
  if (VARIANT === DOT32) return late ? second : first;
  if (VARIANT === MUL16) {
    if (late) return i8x16.shuffle(first, second, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    return i8x16.shuffle(first, second, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  }
  if (late) return i16x8.shuffle(first, second, 4, 12, 5, 13, 6, 14, 7, 15);
  return i16x8.shuffle(first, second, 0, 8, 1, 9, 2, 10, 3, 11);
}

/** Orders eight numbers, two for each row, for `dotOfPair`: arm64 multiplies halves of a vector, and x86 neighbours. */
export function byBlock(byRow: v128): v128 {
  return ARM64 ? lookUp(byRow, i32x4(0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a)) : byRow;
}

export function sumsOfPair(firstHalf: v128, sums: v128): v128 {
  return VARIANT === DOT32 ? i16x8.shuffle(firstHalf, sums, 0, 2, 4, 6, 8, 10, 12, 14) : byBlock(sums);
}

/** One of the activations' words, which holds a number for each block. */
export function splatPair(token: v128, words: usize, word: i32): v128 {
  return ARM64 ? splatHalfWords(token, word) : splatWord(token, words, word);
}

/** Adds each row's two products. */
export function dotOfPair(a: v128, b: v128): v128 {
  return ARM64 ? i32x4.add(i32x4.extmul_low_i16x8_s(a, b), i32x4.extmul_high_i16x8_s(a, b)) : i32x4.dot_i16x8_s(a, b);
}

export function addDotOfPair(sums: v128, a: v128, b: v128): v128 {
  if (!ARM64) return i32x4.add(sums, dotOfPair(a, b));
  return i32x4.add(i32x4.add(sums, i32x4.extmul_low_i16x8_s(a, b)), i32x4.extmul_high_i16x8_s(a, b));
}

function woven<T extends BlockType>(source: usize, index: usize, late: bool): v128 {
  const type = changetype<T>(0);
  return weave(type.nibbles(source, index, 0), type.nibbles(source, index, 1), late);
}

function packHalf<T extends BlockType>(source: usize, stride: usize, index: usize, late: bool, target: usize): void {
  const later = source + 2 * stride;
  // biome-ignore format: the four rows
  storeTransposed(
    woven<T>(source, index, late), woven<T>(source + stride, index, late),
    woven<T>(later, index, late), woven<T>(later + stride, index, late), target,
  );
}

/**
 * The type's `nibbles(source, index, block)` gives block 0 or 1 of one row, where columns n and n + 16 share byte n. A
 * row with an odd number of blocks is read one block too far, and that block is scaled by zero.
 */
export function packNibbles<T extends BlockType>(source: usize, stride: usize, index: usize, target: usize): void {
  packHalf<T>(source, stride, index, false, target);
  packHalf<T>(source, stride, index, true, target + 64);
}
