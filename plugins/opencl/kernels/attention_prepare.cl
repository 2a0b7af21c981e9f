/*
 * In one launch, what would be up to five: normalizes (under NORMALIZE) and turns each query and key head in place, and
 * stores keys and values as attention_store.cl does. A work-group takes one head of one row, query heads first.
 */

KERNEL void attention_prepare(__global float *query, __global float *key, __global const float *value,
                              __global half *keys, __global half *values, __global const float *frequencies,
                              __global const float *query_gain, __global const float *key_gain,
                              __global const step_row *table, uint heads, uint kv_heads, uint capacity, uint pairs,
                              uint halves, float magnitude, float epsilon) {
  __local float head[HEAD_SIZE];
  const uint lane = get_local_id(0), row = get_group_id(1), kv_head = get_group_id(0) - heads;
  const bool is_key = get_group_id(0) >= heads;
  const uint first = (is_key ? row * kv_heads + kv_head : row * heads + (uint)get_group_id(0)) * HEAD_SIZE;
  __global float *own = (is_key ? key : query) + first;

#if NORMALIZE
  __local float lane_sums[GROUP];
  float sum = 0.0f, total = 0.0f;
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) sum += own[d] * own[d];
  lane_sums[lane] = sum;
  SYNC();
  for (int i = 0; i < GROUP; i++) total += lane_sums[i];
  const float scale = rsqrt(total / (float)HEAD_SIZE + epsilon);
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) head[d] = (is_key ? key_gain : query_gain)[d] * (own[d] * scale);
#else
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) head[d] = own[d];
#endif
  SYNC();

  for (uint pair = lane; pair < pairs; pair += GROUP) {
    const uint2 at = pair_dimensions(pair, pairs, halves);
    const float2 result = turned(head[at.x], head[at.y], (float)table[row].position * frequencies[pair], magnitude);
    head[at.x] = result.x;
    head[at.y] = result.y;
  }
  SYNC();

  const uint place = (cache_place(table, row, capacity) * kv_heads + kv_head) * HEAD_SIZE;
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) {
    own[d] = head[d];
    if (!is_key) continue;
    vstore_half_rte(head[d], place + d, keys);
    vstore_half_rte(value[first + d], place + d, values);
  }
}
