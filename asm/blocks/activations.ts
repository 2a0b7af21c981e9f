/**
 * Activations as int8, in blocks of 32 with one scale d (kept × 2⁶⁴: see `half.ts`). A block also carries the sums
 * that turn a product with unsigned weights into the true one, so the kernels never subtract a zero point.
 *
 * For weights of 5 and 6 bits, which are the relaxed dot product's small operand (48 bytes):
 *
 *     32 values │ d │ sumFactor × d × Σ values │ −32 × Σ values of each half, for Q6_K, as its sums start
 *
 * For weights that fill a signed byte, the activations' magnitudes are the small operand (80 bytes). Where one is
 * negative the weight's bits are flipped, and (−w − 1) × |a| = w × a − |a|, so Σ |a| over those is added back:
 *
 *     32 magnitudes │ d │ d × Σ negatives' magnitudes │ unused │ 32 masks
 */
import { OPERAND_BIAS } from '../half';
import { peakOfBlock, roundSixteen, SMALLEST_PEAK, sumOfBytes } from '../int8';
import { DOT32, powerOfTwo } from '../simd';

export const SCALE: usize = 32;
export const CORRECTION: usize = 36;
export const CENTRING: usize = 40;
export const SIGN_MASKS: usize = 48;

export function activationBytes(forSignedWeights: bool): usize {
  return forSignedWeights ? 80 : 48;
}

/** −32 × the sum of sixteen values: one number for `SDOT`, or else one for each of the two 16-bit sums in a lane. */
function centring(values: v128): i32 {
  if (VARIANT === DOT32) return -32 * i32(sumOfBytes(values));
  const pairs = i16x8.extadd_pairwise_i8x16_s(values);
  const fours = i16x8.add(pairs, i32x4.shuffle(pairs, pairs, 2, 3, 0, 1));
  const eights = i16x8.add(fours, i32x4.shuffle(fours, fours, 1, 0, 3, 2));
  return i32x4.extract_lane(i16x8.mul(eights, i16x8.splat(-32)), 0);
}

/** Quantizes one row into blocks `stride` bytes apart. A `sumFactor` of 0 asks for the form for signed weights. */
export function quantizeBlocks(input: usize, columns: usize, output: usize, stride: usize, sumFactor: f32): void {
  for (let at = input, block = output; at < input + columns * 4; at += 128, block += stride) {
    const peak = peakOfBlock(at);
    const d = (peak / 127) * powerOfTwo(OPERAND_BIAS);
    const factor = f32x4.splat(peak > SMALLEST_PEAK ? 127 / peak : 0);
    const low = roundSixteen(at, factor);
    const high = roundSixteen(at + 64, factor);
    store<f32>(block + SCALE, d);
    if (sumFactor === 0) {
      const lowMask = i8x16.lt_s(low, i8x16.splat(0));
      const highMask = i8x16.lt_s(high, i8x16.splat(0));
      v128.store(block, i8x16.abs(low));
      v128.store(block + 16, i8x16.abs(high));
      v128.store(block + SIGN_MASKS, lowMask);
      v128.store(block + SIGN_MASKS + 16, highMask);
      store<f32>(block + CORRECTION, -d * (sumOfBytes(v128.and(low, lowMask)) + sumOfBytes(v128.and(high, highMask))));
    } else {
      v128.store(block, low);
      v128.store(block + 16, high);
      store<f32>(block + CORRECTION, sumFactor * d * (sumOfBytes(low) + sumOfBytes(high)));
      store<i32>(block + CENTRING, centring(low));
      store<i32>(block + CENTRING + 4, centring(high));
    }
  }
}
