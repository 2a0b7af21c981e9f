/* The functions of floats.h. Each reduces its argument, works in fixed point and packs the result once. */
#include "floats.h"

/* Evaluated by the compiler. */
#define Q31(x) ((int32_t)((x) * 2147483648.0))
#define Q30(x) ((int32_t)((x) * 1073741824.0))
#define Q29(x) ((int32_t)((x) * 536870912.0))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* x has 31 bits of fraction; the result as many as the coefficients, which start at the highest power. */
INLINE vec polynomial(vec x, const int32_t *coefficients, uint32_t count) {
  vec sum = splat(coefficients[0]);
  for (uint32_t i = 1; i < count; i++) sum = multiply_q31(sum, x) + coefficients[i];
  return sum;
}

vec fixed_reciprocal(vec m) {
  vec y = ((Q29(48.0 / 17) >> 1) - multiply_q31(m, splat(Q29(16.0 / 17)))) << 1;
  for (int step = 0; step < 3; step++) y += multiply_q31(y, (Q29(1) - multiply_q31(m, y)) << 2);
  return y;
}

floats reciprocal(floats positive) {
  return from_unsigned(fixed_reciprocal(significand_of(positive)), -30 - exponent_of(positive));
}

floats inverse_root(floats positive) {
  /* positive = m × 4^half with m in [0.25, 1); Newton's steps start from a straight line. */
  vec exponent = exponent_of(positive), half = (exponent >> 1) + 1;
  vec m = Q6_Vw_vlsr_VwVw(significand_of(positive), ~exponent & 1);
  vec y = Q29(2.2) - multiply_q31(m, splat(Q29(1.2)));
  for (int step = 0; step < 4; step++) {
    vec square = multiply_q31(multiply_q31(m, y) << 1, y); /* m y², 28 bits of fraction */
    y += multiply_q31(y, ((1 << 28) - square) << 2);
  }
  return choose(is_zero(m), splat(FLOAT_INFINITY), from_unsigned(y, -29 - half));
}

floats exponential(floats x) {
  /* 2^(g/2) for g in [−1, 1): Taylor's series in g × ln 2 / 2. */
#define L 0.34657359027997264
  static const int32_t SERIES[] = {Q30(L * L * L * L * L * L * L / 5040),
                                   Q30(L * L * L * L * L * L / 720),
                                   Q30(L * L * L * L * L / 120),
                                   Q30(L * L * L * L / 24),
                                   Q30(L * L * L / 6),
                                   Q30(L * L / 2),
                                   Q30(L),
                                   Q30(1)};
#undef L
  const int32_t hundred = 0x42c80000; /* past it the result is zero or infinite anyway */
  floats bounded = minimum(magnitude(x), splat(hundred)) | (x & FLOAT_SIGN);
  vec power = multiply_q31(to_fixed(bounded, splat(-23)), splat(Q30(1.4426950408889634))); /* 22 bits of fraction */
  vec whole = (power + (1 << 21)) >> 22;
  return from_unsigned(polynomial(power << 10, SERIES, COUNT(SERIES)), whole - 30);
}

floats sigmoid(floats x) {
  floats small = exponential(x | FLOAT_SIGN);
  vec half_sum = minimum(to_fixed(small, splat(-29)), splat(Q29(1) - 1)) + Q29(1);
  floats upper = from_unsigned(fixed_reciprocal(half_sum << 1), splat(-30));
  return choose(above(splat(0), x), multiply(small, upper), upper);
}

floats softplus(floats x) {
  /* max(x, 0) + ln(1 + u) with u = e^−|x|, and ln(1 + u) = 2 artanh z with z = u / (2 + u) ≤ 1/3. */
  static const int32_t SERIES[] = {Q30(1.0 / 13), Q30(1.0 / 11), Q30(1.0 / 9), Q30(1.0 / 7),
                                   Q30(1.0 / 5),  Q30(1.0 / 3),  Q30(1)};
  const int32_t two = 0x40000000;
  floats u = exponential(x | FLOAT_SIGN), z = multiply(u, reciprocal(add(u, splat(two))));
  vec fixed = to_fixed(z, splat(-31));
  floats factor = from_unsigned(polynomial(multiply_q31(fixed, fixed), SERIES, COUNT(SERIES)), splat(-29));
  return add(maximum(x, splat(0)), multiply(z, factor));
}

floats hyperbolic_tangent(floats x) {
  /* Below a half, Taylor's series in x²; above, 1 − 2 sigmoid(−2 |x|), which would cancel near zero. */
  static const int32_t SERIES[] = {Q30(21844.0 / 6081075), Q30(-1382.0 / 155925), Q30(62.0 / 2835), Q30(-17.0 / 315),
                                   Q30(2.0 / 15),          Q30(-1.0 / 3),         Q30(1)};
  const int32_t half = 0x3f000000, one = 0x3f800000, two = 0x40000000;
  floats size = magnitude(x);
  vec fixed = to_fixed(minimum(size, splat(half)), splat(-30)) << 1;
  floats near = multiply(x, from_unsigned(polynomial(multiply_q31(fixed, fixed), SERIES, COUNT(SERIES)), splat(-30)));
  floats far = add(splat(one), multiply(negate(splat(two)), sigmoid(multiply(size, negate(splat(two))))));
  return choose(above(splat(half), size), near, far | (x & FLOAT_SIGN));
}

/* Past 16, either form of GELU is x or 0, and powers of x stay finite. */
INLINE floats within_16(floats x) { return minimum(magnitude(x), splat(0x41800000)) | (x & FLOAT_SIGN); }

floats gelu(floats x) {
  /* Abramowitz and Stegun 26.2.17: Φ(−|x|) = e^(−x²/2) × a polynomial in t = 1 / (1 + p |x|). */
#define D 0.3989422804014327
  static const int32_t SERIES[] = {Q30(D * 1.330274429),  Q30(D * -1.821255978), Q30(D * 1.781477937),
                                   Q30(D * -0.356563782), Q30(D * 0.319381530),  0};
#undef D
  const int32_t minus_half = (int32_t)0xbf000000, one = 0x3f800000;
  floats size = magnitude(within_16(x)), p = from_unsigned(splat(Q31(0.2316419)), splat(-31));
  vec t = minimum(to_fixed(reciprocal(add(splat(one), multiply(p, size))), splat(-29)), splat(Q29(1) - 1)) << 2;
  floats density = exponential(multiply(multiply(size, size), splat(minus_half)));
  floats tail = multiply(density, from_fixed(polynomial(t, SERIES, COUNT(SERIES)), splat(-30)));
  return multiply(x, choose(above(splat(0), x), tail, add(splat(one), negate(tail))));
}

floats gelu_tanh(floats x) {
  /* (1 + tanh y) / 2 = sigmoid(2 y). */
#define K 1.5957691216057308
  floats linear = from_unsigned(splat(Q30(K)), splat(-30)), cubic = from_unsigned(splat(Q30(K * 0.044715)), splat(-30));
#undef K
  floats near = within_16(x);
  return multiply(x, sigmoid(multiply(near, add(linear, multiply(cubic, multiply(near, near))))));
}

/* The sine of an angle in 2^−32 turns. */
static floats sine_of_turns(vec turns) {
#define H 1.5707963267948966
#define H2 (H * H)
  static const int32_t SERIES[] = {Q30(-H * H2 * H2 * H2 * H2 * H2 / 39916800),
                                   Q30(H * H2 * H2 * H2 * H2 / 362880),
                                   Q30(-H * H2 * H2 * H2 / 5040),
                                   Q30(H * H2 * H2 / 120),
                                   Q30(-H * H2 / 6),
                                   Q30(H)};
#undef H
#undef H2
  /* Mirror the far half of the circle, then count in quarter turns. */
  vec near = choose(above(splat(0), turns ^ turns << 1), INT32_MIN - turns, turns);
  vec x = Q6_Vw_vadd_VwVw_sat(near, near);
  return from_fixed(multiply_q31(x, polynomial(multiply_q31(x, x), SERIES, COUNT(SERIES))), splat(-30));
}

void sine_and_cosine(floats angle, floats *sine, floats *cosine) {
  /* The 64-bit product with 2^33 / 2π is in 2^−(63 − exponent) turns. Whole turns fall off the top of the shift. */
  HVX_VectorPair product = multiply_wide(significand_of(angle), splat(Q31(4 / 6.283185307179586)));
  vec high = Q6_V_hi_W(product), low = unsigned_shift_right(Q6_V_lo_W(product), 1);
  vec left = exponent_of(angle) + 1, up = clamp(left, 0, 31);
  vec large = shift_left(high, up) | (vec)Q6_Vw_vlsr_VwVw(low, 31 - up);
  vec turns = with_sign_of(angle, Q6_Vw_vlsr_VwVw(large, clamp(-left, 0, 31)));
  *sine = sine_of_turns(turns);
  *cosine = sine_of_turns(turns + (1 << 30));
}

floats total_of(floats x) {
  vec exponent = lane_maximum(exponent_of(x)) - 24;
  return from_fixed(lane_sum(to_fixed(x, exponent)), exponent);
}

/* Each lane has its own exponent and at most 16 terms, so that an outlier costs few values their precision. */
#define SQUARES_AT_ONCE (16 * HTP_LANES)

static floats squares_by_lane(const word *values, uint32_t count) {
  floats largest = splat(0);
  for (uint32_t i = 0; i < count; i += HTP_LANES)
    largest = maximum(largest, magnitude(load_lanes(values + i, count - i)));
  vec exponent = exponent_of(largest) - 28, sum = splat(0);
  for (uint32_t i = 0; i < count; i += HTP_LANES) {
    vec fixed = to_fixed(load_lanes(values + i, count - i), exponent);
    sum += multiply_q31(fixed, fixed);
  }
  return from_unsigned(sum, exponent + exponent + 31);
}

floats sum_of_squares(const word *values, uint32_t count) {
  floats sums = squares_by_lane(values, smaller(count, SQUARES_AT_ONCE));
  for (uint32_t i = SQUARES_AT_ONCE; i < count; i += SQUARES_AT_ONCE)
    sums = add(sums, squares_by_lane(values + i, smaller(count - i, SQUARES_AT_ONCE)));
  return total_of(sums);
}
