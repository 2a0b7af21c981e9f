/** Vector helpers, and the instructions that differ between the kernel variants. */

/** Standard SIMD alone. */
export const PLAIN: i32 = 0;
// Variant 1 has relaxed dot products summed in 16 bits: `pmaddubsw` on x86.
/** Relaxed dot products summed in 32 bits: `SDOT` on the arm64 cores that have it. */
export const DOT32: i32 = 2;

export function zero(): v128 {
  return i32x4.splat(0);
}

/** a × b + c, fused where the processor can. */
export function madd(a: v128, b: v128, c: v128): v128 {
  if (VARIANT === PLAIN) return f32x4.add(f32x4.mul(a, b), c);
  return f32x4.relaxed_madd(a, b, c);
}

/**
 * Sums of neighbouring byte products. Every byte of `small` must be 0 to 127: beyond that, x86 reads it as unsigned and
 * arm64 as signed.
 */
export function dotPairs(signed: v128, small: v128): v128 {
  if (VARIANT !== PLAIN) return i16x8.relaxed_dot_i8x16_i7x16_s(signed, small);
  const even = i16x8.mul(i16x8.shr_s(i16x8.shl(signed, 8), 8), v128.and(small, i16x8.splat(0xff)));
  return i16x8.add(even, i16x8.mul(i16x8.shr_s(signed, 8), i16x8.shr_u(small, 8)));
}

/** Adds neighbouring 16-bit sums into 32 bits. */
export function widenPairs(pairs: v128): v128 {
  return i32x4.extadd_pairwise_i16x8_s(pairs);
}

/** Adds each lane's four byte products to `sums`, with the operands of `dotPairs`. */
export function dotQuads(signed: v128, small: v128, sums: v128): v128 {
  if (VARIANT === DOT32) return i32x4.relaxed_dot_i8x16_i7x16_add_s(signed, small, sums);
  return i32x4.add(sums, widenPairs(dotPairs(signed, small)));
}

/** Adds one quad's products to sums that stay narrow: 16 bits wide, but for `SDOT`. */
export function addNarrow(sums: v128, weights: v128, values: v128): v128 {
  return VARIANT === DOT32 ? dotQuads(values, weights, sums) : i16x8.add(sums, dotPairs(values, weights));
}

/** value × fraction / 2¹⁵, rounded, in 16-bit lanes. The two must not both be −2¹⁵. */
export function timesFraction(values: v128, fractions: v128): v128 {
  if (VARIANT === PLAIN) return i16x8.q15mulr_sat_s(values, fractions);
  return i16x8.relaxed_q15mulr_s(values, fractions);
}

/** table[index] per byte, for indices below 16. */
export function lookUp(table: v128, indices: v128): v128 {
  if (VARIANT === PLAIN) return i8x16.swizzle(table, indices);
  return i8x16.relaxed_swizzle(table, indices);
}

/** Per byte, (value >> shift) & mask, or a left shift when negative. x86 cannot shift bytes, so the mask cleans up. */
export function bits(value: v128, shift: i32, mask: i32): v128 {
  const moved = shift > 0 ? i16x8.shr_u(value, shift) : shift < 0 ? i16x8.shl(value, -shift) : value;
  return v128.and(moved, i8x16.splat(i8(mask)));
}

function swapHalves(lanes: v128): v128 {
  return f32x4.shuffle(lanes, lanes, 2, 3, 0, 1);
}

export function sumOfLanes(lanes: v128): f32 {
  const pairs = f32x4.add(lanes, swapHalves(lanes));
  return f32x4.extract_lane(pairs, 0) + f32x4.extract_lane(pairs, 1);
}

export function largestLane(lanes: v128): f32 {
  const pairs = f32x4.pmax(lanes, swapHalves(lanes));
  return max(f32x4.extract_lane(pairs, 0), f32x4.extract_lane(pairs, 1));
}

export function sumOfSquares(values: usize, count: usize): f32 {
  const whole = (count & ~3) * 4;
  let sums = zero();
  for (let at: usize = 0; at < whole; at += 16) {
    const value = v128.load(values + at);
    sums = madd(value, value, sums);
  }
  let sum = sumOfLanes(sums);
  for (let at = whole; at < count * 4; at += 4) sum += load<f32>(values + at) * load<f32>(values + at);
  return sum;
}

/** output = factor × input. */
export function scale(input: usize, output: usize, count: usize, factor: f32): void {
  const whole = (count & ~3) * 4;
  const factors = f32x4.splat(factor);
  for (let at: usize = 0; at < whole; at += 16) v128.store(output + at, f32x4.mul(v128.load(input + at), factors));
  for (let at = whole; at < count * 4; at += 4) store<f32>(output + at, load<f32>(input + at) * factor);
}

export function powerOfTwo(exponent: i32): f32 {
  return reinterpret<f32>((exponent + 127) << 23);
}
