/*
 * The glu op, and without GATED the activation op. `output` may be either operand. Under QUANTIZE a lane takes a whole
 * unit, and also stores it as int8.
 */

/* The normal distribution's cumulative function, within 1e-7: formula 7.1.26 of Abramowitz and Stegun. */
INLINE float normal_below(float x) {
  const float t = 1.0f / (1.0f + 0.23164189f * fabs(x));
  const float series =
      (((0.5307027145f * t - 0.7265760135f) * t + 0.7107068705f) * t - 0.142248368f) * t + 0.127414796f;
  const float tail = series * t * exp(fmax(-0.5f * x * x, -80.0f));
  return x > 0.0f ? 1.0f - tail : tail;
}

/* ACTIVATION is an hx_activation. Some drivers' tanh overflows, so both forms use tanh(u) = 2 sigmoid(2u) - 1. */
INLINE float activated(float x) {
  switch (ACTIVATION) {
    case 1: return sigmoid(x) * x;
    case 2: return isnan(x) ? x : sigmoid(x);
    case 3: return normal_below(x) * x;
    case 4: return sigmoid(x * (1.5957691216f + 0.0713548163f * x * x)) * x;
    case 5: return isnan(x) ? x : 2.0f * sigmoid(2.0f * x) - 1.0f;
    default: return x;
  }
}

KERNEL void activate(__global const float *gates, __global const float *input, __global float *output,
                     __global uint4 *quantized, uint width, uint tokens) {
  const uint i = get_global_id(0);
#if QUANTIZE
  const uint unit = i / tokens, token = i % tokens, first = (token * width + unit * UNIT) / 4;
  if (unit >= width / UNIT) return;
  float4 values[8];
  UNROLL for (int quad = 0; quad < 8; quad++) {
    const float4 g = ((__global const float4 *)gates)[first + quad];
    values[quad] = (float4)(activated(g.x), activated(g.y), activated(g.z), activated(g.w));
    if (GATED) values[quad] *= ((__global const float4 *)input)[first + quad];
  }
  UNROLL for (int quad = 0; quad < 8; quad++) ((__global float4 *)output)[first + quad] = values[quad];
  store_quantized(values, quantized, tokens, unit, token);
#else
  if (i < width * tokens) output[i] = activated(gates[i]) * (GATED ? input[i] : 1.0f);
#endif
}
