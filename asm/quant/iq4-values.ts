import { nibbleQuad } from '../blocks/block-type';
import { lookUp } from '../simd';

/** A quad of IQ4_NL or IQ4_XS, whose nibbles index sixteen unevenly spaced values. */
export function nonLinearQuad(block: usize, step: i32): v128 {
  const values = i8x16(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);
  return lookUp(values, nibbleQuad(block, step));
}
