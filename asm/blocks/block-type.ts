/**
 * Quantized weights. A strip is a run of *blocks*, with a header at its start, or before every 256 columns where the
 * file has super-blocks. A block is 32 columns wide. The 4-bit types join two of the file's blocks into one of 64
 * (see `quant/pair.ts`).
 *
 * A block is multiplied in *steps*, a quad each. Steps 2n and 2n + 1 are the nth quads of its first and its second
 * half, because those share their bytes in a file. Only Q6_K takes its quads in order.
 */
import { bits } from '../simd';

/**
 * The base of these types; `this` points at a repacked block. Kernels are generic over the subclass, so each call is
 * bound and inlined at compile time (a default here would make it a virtual call). A subclass adds:
 *
 *     valueBits()                   4, 5 or 6 for unsigned values, 8 for signed ones; `sums.ts` has a formula for each
 *     hasSuperBlocks()
 *     headerBytes(), blockBytes()   repacked sizes
 *     sourceBytes()                 one row's share of a block in a file, or its super-block
 *     quad(step)                    the values
 *     factors(), factor(n, header)  up to four vectors that scale the block's sums, as its formula takes them
 *     pack(source, stride, index, columnsLeft, header)
 *                                   fills the block, the `index`th after its header, from rows `stride` bytes apart
 */
@unmanaged
export class BlockType {
  at(offset: usize): usize {
    return changetype<usize>(this) + offset;
  }
}

export function bitsOf<T extends BlockType>(): i32 {
  return changetype<T>(0).valueBits();
}

export function blockColumns<T extends BlockType>(): usize {
  return bitsOf<T>() === 4 ? 64 : 32;
}

export function steps<T extends BlockType>(): i32 {
  return i32(blockColumns<T>() / 4);
}

/** Vector n at `block` holds the quad of step 2n in its low nibbles, and the next in its high ones. */
export function nibbleQuad(block: usize, step: i32): v128 {
  return bits(v128.load(block + (step >> 1) * 16), (step & 1) * 4, 0x0f);
}

/** As `nibbleQuad`, with a fifth bit from the 16 bytes after the nibbles, where bit n belongs to the nth quad. */
export function fiveBitQuad(block: usize, step: i32): v128 {
  return v128.or(nibbleQuad(block, step), bits(v128.load(block + 64), (step >> 1) + (step & 1) * 4 - 4, 0x10));
}

/** Four factors times the first four of the eight signed bytes at `bytes`, or the last four. */
export function scaled(factors: usize, bytes: usize, last: bool): v128 {
  const eight = v128.load8x8_s(bytes);
  const four = last ? i32x4.extend_high_i16x8_s(eight) : i32x4.extend_low_i16x8_s(eight);
  return f32x4.mul(v128.load(factors), f32x4.convert_i32x4_s(four));
}
