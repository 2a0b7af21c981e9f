import { BlockType } from '../blocks/block-type';
import { loadHalves } from '../half';
import { gatherHalves, transposeQuads } from '../strips';

/** d × signed byte. Block: eight quads │ d × 4. */
@unmanaged
export class Q8_0 extends BlockType {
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
    return 136;
  }
  sourceBytes(): usize {
    return 34;
  }
  quad(step: i32): v128 {
    return v128.load(this.at((step >> 1) * 16 + (step & 1) * 64));
  }
  factor(_n: i32, _header: usize): v128 {
    return loadHalves(this.at(128));
  }
  pack(source: usize, stride: usize, _index: usize, _columnsLeft: usize, _header: usize): void {
    transposeQuads(source + 2, stride, this.at(0));
    transposeQuads(source + 18, stride, this.at(64));
    gatherHalves(source, stride, this.at(128));
  }
}
