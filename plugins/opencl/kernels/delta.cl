/*
 * The gated delta rule. The rows of a head's matrix M evolve independently, so PARTS lanes hold one of them in
 * registers for a whole span. With N = a M + d k^T, the output N q is a (M q) + d (k.q): one reduction a token.
 *
 * A logged entry is k, d and a, so replaying it needs no reduction. A head's work-groups share the entries and do
 * not wait for each other, so they read one page and write the other. A mark's lowest bit says which was written last.
 */
#define HELD ((HEAD_SIZE + PARTS - 1) / PARTS)
#define EACH_HELD(i, column) \
  UNROLL for (int i = 0, column = part; i < HELD; i++, column += PARTS) if (column < HEAD_SIZE)

INLINE float softplus(float x) { return x > 20.0f ? x : log1p(exp(x)); }

KERNEL void delta(__global const float *restrict input, __global const float *restrict alphas,
                  __global const float *restrict betas, __global float *restrict output, __global const float *decay,
                  __global const float *alpha_bias, __global float *states, __global float *logs,
                  __global const step_row *table, uint key_heads, uint value_heads, float epsilon) {
  __local float4 lane_sums[GROUP]; /* M.k, M.q, k.k, q.q */
  __local float lane_overlaps[GROUP]; /* k.q */
  const uint lane = get_local_id(0), head = get_group_id(1);
  const int part = lane % PARTS;
  const bool inside = get_global_id(0) / PARTS < HEAD_SIZE;
  const uint dimension = min((uint)get_global_id(0) / PARTS, (uint)HEAD_SIZE - 1);
  const uint first = table[get_group_id(2)].span_first, end = first + table[get_group_id(2)].span_rows;
  const uint sure_end = end - table[get_group_id(2)].span_speculative;
  const int position = table[first].position;
  __global float *state = states + ((table[first].slot * value_heads + head) * HEAD_SIZE + dimension) * HEAD_SIZE;
  __global float *entries = logs + (table[first].slot * value_heads + head) * DELTA_LOG_WORDS(HEAD_SIZE);
  __global int *marks = (__global int *)entries;
  const int mark = marks[get_group_id(0)], read_page = mark & 1, written_page = 1 - read_page;
#define ENTRY(page, row) (entries + HEAD_SIZE + ((page) * REPLAY_ROWS + (row)) * DELTA_ENTRY_WORDS(HEAD_SIZE))

  float held[HELD];
  EACH_HELD(i, column) held[i] = inside && position != 0 ? state[column] : 0.0f;
  for (int row = 0; row < rows_to_replay(mark >> 1, position); row++) {
    __global const float *entry = ENTRY(read_page, row);
    const float change = entry[HEAD_SIZE + dimension], keep = entry[2 * HEAD_SIZE];
    EACH_HELD(i, column) held[i] = keep * held[i] + change * entry[column];
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (lane == 0) marks[get_group_id(0)] = sure_end < end ? 2 * (position + sure_end - first) + written_page : 0;

  for (uint row = first; row < end; row++) {
    if (inside && row == sure_end) EACH_HELD(i, column) state[column] = held[i];
    __global const float *heads = input + row * (2 * key_heads + value_heads) * HEAD_SIZE;
    __global const float *query = heads + head % key_heads * HEAD_SIZE, *key = query + key_heads * HEAD_SIZE;
    const float value = heads[(2 * key_heads + head) * HEAD_SIZE + dimension];
    const float keep = exp(decay[head] * softplus(alphas[row * value_heads + head] + alpha_bias[head]));
    const float rate = sigmoid(betas[row * value_heads + head]);

    float4 own = (float4)(0.0f);
    float own_overlap = 0.0f;
    EACH_HELD(i, column) {
      const float k = key[column], q = query[column];
      own += (float4)(held[i], held[i], k, q) * (float4)(k, q, k, q);
      own_overlap += k * q;
    }
    lane_sums[lane] = own;
    lane_overlaps[lane] = own_overlap;
    SYNC();

    float4 sums = (float4)(0.0f);
    float overlap = 0.0f;
    UNROLL for (int i = 0; i < PARTS; i++) {
      sums += lane_sums[lane - part + i];
      overlap += lane_overlaps[lane - part + i];
    }
    const float key_scale = rsqrt(sums.z + epsilon), query_scale = rsqrt(sums.w + epsilon);
    const float change = rate * (value - keep * sums.x * key_scale) * key_scale;
    EACH_HELD(i, column) held[i] = keep * held[i] + change * key[column];
    if (inside && part == 0) {
      output[(row * value_heads + head) * HEAD_SIZE + dimension] =
          (keep * sums.y + change * overlap) * query_scale * rsqrt((float)HEAD_SIZE);
    }
    if (inside && part == 0 && row >= sure_end) {
      __global float *entry = ENTRY(written_page, row - sure_end);
      entry[dimension] = key[dimension];
      entry[HEAD_SIZE + dimension] = change;
      if (get_global_id(0) == 0) entry[2 * HEAD_SIZE] = keep;
    }
    SYNC();
  }
  if (inside && sure_end == end) EACH_HELD(i, column) state[column] = held[i];
}
