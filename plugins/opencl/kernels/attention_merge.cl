/* Joins the segments that attention.cl left for one head of one row. */

KERNEL void attention_merge(__global const float *restrict parts, __global float *restrict output, uint heads,
                            uint head_size, uint segments) {
  const uint dimension = get_global_id(0), head = get_group_id(2) * heads + get_group_id(1), stride = head_size + 2;
  if (dimension >= head_size) return;
  __global const float *first = parts + head * segments * stride;

  float peak = LOWEST, sum = 0.0f, total = 0.0f;
  for (uint segment = 0; segment < segments; segment++) peak = fmax(peak, first[segment * stride + head_size]);
  for (uint segment = 0; segment < segments; segment++) {
    __global const float *part = first + segment * stride;
    const float weight = exp(part[head_size] - peak);
    sum += weight * part[dimension];
    total += weight * part[head_size + 1];
  }
  output[head * head_size + dimension] = sum / total;
}
