/*
 * In one launch, what would be up to five: normalizes (under NORMALIZE) and turns each query and key head in place, and
 * stores keys and values as attention_store.cl does. A work-group takes one head of one row, query heads first.
 *
 * Under INT8 it rounds every head into a record instead, the queries into `rounded_queries`.
 */
#if INT8
#define CACHE uint

/* `head` has room for WIDTH values, and is overwritten. */
INLINE void store_rounded(__local float *head, __global uint *record, uint heads, uint index) {
  const uint lane = get_local_id(0);
  if (HEAD_SIZE + lane < WIDTH) head[HEAD_SIZE + lane] = 0.0f;
  spread(head, 1);
  float peak = 0.0f, poison = 0.0f;
  for (int d = 0; d < WIDTH; d++) {
    peak = fmax(peak, fabs(head[d]));
    poison += head[d] * 0.0f; /* NaN unless all are finite; rounding would hide that from the agent's check */
  }
  const float step = as_float(SHORT_STEP_BITS(as_uint(peak / 127.0f))), inverse = step > 1e-30f ? 1.0f / step : 0.0f;
  for (uint word = lane; word < WIDTH / 4; word += GROUP) {
    uint codes = 0;
    UNROLL for (int i = 0; i < 4; i++) codes |= (uint)(128 + (int)rint(head[4 * word + i] * inverse)) << 8 * i;
    record[index * (WIDTH / 4) + word] = codes;
  }
  if (lane == 0) record[STEP_WORD(heads, HEAD_SIZE, index)] = as_uint(step + poison);
  SYNC();
}
#else
#define CACHE half
#endif

KERNEL void attention_prepare(__global float *query, __global float *key, __global const float *value,
                              __global CACHE *keys, __global CACHE *values, __global uint *rounded_queries,
                              __global const float *frequencies, __global const float *query_gain,
                              __global const float *key_gain, __global const step_row *table, uint heads,
                              uint kv_heads, uint capacity, uint pairs, uint halves, float magnitude, float epsilon) {
  __local float head[WIDTH];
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

#if INT8
  /* Barriers stay out of branches, so a query's group rounds its head a second time where a key's rounds the value. */
  const uint count = is_key ? kv_heads : heads, index = is_key ? kv_head : get_group_id(0);
  const uint record = (is_key ? cache_place(table, row, capacity) : row) * RECORD_WORDS(count, HEAD_SIZE);
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) own[d] = head[d];
  store_rounded(head, (is_key ? keys : rounded_queries) + record, count, index);
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) head[d] = is_key ? value[first + d] : own[d];
  store_rounded(head, (is_key ? values : rounded_queries) + record, count, index);
#else
  const uint place = (cache_place(table, row, capacity) * kv_heads + kv_head) * HEAD_SIZE;
  for (uint d = lane; d < HEAD_SIZE; d += GROUP) {
    own[d] = head[d];
    if (!is_key) continue;
    vstore_half_rte(head[d], place + d, keys);
    vstore_half_rte(value[first + d], place + d, values);
  }
#endif
}
