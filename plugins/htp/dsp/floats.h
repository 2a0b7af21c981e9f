/*
 * 32-bit floats on integer HVX. The vector unit's own float formats are not IEEE before v79, and qemu runs none of
 * them, so nothing written with them could be tested. Subnormals count as zero; infinities and NaNs as large numbers.
 */
#ifndef HTP_FLOATS_H
#define HTP_FLOATS_H

#include "vector.h"

/* A `vec` whose lanes hold the bits of floats. */
typedef vec floats;

#define FLOAT_SIGN INT32_MIN
#define FLOAT_LARGEST 0x7f7fffff
#define FLOAT_INFINITY 0x7f800000

INLINE floats negate(floats x) { return x ^ FLOAT_SIGN; }

/* Magnitudes order as integers do, so `maximum` works on them. */
INLINE floats magnitude(floats x) { return x & ~FLOAT_SIGN; }

/* ⌊log2 |x|⌋, and −127 for zero. */
INLINE vec exponent_of(floats x) { return (magnitude(x) >> 23) - 127; }

/* |x| / 2^exponent_of(x), with 30 bits of fraction. */
INLINE vec significand_of(floats x) {
  return choose(is_zero(x & FLOAT_INFINITY), splat(0), unsigned_shift_right(x << 8 | FLOAT_SIGN, 1));
}

INLINE vec with_sign_of(floats x, vec value) { return choose(above(splat(0), x), -value, value); }

/* Turns floats into integers of the same order, and back. */
INLINE vec ordered(floats x) { return x ^ unsigned_shift_right(x >> 31, 1); }

/* x / 2^exponent, rounded. The caller keeps it below 2^30. */
INLINE vec to_fixed(floats x, vec exponent) {
  vec halves = Q6_Vw_vlsr_VwVw(significand_of(x), clamp(exponent - exponent_of(x) + 29, 0, 31));
  return with_sign_of(x, Q6_Vw_vavg_VwVw_rnd(halves, splat(0)));
}

/* size × 2^exponent for a size below 2^31, rounded to nearest, ties to even. */
INLINE floats from_unsigned(vec size, vec exponent) {
  vec zeros = leading_zeros(size), normal = shift_left(size, zeros - 1);
  vec significand = unsigned_shift_right(normal + 0x3f + (normal >> 7 & 1), 7);
  vec field = exponent - zeros + 157; /* one short: the significand's leading bit carries into it */
  floats result = choose(above(field, splat(253)), splat(FLOAT_INFINITY), (field << 23) + significand);
  return choose(Q6_Q_or_QQ(is_zero(size), above(splat(0), field)), splat(0), result);
}

/* value × 2^exponent. */
INLINE floats from_fixed(vec value, vec exponent) {
  return from_unsigned(Q6_Vw_vabs_Vw_sat(value), exponent) | (value & FLOAT_SIGN);
}

/* Rounded exactly as IEEE 754 rounds it. */
INLINE floats multiply(floats a, floats b) {
  HVX_VectorPair product = multiply_wide(significand_of(a), significand_of(b));
  vec high = Q6_V_hi_W(product), sticky = choose(is_zero(Q6_V_lo_W(product)), high, high | 1);
  return from_unsigned(sticky, exponent_of(a) + exponent_of(b) - 28) | ((a ^ b) & FLOAT_SIGN);
}

/* With five guard bits: within 0.55 of a unit in the larger operand's last place, or the sum's. */
INLINE floats add(floats a, floats b) {
  vec exponent = maximum(exponent_of(a), exponent_of(b)) - 28;
  return from_fixed(to_fixed(a, exponent) + to_fixed(b, exponent), exponent);
}

/* 1 / m with 29 bits of fraction, for m in [0.5, 1) with 31. */
vec fixed_reciprocal(vec m);

/* Each is good to a few units in the last place; the exponential loses another for each unit of |x|. */
floats reciprocal(floats positive);
floats inverse_root(floats positive);
floats exponential(floats x);
floats sigmoid(floats x);
floats softplus(floats x);
floats hyperbolic_tangent(floats x);
void sine_and_cosine(floats angle, floats *sine, floats *cosine);

INLINE floats silu(floats x) { return multiply(x, sigmoid(x)); }

/* These two are within 2 × 10^−7 of |x|. */
floats gelu(floats x);
floats gelu_tanh(floats x);

/* These leave their result in every lane. */
floats total_of(floats x);
floats sum_of_squares(const word *values, uint32_t count);

#endif
