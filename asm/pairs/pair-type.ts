/**
 * 4-bit weights, in *pairs* of blocks: 64 columns of a strip. A row's sum over one block just fits 16 bits, so both
 * blocks' sums share its 32-bit lane, and one integer dot product with 16-bit scales scales and adds them.
 *
 *     pair    128 bytes of nibbles │ the type's scales, with row r's two in lane r
 *     strip   header │ pairs, and another header before every four where the file has super-blocks
 */
import { DOT32, timesFraction } from '../simd';

export const NIBBLE_BYTES: usize = 128;

/**
 * The base of these types; `this` points at a pair's scales. Kernels are generic over the subclass, which adds:
 *
 *     hasSuperBlocks(), hasOffsets(), headerBytes(), scaleBytes()
 *     product(sums, fractions, means, header)         the scaled sums, given what `activations.ts` describes
 *     unit(header)                                    what a row's total is counted in, from the strip's first header
 *     source(row, pair)                               where a pair begins in a file's row, or its super-block
 *     nibbles(source, pair, block)                    block 0 or 1 of one row: columns n and n + 16 share byte n
 *     packHeader(source, stride, blocks, header)      from rows `stride` bytes apart
 *     packScales(source, stride, pair, whole, header) a row with an odd number of blocks ends in half a pair
 */
@unmanaged
export class PairType {
  at(offset: usize): usize {
    return changetype<usize>(this) + offset;
  }
}

/**
 * The early or late half of two blocks' 32 bytes, in the order that weights and activations share. Sums in 16 bits
 * take two bytes of each block in turn. `SDOT` sums four bytes, so there the second block comes first, whole.
 */
export function weave(first: v128, second: v128, late: bool): v128 {
  if (VARIANT === DOT32) return late ? first : second;
  if (late) return i16x8.shuffle(first, second, 4, 12, 5, 13, 6, 14, 7, 15);
  return i16x8.shuffle(first, second, 0, 8, 1, 9, 2, 10, 3, 11);
}

/** Each row's two sums times their scales and the activations' fractions, added. */
export function scaleSums(sums: v128, scales: v128, fractions: v128): v128 {
  return i32x4.dot_i16x8_s(sums, timesFraction(scales, fractions));
}
