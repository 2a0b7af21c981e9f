/* Expands each token's row, if this part of the table has it. `type` is an argument, so one program serves all. */

KERNEL void embed(__global const uint4 *matrix, __global const step_row *table, __global float *output, int type,
                  uint cells, uint units, uint rows, uint first_row, uint width, uint by_position) {
  const uint unit = get_global_id(0), token = get_group_id(1);
  const uint row = (uint)(by_position ? table[token].position : table[token].token) - first_row;
  if (unit >= units || row >= rows) return;

  float4 weights[8];
  read_floats(type, matrix, cells, CELL(units, row, unit), weights);
  __global float *place = output + token * width;
  UNROLL for (int quad = 0; quad < 8; quad++) {
    const uint column = unit * UNIT + 4 * quad;
    if (column < width) place[column] = weights[quad].x;
    if (column + 1 < width) place[column + 1] = weights[quad].y;
    if (column + 2 < width) place[column + 2] = weights[quad].z;
    if (column + 3 < width) place[column + 3] = weights[quad].w;
  }
}
