/* A work-group normalizes one run of `size` values. `output` may be `input`. Under QUANTIZE a run is a token. */

/* The sum over the work-group, for every lane. */
INLINE float group_sum(float own, __local float *lane_sums, __local float *sums) {
  const uint lane = get_local_id(0);
  lane_sums[lane] = own;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (lane < GROUP / 16) {
    float part = 0.0f;
    for (int i = 0; i < 16; i++) part += lane_sums[i * (GROUP / 16) + lane];
    sums[lane] = part;
  }
  SYNC();
  float total = 0.0f;
  for (int i = 0; i < GROUP / 16; i++) total += sums[i];
  return total;
}

KERNEL void norm(__global const float *input, __global float *output, __global const float *restrict gain,
                 __global const float *restrict bias, __global uint4 *quantized, uint size, uint runs, float epsilon) {
  __local float lane_sums[GROUP], sums[GROUP / 16];
  const uint lane = get_local_id(0), first = get_group_id(0) * size;

  float mean = 0.0f, sum = 0.0f;
#if CENTRE
  for (uint i = lane; i < size; i += GROUP) mean += input[first + i];
  mean = group_sum(mean, lane_sums, sums) / (float)size;
#endif
#if QUANTIZE
  __global const float4 *quads = (__global const float4 *)(input + first);
  for (uint i = lane; i < size / 4; i += GROUP) sum = add_products(quads[i] - mean, quads[i] - mean, sum);
#else
  for (uint i = lane; i < size; i += GROUP) sum += (input[first + i] - mean) * (input[first + i] - mean);
#endif
  const float scale = rsqrt(group_sum(sum, lane_sums, sums) / (float)size + epsilon);

#if QUANTIZE
  for (uint unit = lane; unit < size / UNIT; unit += GROUP) {
    float4 values[8];
    UNROLL for (int i = 0; i < 8; i++) {
      values[i] = (quads[8 * unit + i] - mean) * scale;
      if (GAIN) values[i] *= ((__global const float4 *)gain)[8 * unit + i];
      if (BIAS) values[i] += ((__global const float4 *)bias)[8 * unit + i];
    }
    UNROLL for (int i = 0; i < 8; i++) ((__global float4 *)(output + first))[8 * unit + i] = values[i];
    store_quantized(values, quantized, runs, unit, get_group_id(0));
  }
#else
  for (uint i = lane; i < size; i += GROUP) {
    float value = (input[first + i] - mean) * scale;
    if (GAIN) value *= gain[i];
    if (BIAS) value += bias[i];
    output[first + i] = value;
  }
#endif
}
