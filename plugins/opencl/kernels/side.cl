/* Copies `width` columns of each row's side input. */

KERNEL void side(__global const float *restrict input, __global float *restrict output,
                 __global const step_row *table, uint input_width, uint offset, uint width) {
  const uint column = get_global_id(0), row = get_group_id(1);
  if (column < width) output[row * width + column] = input[(uint)table[row].source * input_width + offset + column];
}
