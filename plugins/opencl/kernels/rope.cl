/* A lane turns one pair of one head, in place. */

KERNEL void rope(__global float *values, __global const float *frequencies, __global const int *axes,
                 __global const step_row *table, uint heads, uint head_size, uint pairs, uint halves, float magnitude,
                 float temperature, int period) {
  const uint i = get_global_id(0), head = i / pairs, pair = i % pairs, row = get_group_id(1);
  if (head >= heads) return;

  const uint2 at = pair_dimensions(pair, pairs, halves) + (row * heads + head) * head_size;
  const int position = table[row].position, coordinate = AXES ? table[row].coordinates[axes[pair]] : position;
  if (temperature != 0.0f) magnitude *= 1.0f + temperature * log((float)(1 + position / period));
  const float2 result = turned(values[at.x], values[at.y], (float)coordinate * frequencies[pair], magnitude);
  values[at.x] = result.x;
  values[at.y] = result.y;
}
