import { BlockType, nibbleQuad } from '../blocks/block-type';
import { zero } from '../simd';
import { halvesOfRows } from '../strips';
import { NIBBLE_BYTES, packNibbles } from './pair';
import { pairInUnits, unitFor } from './row-scales';

const BLOCK_BYTES: usize = 18;

function largestScale(source: usize, stride: usize, columns: usize): v128 {
  let largest = zero();
  for (let at = source; at < source + (columns >> 5) * BLOCK_BYTES; at += BLOCK_BYTES) {
    largest = f32x4.pmax(largest, f32x4.abs(halvesOfRows(at, stride)));
  }
  return largest;
}

/** d × (nibble − 8). Header: the unit × 4. Scales: d × 8, in that unit. */
@unmanaged
export class Q4_0 extends BlockType {
  valueBits(): i32 {
    return 4;
  }
  factors(): i32 {
    return 1;
  }
  hasSuperBlocks(): bool {
    return false;
  }
  headerBytes(): usize {
    return 16;
  }
  blockBytes(): usize {
    return 144;
  }
  sourceBytes(): usize {
    return 2 * BLOCK_BYTES;
  }
  quad(step: i32): v128 {
    return nibbleQuad(this.at(0), step);
  }
  factor(_n: i32, _header: usize): v128 {
    return v128.load(this.at(NIBBLE_BYTES));
  }
  nibbles(source: usize, _index: usize, block: usize): v128 {
    return v128.load(source + block * BLOCK_BYTES + 2);
  }
  pack(source: usize, stride: usize, index: usize, columnsLeft: usize, header: usize): void {
    if (index === 0) v128.store(header, unitFor(largestScale(source, stride, columnsLeft)));
    packNibbles<Q4_0>(source, stride, index, this.at(0));
    const second = columnsLeft > 32 ? halvesOfRows(source + BLOCK_BYTES, stride) : zero();
    v128.store(this.at(NIBBLE_BYTES), pairInUnits(halvesOfRows(source, stride), second, v128.load(header)));
  }
}
