/** Where a quantized matrix's blocks lie once repacked, and the repacking. Rows come in multiples of 16. */
import { PASS_STRIPS, STRIP_ROWS } from '../strips';
import { BlockType, blockColumns } from './block-type';

export function blocksIn<T extends BlockType>(columns: usize): usize {
  return (columns + blockColumns<T>() - 1) / blockColumns<T>();
}

export function blocksPerHeader<T extends BlockType>(columns: usize): usize {
  return blocksIn<T>(changetype<T>(0).hasSuperBlocks() ? 256 : columns);
}

export function stripBytes<T extends BlockType>(columns: usize): usize {
  const type = changetype<T>(0);
  return blocksIn<T>(columns) * type.blockBytes() + (type.hasSuperBlocks() ? columns >> 8 : 1) * type.headerBytes();
}

/** Repacks 16 rows of a file, `stride` bytes apart. */
export function repackBlocks<T extends BlockType>(rows: usize, stride: usize, columns: usize, target: usize): void {
  const type = changetype<T>(0);
  let at = target;
  let header = target;
  for (let n: usize = 0; n < PASS_STRIPS; n++) {
    for (let block: usize = 0; block < blocksIn<T>(columns); block++) {
      const column = block * blockColumns<T>();
      const index = type.hasSuperBlocks() ? block % blocksIn<T>(256) : block;
      if (index === 0) {
        header = at;
        at += type.headerBytes();
      }
      const source =
        rows + n * STRIP_ROWS * stride + (type.hasSuperBlocks() ? column >> 8 : block) * type.sourceBytes();
      changetype<T>(at).pack(source, stride, index, columns - column, header);
      at += type.blockBytes();
    }
  }
}
