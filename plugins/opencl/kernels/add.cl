/* `output` may be either operand. */

KERNEL void add(__global const float *input, __global const float *addend, __global const float *restrict bias,
                __global float *output, uint width, float scale) {
  const uint column = get_global_id(0), i = get_group_id(1) * width + column;
  if (column >= width) return;
  float sum = scale * input[i];
  if (ADDEND) sum += addend[i];
  if (BIAS) sum += bias[column];
  output[i] = sum;
}
