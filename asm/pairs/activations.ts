/**
 * Activations as int8 for pairs of 4-bit blocks. Each block of 32 has a scale of its own, kept as a 15-bit fraction
 * of the larger of the two, d. The fields of two 16-bit numbers have one for each block:
 *
 *     32 bytes under low nibbles │ 32 under high ones │ −8 × Σ values │ −fraction │ −8 × Σ values × fraction │ −d
 *
 * The first sum centres the nibbles on zero. Fractions are negative because 16 bits hold −1 and not 1.
 */
import { peakOfBlock, roundSixteen, SMALLEST_PEAK, sumOfBytes } from '../int8';
import { DOT32, zero } from '../simd';
import { weave } from './pair-type';

const UNDER_HIGH_NIBBLES: usize = 32;
export const CENTRING: usize = 64;
export const FRACTIONS: usize = 68;
export const MEANS: usize = 72;
export const SCALE: usize = 76;
export const ACTIVATION_BYTES: usize = 80;

const ONE: f32 = 32768;

/** Four bytes of one of four tokens in every lane. Only a literal offset folds into the instruction. */
export function splatOfToken(at: usize, token: i32, underHighNibbles: bool): v128 {
  if (token === 0) return underHighNibbles ? v128.load32_splat(at, 32) : v128.load32_splat(at, 0);
  if (token === 1) return underHighNibbles ? v128.load32_splat(at, 112) : v128.load32_splat(at, 80);
  if (token === 2) return underHighNibbles ? v128.load32_splat(at, 192) : v128.load32_splat(at, 160);
  return underHighNibbles ? v128.load32_splat(at, 272) : v128.load32_splat(at, 240);
}

/** Rounded up, so that no value passes 127. */
function fractionOf(own: f32, peak: f32): f32 {
  return peak > SMALLEST_PEAK && peak <= f32.MAX_VALUE ? ceil<f32>((own / peak) * ONE) : 0;
}

function factorOf(fraction: f32, peak: f32): v128 {
  return f32x4.splat(fraction > 0 ? 127 / (peak * (fraction / ONE)) : 0);
}

function storeSums(field: usize, sum: f32, fraction: f32): void {
  store<i16>(field + FRACTIONS, -i32(fraction));
  store<i16>(field + MEANS, i32(nearest<f32>(-8 * sum * (fraction / ONE))));
}

/** `settled` in `sums.ts` explains the form for `SDOT`. */
function centring(first: i32, second: i32): i32 {
  return ((-8 * second) << 16) + (VARIANT === DOT32 ? 0x8000 - 8 * first : (-8 * first) & 0xffff);
}

/** Quantizes one row into pairs `stride` bytes apart. */
export function quantizePairs(input: usize, columns: usize, output: usize, stride: usize): void {
  const end = input + columns * 4;
  for (let at = input, pair = output; at < end; at += 256, pair += stride) {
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
    v128.store(pair, weave(firstLow, secondLow, false));
    v128.store(pair + 16, weave(firstLow, secondLow, true));
    v128.store(pair + UNDER_HIGH_NIBBLES, weave(firstHigh, secondHigh, false));
    v128.store(pair + UNDER_HIGH_NIBBLES + 16, weave(firstHigh, secondHigh, true));

    const firstSum = sumOfBytes(firstLow) + sumOfBytes(firstHigh);
    const secondSum = sumOfBytes(secondLow) + sumOfBytes(secondHigh);
    store<i32>(pair + CENTRING, centring(i32(firstSum), i32(secondSum)));
    storeSums(pair, firstSum, firstFraction);
    storeSums(pair + 2, secondSum, secondFraction);
    store<f32>(pair + SCALE, peak / -127);
  }
}
