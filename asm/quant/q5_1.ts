import { BlockType, fiveBitQuad } from '../blocks/block-type';
import { loadHalves } from '../half';
import { gatherHalves, transposeQuads } from '../strips';
import { packFifthBits } from './fifth-bits';

/** d × value + m. Block: 64 bytes of nibbles │ 16 of fifth bits │ d × 4 │ m × 4. */
@unmanaged
export class Q5_1 extends BlockType {
  valueBits(): i32 {
    return 5;
  }
  factors(): i32 {
    return 2;
  }
  hasSuperBlocks(): bool {
    return false;
  }
  headerBytes(): usize {
    return 0;
  }
  blockBytes(): usize {
    return 96;
  }
  sourceBytes(): usize {
    return 24;
  }
  quad(step: i32): v128 {
    return fiveBitQuad(this.at(0), step);
  }
  factor(n: i32, _header: usize): v128 {
    return n === 0 ? loadHalves(this.at(80)) : loadHalves(this.at(88));
  }
  pack(source: usize, stride: usize, _index: usize, _columnsLeft: usize, _header: usize): void {
    transposeQuads(source + 8, stride, this.at(0));
    packFifthBits(source + 4, stride, this.at(64));
    gatherHalves(source, stride, this.at(80));
    gatherHalves(source + 2, stride, this.at(88));
  }
}
