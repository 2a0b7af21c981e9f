/* What the four matrix-product kernels share: their arguments and their last step. */

/*
 * `matrix` holds `rows` rows of a matrix, from `first_row` on. A launch skips `skipped_groups` tiles, and computes as
 * many rows as it has work-groups for, for `tokens` rows of the step. The matrix may be up to four, one under the other,
 * each with its own output. `bias` is null when there is none.
 */
#define PRODUCT_PARAMETERS                                                                                   \
  __global const uint4 *restrict matrix, __global const uint4 *restrict input, __global const float *bias,   \
      __global float *output0, __global float *output1, __global float *output2, __global float *output3,    \
      uint width0, uint width1, uint width2, uint width3, uint cells, uint units, uint rows, uint first_row, \
      uint skipped_groups, uint tokens, uint accumulate

#define STORE_PRODUCT(token, row, sum)                                                     \
  if ((token) < tokens && (row) < rows) {                                                  \
    const uint at = first_row + (row), start2 = width0 + width1, start3 = start2 + width2; \
    __global float *place = at < width0   ? output0 + (token) * width0 + at                \
                            : at < start2 ? output1 + (token) * width1 + (at - width0)     \
                            : at < start3 ? output2 + (token) * width2 + (at - start2)     \
                                          : output3 + (token) * width3 + (at - start3);    \
    *place = (sum) + (bias ? bias[at] : 0.0f) + (accumulate ? *place : 0.0f);              \
  }

/* 32 activations, as int8.cl stores them. */
typedef struct {
  uint4 first, second;
  float4 factors; /* the scale; then the sum of all 32, of the first 16 and of the rest, each times the scale */
} activation_cell;

INLINE activation_cell read_activations(__global const uint4 *input, uint tokens, uint unit, uint token) {
  activation_cell result;
  result.first = input[(3 * unit) * tokens + token];
  result.second = input[(3 * unit + 1) * tokens + token];
  result.factors = as_float4(input[(3 * unit + 2) * tokens + token]);
  return result;
}

INLINE float add_cell_product(const activation_cell a, const quantized_cell w, float sum) {
  const int first = dot16(a.first, w.first, 0);
  if (TYPE != HX_Q6_K) {
    return sum + w.offset.x * a.factors.y + w.scale.x * (a.factors.x * (float)dot16(a.second, w.second, first));
  }
  const float scaled = w.scale.x * (float)first + w.scale.y * (float)dot16(a.second, w.second, 0);
  return sum + w.offset.x * a.factors.z + w.offset.y * a.factors.w + a.factors.x * scaled;
}
