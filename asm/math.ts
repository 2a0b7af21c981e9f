/** Elementary functions on four lanes, good to about one part in ten million. */
import { larger, madd, smaller } from './simd';

function term(sum: v128, x: v128, coefficient: f32): v128 {
  return madd(sum, x, f32x4.splat(coefficient));
}

/** eˣ, with x held to ±87 so that the result is a normal float. NaN stays NaN. */
export function exp(argument: v128): v128 {
  return expOfSmall(smaller(larger(argument, f32x4.splat(-87)), f32x4.splat(87)));
}

/** eˣ for x within ±87, and any value beyond. */
export function expOfSmall(x: v128): v128 {
  // Adding 1.5 × 2²³ leaves the nearest integer in the low bits.
  const rounder = f32x4.splat(12582912);
  const shifted = madd(x, f32x4.splat(f32(Math.LOG2E)), rounder);
  const twos = f32x4.sub(shifted, rounder);
  // ln 2 in two parts, the first short enough for an exact product.
  const rest = madd(twos, f32x4.splat(2.1219444e-4), madd(twos, f32x4.splat(-0.693359375), x));
  let series = term(f32x4.splat(1.0 / 720), rest, 1.0 / 120);
  series = term(term(series, rest, 1.0 / 24), rest, 1.0 / 6);
  series = term(term(term(series, rest, 0.5), rest, 1), rest, 1);
  return f32x4.mul(series, i32x4.add(i32x4.shl(shifted, 23), f32x4.splat(1)));
}

/** numerator / (1 + e⁻ˣ): the sigmoid for 1, SiLU for x. */
export function overOnePlusExp(numerator: v128, x: v128): v128 {
  return f32x4.div(numerator, f32x4.add(f32x4.splat(1), exp(f32x4.neg(x))));
}

/** The normal distribution's Φ(x), by formula 7.1.26 of Abramowitz and Stegun. */
export function normalBelow(x: v128): v128 {
  const one = f32x4.splat(1);
  // Farther out the tail would be a subnormal number, which is slow.
  const distance = f32x4.pmin(f32x4.abs(x), f32x4.splat(10));
  const t = f32x4.div(one, madd(distance, f32x4.splat(0.23164189), one));
  let series = term(term(f32x4.splat(0.5307027145), t, -0.7265760135), t, 0.7107068705);
  series = term(term(series, t, -0.142248368), t, 0.127414796);
  const tail = f32x4.mul(f32x4.mul(series, t), exp(f32x4.mul(f32x4.mul(distance, distance), f32x4.splat(-0.5))));
  return v128.bitselect(tail, f32x4.sub(one, tail), i32x4.shr_s(x, 31));
}

/** The lower two lanes, less `halfTurns` × π. In 64 bits, because RoPE's angles reach the context length. */
function reduce(angles: v128, halfTurns: v128): v128 {
  const whole = f64x2.mul(f64x2.promote_low_f32x4(halfTurns), f64x2.splat(Math.PI));
  return f32x4.demote_f64x2_zero(f64x2.sub(f64x2.promote_low_f32x4(angles), whole));
}

export function storeCosinesAndSines(angles: v128, magnitude: f32, cosines: usize, sines: usize): void {
  const halfTurns = f32x4.nearest(f32x4.mul(angles, f32x4.splat(f32(1 / Math.PI))));
  const upper = reduce(f32x4.shuffle(angles, angles, 2, 3, 2, 3), f32x4.shuffle(halfTurns, halfTurns, 2, 3, 2, 3));
  const x = f32x4.shuffle(reduce(angles, halfTurns), upper, 0, 1, 4, 5);
  const square = f32x4.mul(x, x);
  let sine = term(term(f32x4.splat(-1.0 / 39916800), square, 1.0 / 362880), square, -1.0 / 5040);
  sine = term(term(term(sine, square, 1.0 / 120), square, -1.0 / 6), square, 1);
  let cosine = term(term(f32x4.splat(1.0 / 479001600), square, -1.0 / 3628800), square, 1.0 / 40320);
  cosine = term(term(term(term(cosine, square, -1.0 / 720), square, 1.0 / 24), square, -0.5), square, 1);
  const signed = v128.xor(f32x4.splat(magnitude), i32x4.shl(i32x4.trunc_sat_f32x4_s(halfTurns), 31));
  v128.store(cosines, f32x4.mul(cosine, signed));
  v128.store(sines, f32x4.mul(f32x4.mul(sine, x), signed));
}
