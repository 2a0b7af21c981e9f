import { BlockType, nibbleQuad } from '../blocks/block-type';
import { zero } from '../simd';
import { halvesOfRows } from '../strips';
import { NIBBLE_BYTES, packNibbles } from './pair';
import { pairInUnits, unitFor } from './row-scales';

const BLOCK_BYTES: usize = 20;

/** An eighth of the weight that a nibble of 8 stands for. */
function middle(block: usize, stride: usize): v128 {
  return f32x4.add(halvesOfRows(block, stride), f32x4.mul(halvesOfRows(block + 2, stride), f32x4.splat(0.125)));
}

function largestScale(source: usize, stride: usize, columns: usize): v128 {
  let largest = zero();
  for (let at = source; at < source + (columns >> 5) * BLOCK_BYTES; at += BLOCK_BYTES) {
    largest = f32x4.pmax(largest, f32x4.pmax(f32x4.abs(halvesOfRows(at, stride)), f32x4.abs(middle(at, stride))));
  }
  return largest;
}

/** d × nibble + m. Header: the unit × 4. Scales: d × 8 │ (d + m / 8) × 8, in that unit. */
@unmanaged
export class Q4_1 extends BlockType {
  valueBits(): i32 {
    return 4;
  }
  factors(): i32 {
    return 2;
  }
  hasSuperBlocks(): bool {
    return false;
  }
  headerBytes(): usize {
    return 16;
  }
  blockBytes(): usize {
    return 160;
  }
  sourceBytes(): usize {
    return 2 * BLOCK_BYTES;
  }
  quad(step: i32): v128 {
    return nibbleQuad(this.at(0), step);
  }
  factor(n: i32, _header: usize): v128 {
    return v128.load(this.at(NIBBLE_BYTES + 16 * n));
  }
  nibbles(source: usize, _index: usize, block: usize): v128 {
    return v128.load(source + block * BLOCK_BYTES + 4);
  }
  pack(source: usize, stride: usize, index: usize, columnsLeft: usize, header: usize): void {
    if (index === 0) v128.store(header, unitFor(largestScale(source, stride, columnsLeft)));
    packNibbles<Q4_1>(source, stride, index, this.at(0));
    const unit = v128.load(header);
    const secondScale = columnsLeft > 32 ? halvesOfRows(source + BLOCK_BYTES, stride) : zero();
    const secondMiddle = columnsLeft > 32 ? middle(source + BLOCK_BYTES, stride) : zero();
    v128.store(this.at(NIBBLE_BYTES), pairInUnits(halvesOfRows(source, stride), secondScale, unit));
    v128.store(this.at(NIBBLE_BYTES + 16), pairInUnits(middle(source, stride), secondMiddle, unit));
  }
}
