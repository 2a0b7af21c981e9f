/** Where a quantized matrix's blocks lie once repacked, and the repacking. Rows come in multiples of 16. */

import { HALF_BIAS, OPERAND_BIAS } from '../half';
import { powerOfTwo } from '../simd';
import { PASS_STRIPS, STRIP_ROWS } from '../strips';
import { BlockType } from './block-type';

export function headerOffset<T extends BlockType>(index: usize): usize {
  const type = changetype<T>(0);
  return (index >> 3) * (type.headerBytes() + 8 * type.blockBytes());
}

export function blockOffset<T extends BlockType>(index: usize): usize {
  const type = changetype<T>(0);
  return index * type.blockBytes() + ((index >> 3) + 1) * type.headerBytes();
}

export function stripBytes<T extends BlockType>(columns: usize): usize {
  const type = changetype<T>(0);
  return (columns >> 5) * type.blockBytes() + (columns >> 8) * type.headerBytes();
}

/** Takes the activations' 2⁶⁴ out of four totals, and the 2⁻¹¹² of scales that were widened from 16 bits. */
export function finished<T extends BlockType>(totals: usize): v128 {
  const exponent = (changetype<T>(0).headerBytes() ? 0 : HALF_BIAS) - OPERAND_BIAS;
  return f32x4.mul(v128.load(totals), f32x4.splat(powerOfTwo(exponent)));
}

/** Repacks 16 rows of a file, `stride` bytes apart. */
export function repackBlocks<T extends BlockType>(source: usize, stride: usize, columns: usize, target: usize): void {
  const type = changetype<T>(0);
  for (let n: usize = 0; n < PASS_STRIPS; n++) {
    const strip = target + n * stripBytes<T>(columns);
    for (let index: usize = 0; index < columns >> 5; index++) {
      const from = source + n * STRIP_ROWS * stride + (type.headerBytes() ? index >> 3 : index) * type.sourceBytes();
      changetype<T>(strip + blockOffset<T>(index)).pack(from, stride, index & 7, strip + headerOffset<T>(index));
    }
  }
}
