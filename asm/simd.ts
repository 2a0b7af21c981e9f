/** Vector helpers, and the instructions that differ between the kernel variants. */

/** Standard SIMD alone. */
export const PLAIN: i32 = 0;
/** For x86: relaxed dot products summed in 16 bits, `pmaddubsw`. */
export const DOT16: i32 = 1;
/** For arm64 with `SDOT`: relaxed dot products summed in 32 bits. */
export const DOT32: i32 = 2;
/** For arm64 without it: widening multiplications summed in 16 bits, `SMLAL`. */
export const MUL16: i32 = 3;

/** There are 32 vector registers, bytes shift, and both operands of a relaxed dot product are signed. */
export const ARM64: bool = VARIANT === DOT32 || VARIANT === MUL16;

export function zero(): v128 {
  return i32x4.splat(0);
}

/** a × b + c, fused where the processor can. */
export function madd(a: v128, b: v128, c: v128): v128 {
  if (VARIANT === PLAIN) return f32x4.add(f32x4.mul(a, b), c);
  return f32x4.relaxed_madd(a, b, c);
}

/**
 * Sums of neighbouring byte products. Unless `ARM64`, every byte of `small` must be 0 to 127: beyond that, x86 reads it
 * as unsigned.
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
  if (ARM64) return i32x4.add(sums, widenPairs(dotPairs(signed, small)));
  // For `widenPairs`, V8 on x86 loads these ones anew each time, through a loaded address.
  return i32x4.add(sums, i32x4.dot_i16x8_s(dotPairs(signed, small), i16x8.splat(1)));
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
  if (ARM64 && shift > 0 && mask === 0xff >> shift) return i8x16.shr_u(value, shift);
  const moved = shift > 0 ? i16x8.shr_u(value, shift) : shift < 0 ? i16x8.shl(value, -shift) : value;
  return v128.and(moved, i8x16.splat(i8(mask)));
}

/** One lane in all four. */
export function splatLane(lanes: v128, lane: i32): v128 {
  if (lane < 2) return lane ? i32x4.shuffle(lanes, lanes, 1, 1, 1, 1) : i32x4.shuffle(lanes, lanes, 0, 0, 0, 0);
  return lane === 2 ? i32x4.shuffle(lanes, lanes, 2, 2, 2, 2) : i32x4.shuffle(lanes, lanes, 3, 3, 3, 3);
}

/** What `splatWord` needs of the 16 bytes at `at`. */
export function loadWords(at: usize): v128 {
  return ARM64 ? v128.load(at) : zero();
}

/** One of four words in every lane. x86 splats for free as it loads, but only a literal offset folds into the load. */
export function splatWord(words: v128, at: usize, word: i32): v128 {
  if (ARM64) return splatLane(words, word);
  if (word < 2) return word ? v128.load32_splat(at, 4) : v128.load32_splat(at, 0);
  return word === 2 ? v128.load32_splat(at, 8) : v128.load32_splat(at, 12);
}

/** A word's lower 16 bits four times, and then its upper. */
export function splatHalfWords(words: v128, word: i32): v128 {
  if (word === 0) return lookUp(words, i32x4(0x01000100, 0x01000100, 0x03020302, 0x03020302));
  if (word === 1) return lookUp(words, i32x4(0x05040504, 0x05040504, 0x07060706, 0x07060706));
  if (word === 2) return lookUp(words, i32x4(0x09080908, 0x09080908, 0x0b0a0b0a, 0x0b0a0b0a));
  return lookUp(words, i32x4(0x0d0c0d0c, 0x0d0c0d0c, 0x0f0e0f0e, 0x0f0e0f0e));
}

/** One instruction on either processor. NaN in `first` is kept, and NaN in `second` may be. */
export function larger(first: v128, second: v128): v128 {
  return ARM64 ? f32x4.max(first, second) : f32x4.pmax(first, second);
}

export function smaller(first: v128, second: v128): v128 {
  return ARM64 ? f32x4.min(first, second) : f32x4.pmin(first, second);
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

function addSquares(sums: v128, at: usize): v128 {
  const value = v128.load(at);
  return madd(value, value, sums);
}

export function sumOfSquares(values: usize, count: usize): f32 {
  const lines = values + (count & ~15) * 4;
  const whole = (count & ~3) * 4;
  let sums = zero();
  for (let at = values; at < lines; at += 64) {
    sums = addSquares(addSquares(addSquares(addSquares(sums, at), at + 16), at + 32), at + 48);
  }
  for (let at = lines; at < values + whole; at += 16) sums = addSquares(sums, at);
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
