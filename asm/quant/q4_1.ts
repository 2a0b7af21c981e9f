import { PairType, scaleSums } from '../pairs/pair-type';
import { pairInUnits, unitFor } from '../pairs/row-scales';
import { zero } from '../simd';
import { halvesOfRows } from '../strips';

const BLOCK_BYTES: usize = 20;

/** An eighth of the weight that a nibble of 8 stands for. */
function middle(block: usize, stride: usize): v128 {
  return f32x4.add(halvesOfRows(block, stride), f32x4.mul(halvesOfRows(block + 2, stride), f32x4.splat(0.125)));
}

/** d × nibble + m. Header: the unit × 4. Scales: d × 8 │ (d + m / 8) × 8, in that unit. */
@unmanaged
export class Q4_1 extends PairType {
  hasSuperBlocks(): bool {
    return false;
  }
  hasOffsets(): bool {
    return true;
  }
  headerBytes(): usize {
    return 16;
  }
  scaleBytes(): usize {
    return 32;
  }
  product(sums: v128, fractions: v128, means: v128, _header: usize): v128 {
    const centred = f32x4.convert_i32x4_s(scaleSums(sums, v128.load(this.at(0)), fractions));
    return f32x4.add(centred, f32x4.convert_i32x4_s(i32x4.dot_i16x8_s(v128.load(this.at(16)), means)));
  }
  unit(header: usize): v128 {
    return v128.load(header);
  }
  source(row: usize, pair: usize): usize {
    return row + pair * 2 * BLOCK_BYTES;
  }
  nibbles(source: usize, _pair: usize, block: usize): v128 {
    return v128.load(source + block * BLOCK_BYTES + 4);
  }
  packHeader(source: usize, stride: usize, blocks: usize, header: usize): void {
    let largest = zero();
    for (let at = source; at < source + blocks * BLOCK_BYTES; at += BLOCK_BYTES) {
      largest = f32x4.pmax(largest, f32x4.pmax(f32x4.abs(halvesOfRows(at, stride)), f32x4.abs(middle(at, stride))));
    }
    v128.store(header, unitFor(largest));
  }
  packScales(source: usize, stride: usize, _pair: usize, whole: bool, header: usize): void {
    const unit = v128.load(header);
    const next = source + BLOCK_BYTES;
    v128.store(
      this.at(0),
      pairInUnits(halvesOfRows(source, stride), whole ? halvesOfRows(next, stride) : zero(), unit),
    );
    v128.store(this.at(16), pairInUnits(middle(source, stride), whole ? middle(next, stride) : zero(), unit));
  }
}
