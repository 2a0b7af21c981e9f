import { zero } from '../simd';
import { asQuad, gatherWords } from '../strips';

/** Spreads the 32 high bits of four Q5_0 or Q5_1 rows into the plane that `fiveBitQuad` reads. */
export function packFifthBits(source: usize, stride: usize, target: usize): void {
  const words = gatherWords(source, stride);
  let plane = zero();
  for (let quad = 0; quad < 8; quad++) {
    const four = v128.and(i32x4.shr_u(words, 4 * quad), i32x4.splat(0x0f));
    // The product moves bit n to the foot of byte n.
    const spread = v128.and(i32x4.mul(four, i32x4.splat(0x204081)), i8x16.splat(1));
    plane = v128.or(plane, i32x4.shl(spread, quad));
  }
  v128.store(target, asQuad(plane));
}
