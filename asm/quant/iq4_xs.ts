import { BlockType, scaled } from '../blocks/block-type';
import { halvesOfRows, STRIP_ROWS, transposeQuads } from '../strips';
import { nonLinearQuad } from './iq4-values';

/** d × scale × table[nibble]. Header: d × 4. Block: 64 bytes of nibbles │ scale × 4. */
@unmanaged
export class IQ4_XS extends BlockType {
  valueBits(): i32 {
    return 8;
  }
  factors(): i32 {
    return 1;
  }
  hasSuperBlocks(): bool {
    return true;
  }
  headerBytes(): usize {
    return 16;
  }
  blockBytes(): usize {
    return 68;
  }
  sourceBytes(): usize {
    return 136;
  }
  quad(step: i32): v128 {
    return nonLinearQuad(this.at(0), step);
  }
  factor(_n: i32, header: usize): v128 {
    return scaled(header, this.at(64), false);
  }
  pack(source: usize, stride: usize, index: usize, _columnsLeft: usize, header: usize): void {
    if (index === 0) v128.store(header, halvesOfRows(source, stride));
    transposeQuads(source + 8 + index * 16, stride, this.at(0));
    for (let row: usize = 0; row < STRIP_ROWS; row++) {
      const high = (u32(load<u16>(source + row * stride + 2)) >> u32(2 * index)) & 3;
      const low = (load<u32>(source + row * stride + 4) >> u32(4 * index)) & 15;
      store<i8>(this.at(64) + row, i32(low | (high << 4)) - 32);
    }
  }
}
