import { PairType, scaleSums } from '../pairs/pair-type';
import { pairInUnits, unitFor } from '../pairs/row-scales';
import { zero } from '../simd';
import { halvesOfRows } from '../strips';

const BLOCK_BYTES: usize = 18;

/** d × (nibble − 8). Header: the unit × 4. Scales: d × 8, in that unit. */
@unmanaged
export class Q4_0 extends PairType {
  hasSuperBlocks(): bool {
    return false;
  }
  hasOffsets(): bool {
    return false;
  }
  headerBytes(): usize {
    return 16;
  }
  scaleBytes(): usize {
    return 16;
  }
  product(sums: v128, fractions: v128, _means: v128, _header: usize): v128 {
    return f32x4.convert_i32x4_s(scaleSums(sums, v128.load(this.at(0)), fractions));
  }
  unit(header: usize): v128 {
    return v128.load(header);
  }
  source(row: usize, pair: usize): usize {
    return row + pair * 2 * BLOCK_BYTES;
  }
  nibbles(source: usize, _pair: usize, block: usize): v128 {
    return v128.load(source + block * BLOCK_BYTES + 2);
  }
  packHeader(source: usize, stride: usize, blocks: usize, header: usize): void {
    let largest = zero();
    for (let at = source; at < source + blocks * BLOCK_BYTES; at += BLOCK_BYTES) {
      largest = f32x4.pmax(largest, f32x4.abs(halvesOfRows(at, stride)));
    }
    v128.store(header, unitFor(largest));
  }
  packScales(source: usize, stride: usize, _pair: usize, whole: bool, header: usize): void {
    const second = whole ? halvesOfRows(source + BLOCK_BYTES, stride) : zero();
    v128.store(this.at(0), pairInUnits(halvesOfRows(source, stride), second, v128.load(header)));
  }
}
