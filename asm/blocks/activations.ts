/**
 * A token's activations as int8, in blocks as wide as the weights' and in the order of their steps. Four words follow
 * the values: the scale d, and the sums that turn a product with unsigned weights into the true one, so that the
 * kernels never subtract a zero point.
 *
 *     weights   words 0 to 3
 *     4 bits    −d │ −8 × Σ values │ −fraction │ −8 × Σ values × fraction
 *     5 bits    d × 2⁶⁴ │ sumFactor × d × 2⁶⁴ × Σ values
 *     6 bits    d × 2⁶⁴ │ −32 × Σ values of the first half │ of the second
 *     8 bits    d × 2⁶⁴ │ on x86, d × 2⁶⁴ × Σ negatives' magnitudes
 *
 * For 4 bits, words 1 to 3 hold a 16-bit number for each 32 values, whose own scale is a fraction of the larger one, d.
 * Fractions are negative because 16 bits hold −1 and not 1. `half.ts` explains the 2⁶⁴.
 *
 * x86 cannot multiply two signed bytes. For 8 bits its values are magnitudes, and 32 masks follow the words. Under a
 * negative value the weight's bits are flipped, and as (−w − 1) × |a| = w × a − |a|, word 1 adds those back.
 */
import { OPERAND_BIAS } from '../half';
import { peakOfBlock, roundSixteen, SMALLEST_PEAK, sumOfBytes } from '../int8';
import { weave } from '../quant/pair';
import { ARM64, DOT32, powerOfTwo, zero } from '../simd';

export const SIGN_MASKS: usize = 48;
const ONE: f32 = 32768;

export function activationBytes(weightBits: i32): usize {
  return weightBits === 4 || (weightBits === 8 && !ARM64) ? 80 : 48;
}

/** Four columns of each in turn. */
function storeInSteps(at: usize, low: v128, high: v128): void {
  v128.store(at, i32x4.shuffle(low, high, 0, 4, 1, 5));
  v128.store(at + 16, i32x4.shuffle(low, high, 2, 6, 3, 7));
}

/** −32 × the sum of sixteen values: one number for `SDOT`, or else one for each of the two 16-bit sums in a lane. */
function centringOfHalf(values: v128): i32 {
  if (VARIANT === DOT32) return -32 * sumOfBytes(values, zero());
  // `SMLAL` adds bytes 0 and 2 of a word, and x86 bytes 0 and 1.
  const pairs = ARM64
    ? i16x8.add(i16x8.extend_low_i8x16_s(values), i16x8.extend_high_i8x16_s(values))
    : i16x8.extadd_pairwise_i8x16_s(values);
  const fours = i16x8.add(pairs, i32x4.shuffle(pairs, pairs, 2, 3, 0, 1));
  const eights = i16x8.add(fours, i32x4.shuffle(fours, fours, 1, 0, 3, 2));
  return i32x4.extract_lane(i16x8.mul(eights, i16x8.splat(-32)), 0);
}

/** Quantizes the row of one of the `tokens`, for weights of 5, 6 or 8 bits. */
// biome-ignore format: the row, then its form
export function quantizeBlocks(
  input: usize, columns: usize, output: usize, token: usize, tokens: usize,
  weightBits: i32, sumFactor: f32,
): void {
  const end = input + columns * 4;
  let at = input;
  let block = output + token * activationBytes(weightBits);
  do {
    const peak = peakOfBlock(at);
    const d = (peak / 127) * powerOfTwo(OPERAND_BIAS);
    const factor = f32x4.splat(peak > SMALLEST_PEAK ? 127 / peak : 0);
    const low = roundSixteen(at, factor);
    const high = roundSixteen(at + 64, factor);
    store<f32>(block + 32, d);
    if (weightBits === 6) {
      v128.store(block, low);
      v128.store(block + 16, high);
      store<i32>(block + 36, centringOfHalf(low));
      store<i32>(block + 40, centringOfHalf(high));
    } else if (weightBits === 8 && !ARM64) {
      const lowMask = i8x16.lt_s(low, zero());
      const highMask = i8x16.lt_s(high, zero());
      storeInSteps(block, i8x16.abs(low), i8x16.abs(high));
      storeInSteps(block + SIGN_MASKS, lowMask, highMask);
      store<f32>(block + 36, -d * f32(sumOfBytes(v128.and(low, lowMask), v128.and(high, highMask))));
    } else {
      storeInSteps(block, low, high);
      if (weightBits === 5) store<f32>(block + 36, sumFactor * d * f32(sumOfBytes(low, high)));
    }
    at += 128;
    block += tokens * activationBytes(weightBits);
  } while (at < end);
}

/** Rounded up, so that no value passes 127. */
function fractionOf(own: f32, peak: f32): f32 {
  return peak > SMALLEST_PEAK && peak <= f32.MAX_VALUE ? ceil<f32>((own / peak) * ONE) : 0;
}

function factorOf(fraction: f32, peak: f32): v128 {
  return f32x4.splat(fraction > 0 ? 127 / (peak * (fraction / ONE)) : 0);
}

function storeSums(words: usize, sum: i32, fraction: f32): void {
  store<i16>(words + 4, -8 * sum);
  store<i16>(words + 8, -i32(fraction));
  store<i16>(words + 12, i32(nearest<f32>(f32(sum) * -8 * (fraction / ONE))));
}

/** Quantizes one row into blocks `stride` bytes apart, for weights of 4 bits. */
export function quantizePairs(input: usize, columns: usize, output: usize, stride: usize): void {
  const end = input + columns * 4;
  let at = input;
  let block = output;
  do {
    const whole = at + 128 < end;
    const firstPeak = peakOfBlock(at);
    const secondPeak: f32 = whole ? peakOfBlock(at + 128) : 0;
    const peak = max(firstPeak, secondPeak);
    const firstFraction = fractionOf(firstPeak, peak);
    const secondFraction = fractionOf(secondPeak, peak);
    const firstFactor = factorOf(firstFraction, peak);
    const secondFactor = factorOf(secondFraction, peak);
    const firstLow = roundSixteen(at, firstFactor);
    const firstHigh = roundSixteen(at + 64, firstFactor);
    const secondLow = whole ? roundSixteen(at + 128, secondFactor) : zero();
    const secondHigh = whole ? roundSixteen(at + 192, secondFactor) : zero();
    storeInSteps(block, weave(firstLow, secondLow, false), weave(firstHigh, secondHigh, false));
    storeInSteps(block + 32, weave(firstLow, secondLow, true), weave(firstHigh, secondHigh, true));

    store<f32>(block + 64, peak / -127);
    storeSums(block + 64, sumOfBytes(firstLow, firstHigh), firstFraction);
    storeSums(block + 66, sumOfBytes(secondLow, secondHigh), secondFraction);
    at += 256;
    block += stride;
  } while (at < end);
}
