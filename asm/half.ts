/**
 * 16-bit floats, which WebAssembly lacks. Shifting a half's bits into a float's gives its value × 2⁻¹¹², subnormals
 * included, so the hot loops skip the last multiplication and put it into their other operand.
 */
import { powerOfTwo } from './simd';

export const HALF_BIAS: i32 = 112;
/** The share of that which goes into an operand of unknown size: all of it could overflow. */
export const OPERAND_BIAS: i32 = 64;

/** The half in each lane's upper 16 bits, × 2⁻¹¹². */
export function upperHalves(lanes: v128): v128 {
  return v128.and(i32x4.shr_s(lanes, 3), i32x4.splat(0x8fffe000));
}

/** The half in each lane's lower 16 bits, × 2⁻¹¹². */
export function lowerHalves(lanes: v128): v128 {
  return upperHalves(i32x4.shl(lanes, 16));
}

/** The first four of eight halves, × 2⁻¹¹². On arm64 one multiplication both widens and shifts. */
export function firstHalves(eight: v128): v128 {
  return v128.and(i32x4.extmul_low_i16x8_s(eight, i16x8.splat(1 << 13)), i32x4.splat(0x8fffe000));
}

export function lastHalves(eight: v128): v128 {
  return v128.and(i32x4.extmul_high_i16x8_s(eight, i16x8.splat(1 << 13)), i32x4.splat(0x8fffe000));
}

/** Four consecutive halves, × 2⁻¹¹². */
export function loadHalves(at: usize): v128 {
  return v128.and(i32x4.shl(v128.load16x4_s(at), 13), i32x4.splat(0x8fffe000));
}

/** Each lane as a half in its lower 16 bits: rounded to nearest even, and saturated rather than infinite. */
export function toHalves(values: v128): v128 {
  const magnitude = f32x4.pmin(f32x4.abs(values), f32x4.splat(65504));
  // Floats near 0.5 are as far apart as subnormal halves, so this addition rounds for us.
  const subnormal = i32x4.sub(f32x4.add(magnitude, f32x4.splat(0.5)), f32x4.splat(0.5));
  const odd = v128.and(i32x4.shr_u(magnitude, 13), i32x4.splat(1));
  const normal = i32x4.shr_u(i32x4.add(i32x4.add(magnitude, odd), i32x4.splat(0xfff - (HALF_BIAS << 23))), 13);
  const unsigned = v128.bitselect(subnormal, normal, f32x4.lt(magnitude, f32x4.splat(powerOfTwo(-14))));
  return v128.or(unsigned, i32x4.shl(i32x4.shr_u(values, 31), 15));
}
