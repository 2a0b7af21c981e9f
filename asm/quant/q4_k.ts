import { PairType, scaleSums } from '../pairs/pair-type';
import { bits, madd } from '../simd';
import { halvesOfRows, STRIP_ROWS } from '../strips';
import { minimumOfBlock, scaleOfBlock } from './k-scales';

/** d × scale × nibble − dmin × minimum. Header: d / 256 × 4 │ −dmin / 8 × 4. Scales: (scale × 256 + minimum) × 8. */
@unmanaged
export class Q4_K extends PairType {
  hasSuperBlocks(): bool {
    return true;
  }
  hasOffsets(): bool {
    return true;
  }
  headerBytes(): usize {
    return 32;
  }
  scaleBytes(): usize {
    return 16;
  }
  product(sums: v128, fractions: v128, means: v128, header: usize): v128 {
    const both = v128.load(this.at(0));
    const scales = v128.and(both, i16x8.splat(-256));
    // The means undo the centring.
    const scaled = f32x4.convert_i32x4_s(
      i32x4.add(scaleSums(sums, scales, fractions), i32x4.dot_i16x8_s(scales, means)),
    );
    const minimums = f32x4.convert_i32x4_s(i32x4.dot_i16x8_s(v128.xor(both, scales), means));
    return madd(scaled, v128.load(header), f32x4.mul(minimums, v128.load(header + 16)));
  }
  unit(_header: usize): v128 {
    return f32x4.splat(1);
  }
  source(row: usize, pair: usize): usize {
    return row + (pair >> 2) * 144;
  }
  /** In the file, a pair's blocks are the low and the high nibbles of the same 32 bytes. */
  nibbles(source: usize, pair: usize, block: usize): v128 {
    const at = source + 16 + (pair & 3) * 32;
    return v128.or(bits(v128.load(at), 4 * i32(block), 0x0f), bits(v128.load(at + 16), 4 * i32(block) - 4, 0xf0));
  }
  packHeader(source: usize, stride: usize, _blocks: usize, header: usize): void {
    v128.store(header, f32x4.mul(halvesOfRows(source, stride), f32x4.splat(1.0 / 256)));
    v128.store(header + 16, f32x4.mul(halvesOfRows(source + 2, stride), f32x4.splat(-1.0 / 8)));
  }
  packScales(source: usize, stride: usize, pair: usize, _whole: bool, _header: usize): void {
    for (let lane: usize = 0; lane < 2 * STRIP_ROWS; lane++) {
      const row = source + (lane >> 1) * stride;
      const block = 2 * (pair & 3) + (lane & 1);
      store<u16>(this.at(2 * lane), (scaleOfBlock(row, block) << 8) | minimumOfBlock(row, block));
    }
  }
}
