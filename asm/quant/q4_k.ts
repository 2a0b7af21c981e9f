import { BlockType, nibbleQuad } from '../blocks/block-type';
import { bits } from '../simd';
import { halvesOfRows, STRIP_ROWS } from '../strips';
import { minimumOfBlock, scaleOfBlock } from './k-scales';
import { byBlock, NIBBLE_BYTES, packNibbles } from './pair';

/** d × scale × nibble − dmin × minimum. Header: d / 256 × 4 │ −dmin / 8 × 4. Scales: (scale × 256 + minimum) × 8. */
@unmanaged
export class Q4_K extends BlockType {
  valueBits(): i32 {
    return 4;
  }
  factors(): i32 {
    return 4;
  }
  hasSuperBlocks(): bool {
    return true;
  }
  headerBytes(): usize {
    return 32;
  }
  blockBytes(): usize {
    return 144;
  }
  sourceBytes(): usize {
    return 144;
  }
  quad(step: i32): v128 {
    return nibbleQuad(this.at(0), step);
  }
  factor(n: i32, header: usize): v128 {
    if (n >= 2) return v128.load(header + 16 * (n - 2));
    const both = v128.load(this.at(NIBBLE_BYTES));
    const scales = v128.and(both, i16x8.splat(-256));
    return n === 0 ? scales : v128.xor(both, scales);
  }
  /** In the file, a pair's blocks are the low and the high nibbles of the same 32 bytes. */
  nibbles(source: usize, index: usize, block: usize): v128 {
    const at = source + 16 + index * 32;
    return v128.or(bits(v128.load(at), 4 * i32(block), 0x0f), bits(v128.load(at + 16), 4 * i32(block) - 4, 0xf0));
  }
  pack(source: usize, stride: usize, index: usize, _columnsLeft: usize, header: usize): void {
    if (index === 0) {
      v128.store(header, f32x4.mul(halvesOfRows(source, stride), f32x4.splat(1.0 / 256)));
      v128.store(header + 16, f32x4.mul(halvesOfRows(source + 2, stride), f32x4.splat(-1.0 / 8)));
    }
    packNibbles<Q4_K>(source, stride, index, this.at(0));
    for (let lane: usize = 0; lane < 2 * STRIP_ROWS; lane++) {
      const row = source + (lane >> 1) * stride;
      const block = 2 * index + (lane & 1);
      store<u16>(this.at(NIBBLE_BYTES + 2 * lane), (scaleOfBlock(row, block) << 8) | minimumOfBlock(row, block));
    }
    v128.store(this.at(NIBBLE_BYTES), byBlock(v128.load(this.at(NIBBLE_BYTES))));
  }
}
