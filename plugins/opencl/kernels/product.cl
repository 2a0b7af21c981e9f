/* What the four matrix-product kernels share: their arguments, their last step and the int8 dot products. */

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

#ifdef DOT_QUALCOMM
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#endif

/* sum + four signed activations . four unsigned codes. Operands go by value: X2's compiler breaks local ones. */
INLINE int dot4(uint activations, uint codes, int sum) {
#if defined(DOT_KHRONOS)
  return dot_acc_sat_4x8packed_su_int(activations, codes, sum);
#elif defined(DOT_QUALCOMM)
  return qcom_dot8_acc(activations, codes, sum);
#elif defined(DOT_DP4A)
  int result;
  asm("dp4a.s32.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(activations), "r"(codes), "r"(sum));
  return result;
#else
  UNROLL for (int shift = 0; shift < 32; shift += 8) {
    sum += ((int)(activations << (24 - shift)) >> 24) * (int)(codes >> shift & 255);
  }
  return sum;
#endif
}

INLINE int dot16(uint4 activations, uint4 codes, int sum) {
  sum = dot4(activations.x, codes.x, sum);
  sum = dot4(activations.y, codes.y, sum);
  sum = dot4(activations.z, codes.z, sum);
  return dot4(activations.w, codes.w, sum);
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
