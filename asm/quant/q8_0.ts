import { BlockType } from '../blocks/block-type';
import { loadHalves } from '../half';
import { gatherHalves, transposeQuads } from '../strips';

/** d × signed byte. Block: eight quads │ d × 4. */
@unmanaged
export class Q8_0 extends BlockType {
  valueBits(): i32 {
    return 8;
  }
  storesOffset(): bool {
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
  quad(index: i32): v128 {
    return v128.load(this.at(index * 16));
  }
  scale(_header: usize): v128 {
    return loadHalves(this.at(128));
  }
  second(_header: usize): v128 {
    return i32x4.splat(0);
  }
  pack(source: usize, stride: usize, _index: usize, _header: usize): void {
    transposeQuads(source + 2, stride, this.at(0));
    transposeQuads(source + 18, stride, this.at(64));
    gatherHalves(source, stride, this.at(128));
  }
}
