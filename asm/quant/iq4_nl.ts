import { BlockType } from '../blocks/block-type';
import { loadHalves } from '../half';
import { gatherHalves, transposeQuads } from '../strips';
import { nonLinearQuad } from './iq4-values';

/** d × table[nibble]. Block: 64 bytes of nibbles │ d × 4. */
@unmanaged
export class IQ4_NL extends BlockType {
  valueBits(): i32 {
    return 8;
  }
  factors(): i32 {
    return 1;
  }
  hasSuperBlocks(): bool {
    return false;
  }
  headerBytes(): usize {
    return 0;
  }
  blockBytes(): usize {
    return 72;
  }
  sourceBytes(): usize {
    return 18;
  }
  quad(step: i32): v128 {
    return nonLinearQuad(this.at(0), step);
  }
  factor(_n: i32, _header: usize): v128 {
    return loadHalves(this.at(64));
  }
  pack(source: usize, stride: usize, _index: usize, _columnsLeft: usize, _header: usize): void {
    transposeQuads(source + 2, stride, this.at(0));
    gatherHalves(source, stride, this.at(64));
  }
}
