import { BlockType } from '../blocks/block-type';
import { bits, DOT32 } from '../simd';
import { gatherQuad, halvesOfRows, STRIP_ROWS } from '../strips';

/** Quad `quad` of block `index`, from the file's separate low nibbles and high pairs of bits. */
function sourceQuad(source: usize, stride: usize, index: usize, quad: usize): v128 {
  const nibbles = gatherQuad(source + (index >> 2) * 64 + (index & 1) * 32 + quad * 4, stride);
  const pairs = gatherQuad(source + 128 + (index >> 2) * 32 + quad * 4, stride);
  return v128.or(bits(nibbles, i32(index & 2) * 2, 0x0f), bits(pairs, i32(index & 3) * 2 - 4, 0x30));
}

/** Gathers the three vectors' top bits with one mask. The other bits come along, and `pack` cancels them beforehand. */
function fourthQuad(first: v128, second: v128, third: v128): v128 {
  return bits(v128.xor(i16x8.shr_u(v128.xor(i16x8.shr_u(first, 2), second), 2), third), 2, 0x3f);
}

/** One half's four scales among the block's eight, in lanes as wide as the sums that they multiply. */
function scalesOfHalf(scales: v128, half: i32): v128 {
  if (VARIANT === DOT32) return half ? i32x4.extend_high_i16x8_s(scales) : i32x4.extend_low_i16x8_s(scales);
  if (half) return i16x8.shuffle(scales, scales, 4, 4, 5, 5, 6, 6, 7, 7);
  return i16x8.shuffle(scales, scales, 0, 0, 1, 1, 2, 2, 3, 3);
}

/**
 * d × scale × (value − 32), with a scale per 16 values. Header: d × 4. Block: two halves of 48 bytes │ scale × 4 of
 * each half. A half's three vectors hold three quads in their low six bits, and the fourth quad in their top two.
 */
@unmanaged
export class Q6_K extends BlockType {
  valueBits(): i32 {
    return 6;
  }
  factors(): i32 {
    return 3;
  }
  hasSuperBlocks(): bool {
    return true;
  }
  headerBytes(): usize {
    return 16;
  }
  blockBytes(): usize {
    return 104;
  }
  sourceBytes(): usize {
    return 210;
  }
  quad(step: i32): v128 {
    const half = this.at((step >> 2) * 48);
    if ((step & 3) < 3) return bits(v128.load(half + (step & 3) * 16), 0, 0x3f);
    return fourthQuad(v128.load(half), v128.load(half + 16), v128.load(half + 32));
  }
  factor(n: i32, header: usize): v128 {
    return n === 0 ? v128.load(header) : scalesOfHalf(v128.load8x8_s(this.at(96)), n - 1);
  }
  pack(source: usize, stride: usize, index: usize, _columnsLeft: usize, header: usize): void {
    if (index === 0) v128.store(header, halvesOfRows(source + 208, stride));
    for (let half: usize = 0; half < 2; half++) {
      const first = sourceQuad(source, stride, index, half * 4);
      const second = sourceQuad(source, stride, index, half * 4 + 1);
      const third = sourceQuad(source, stride, index, half * 4 + 2);
      const missing = v128.xor(sourceQuad(source, stride, index, half * 4 + 3), fourthQuad(first, second, third));
      v128.store(this.at(half * 48), v128.or(first, bits(missing, -6, 0xc0)));
      v128.store(this.at(half * 48 + 16), v128.or(second, bits(missing, -4, 0xc0)));
      v128.store(this.at(half * 48 + 32), v128.or(third, bits(missing, -2, 0xc0)));
      for (let row: usize = 0; row < STRIP_ROWS; row++) {
        store<u8>(this.at(96 + half * 4 + row), load<u8>(source + row * stride + 192 + index * 2 + half));
      }
    }
  }
}
