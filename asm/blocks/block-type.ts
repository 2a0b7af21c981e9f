/**
 * Weights of 5 to 8 bits, and IQ4's once looked up. A strip is a run of blocks, each 32 columns wide; types with
 * 256-value super-blocks put a header before every eight. A block unpacks into eight quads.
 */
import { bits } from '../simd';

/**
 * The base of these types; `this` points at a repacked block, and a weight is scale × value + offset. Kernels
 * are generic over the subclass, so each call is bound and inlined at compile time (a default here would make it a
 * virtual call). A subclass adds:
 *
 *     valueBits()                          values are unsigned up to 6 bits, and signed at 8
 *     storesOffset()                       if not, it is a multiple of the scale, which the activations' sums cover
 *     headerBytes(), blockBytes()          repacked sizes
 *     sourceBytes()                        one row's block in a file, or its super-block where there are headers
 *     quad(index), scale(header)           the block's contents; a 16-bit scale comes × 2⁻¹¹², as `half.ts` explains
 *     second(header)                       the offset where it is stored; for 6 bits, the halves' integer scales
 *     pack(source, stride, index, header)  fills it, the `index`th of its super-block, from rows `stride` bytes apart
 */
@unmanaged
export class BlockType {
  at(offset: usize): usize {
    return changetype<usize>(this) + offset;
  }
}

/** A quad of the 64 bytes at `block` that hold quads 0 to 3 in their low nibbles and 4 to 7 in their high ones. */
export function nibbleQuad(block: usize, index: i32): v128 {
  return bits(v128.load(block + (index & 3) * 16), index & 4, 0x0f);
}

/** As `nibbleQuad`, with a fifth bit from the next 16 bytes, where bit n belongs to quad n. */
export function fiveBitQuad(block: usize, index: i32): v128 {
  return v128.or(nibbleQuad(block, index), bits(v128.load(block + 64), index - 4, 0x10));
}

/** Four factors times the first four of the eight signed bytes at `bytes`, or the last four. */
export function scaled(factors: usize, bytes: usize, last: bool): v128 {
  const eight = v128.load8x8_s(bytes);
  const four = last ? i32x4.extend_high_i16x8_s(eight) : i32x4.extend_low_i16x8_s(eight);
  return f32x4.mul(v128.load(factors), f32x4.convert_i32x4_s(four));
}
