import { BlockType, fiveBitQuad, scaled } from '../blocks/block-type';
import { bits, zero } from '../simd';
import { gatherQuad, halvesOfRows, STRIP_ROWS } from '../strips';
import { minimumOfBlock, scaleOfBlock } from './k-scales';

/** In the file, blocks 2n and 2n + 1 are the low and high nibbles of the same 32 bytes. */
function packNibbles(nibbles: usize, stride: usize, index: usize, target: usize): void {
  const source = nibbles + (index >> 1) * 32;
  const shift = i32(index & 1) * 4;
  for (let at: usize = 0; at < 16; at += 4) {
    const low = bits(gatherQuad(source + at, stride), shift, 0x0f);
    v128.store(target + at * 4, v128.or(low, bits(gatherQuad(source + 16 + at, stride), shift - 4, 0xf0)));
  }
}

/**
 * d × scale × value − dmin × minimum. Header: d × 4 │ dmin × 4. Block: 64 bytes of nibbles │ 16 of fifth bits │
 * scale × 4 │ −minimum × 4.
 */
@unmanaged
export class Q5_K extends BlockType {
  valueBits(): i32 {
    return 5;
  }
  factors(): i32 {
    return 2;
  }
  hasSuperBlocks(): bool {
    return true;
  }
  headerBytes(): usize {
    return 32;
  }
  blockBytes(): usize {
    return 88;
  }
  sourceBytes(): usize {
    return 176;
  }
  quad(step: i32): v128 {
    return fiveBitQuad(this.at(0), step);
  }
  factor(n: i32, header: usize): v128 {
    return n === 0 ? scaled(header, this.at(80), false) : scaled(header + 16, this.at(80), true);
  }
  pack(source: usize, stride: usize, index: usize, _columnsLeft: usize, header: usize): void {
    packNibbles(source + 48, stride, index, this.at(0));
    let plane = zero();
    for (let quad = 0; quad < 8; quad++) {
      plane = v128.or(plane, i16x8.shl(bits(gatherQuad(source + 16 + quad * 4, stride), i32(index), 1), quad));
    }
    v128.store(this.at(64), plane);
    if (index === 0) {
      v128.store(header, halvesOfRows(source, stride));
      v128.store(header + 16, halvesOfRows(source + 2, stride));
    }
    for (let row: usize = 0; row < STRIP_ROWS; row++) {
      store<u8>(this.at(80 + row), scaleOfBlock(source + row * stride, index));
      store<i8>(this.at(84 + row), -i32(minimumOfBlock(source + row * stride, index)));
    }
  }
}
