/*
 * Softmax attention in one pass. A work-group serves QUERIES of a span's (row, head) pairs that share a KV head, so the
 * cache is read once for all of them. It takes GROUP positions at a time: a lane scores one position, then adds up its
 * own dimensions of the values. With `segments` above 1, each takes part of the positions, and attention_merge.cl ends.
 *
 * Under CAUSAL a row sees the positions up to its own, or the last WINDOW of them. Otherwise it sees all `capacity`
 * positions of its slot or, where that is 0, its span's rows.
 *
 * Under INT8, `query` and the caches are records (see layout.h), and scores are integer dot products.
 */
#if INT8
#define OPERAND uint
#define CACHE uint
#define COLUMNS WIDTH
#else
#define OPERAND float
#define CACHE half
#define COLUMNS HEAD_SIZE
#endif
#define LANE_DIMENSIONS ((COLUMNS + GROUP - 1) / GROUP)
#define EACH_QUERY(q) UNROLL for (int q = 0; q < QUERIES; q++)
#define EACH_DIMENSION(i) UNROLL for (int i = 0; i < LANE_DIMENSIONS; i++)
#define PARTS 8 /* lanes that search one query's scores for their peak */
#define AHEAD 8 /* values loaded before any is used */
#define PLACE(position) (WINDOW ? (position) % capacity : (position))

KERNEL void attention(__global const OPERAND *restrict query, __global const CACHE *restrict keys,
                      __global const CACHE *restrict values, __global float *restrict output,
                      __global const step_row *table, uint kv_heads, uint sharing, uint capacity, uint segments,
                      uint segment_length, float scale, uint first_group) {
#if INT8
  __local uint queries[QUERIES][WIDTH / 4] __attribute__((aligned(32)));
  __local int offsets[QUERIES]; /* what the keys' zero point adds to each dot product */
  __local float value_steps[GROUP], results[QUERIES * WIDTH];
#else
  __local float queries[QUERIES][HEAD_SIZE] __attribute__((aligned(32)));
#endif
  __local float scores[QUERIES][GROUP] __attribute__((aligned(32)));
  __local float part_peaks[QUERIES][PARTS];
  const uint lane = get_local_id(0), kv_head = get_group_id(1) / segments, segment = get_group_id(1) % segments;
  const uint first_row = table[get_group_id(2)].span_first, pairs = table[get_group_id(2)].span_rows * sharing;
  const uint first_pair = (first_group + get_group_id(0)) * QUERIES, first_position = table[first_row].position;
  const uint stride = INT8 ? RECORD_WORDS(kv_heads, HEAD_SIZE) : kv_heads * HEAD_SIZE;
  const uint slot = (capacity ? table[first_row].slot * capacity : first_row) * stride;
  const uint cache = slot + kv_head * (INT8 ? WIDTH / 4 : HEAD_SIZE);

  /* Spare queries repeat the span's last pair. A work-group wholly past it has no positions to visit. */
#define PAIR(q) min(first_pair + (q), pairs - 1)
#define HEAD(q) (((first_row + PAIR(q) / sharing) * kv_heads + kv_head) * sharing + PAIR(q) % sharing)
#define LENGTH(q) (CAUSAL ? first_position + PAIR(q) / sharing + 1 : capacity ? capacity : pairs / sharing)
#define OLDEST(q) (WINDOW ? max(LENGTH(q), (uint)WINDOW) - WINDOW : 0)
#define SEES(q) (position < length[q] && position >= OLDEST(q))
  const uint begin = OLDEST(0) + segment * segment_length;
  const uint end = first_pair < pairs ? min(LENGTH(QUERIES - 1), begin + segment_length) : 0;

  float peak[QUERIES], total[QUERIES], sums[QUERIES][LANE_DIMENSIONS];
  uint length[QUERIES];
#if INT8
  float factor[QUERIES];
#endif
  EACH_QUERY(q) {
#if INT8
    const uint heads = kv_heads * sharing, head = kv_head * sharing + PAIR(q) % sharing;
    __global const uint *record = query + (first_row + PAIR(q) / sharing) * RECORD_WORDS(heads, HEAD_SIZE);
    for (uint d = lane; d < WIDTH / 4; d += GROUP) queries[q][d] = record[head * (WIDTH / 4) + d] ^ 0x80808080;
    factor[q] = as_float(record[STEP_WORD(heads, HEAD_SIZE, head)]) * (scale / HADAMARD_ORDER(WIDTH));
#else
    for (uint d = lane; d < HEAD_SIZE; d += GROUP) queries[q][d] = query[HEAD(q) * HEAD_SIZE + d] * scale;
#endif
    length[q] = min(LENGTH(q), end);
    peak[q] = LOWEST;
    total[q] = 0.0f;
    EACH_DIMENSION(i) sums[q][i] = 0.0f;
  }
  SYNC();
#if INT8
  if (lane < QUERIES) {
    int offset = 0;
    for (int d = 0; d < WIDTH / 4; d++) offset = dot4(queries[lane][d], 0x80808080, offset);
    offsets[lane] = offset;
  }
  SYNC();
#endif

  for (uint start = begin; start < end; start += GROUP) {
    const uint position = start + lane;
    const uint place = PLACE(min(position, end - 1)) * stride;
    __global const CACHE *key = keys + cache + place;
    float score[QUERIES];
    EACH_QUERY(q) score[q] = 0.0f;
#if INT8
    int product[QUERIES];
    EACH_QUERY(q) product[q] = -offsets[q];
    for (int d = 0; d < WIDTH / 16; d++) {
      const uint4 k = ((__global const uint4 *)key)[d];
      EACH_QUERY(q) product[q] = dot16(((__local const uint4 *)queries[q])[d], k, product[q]);
    }
    const uint step = slot + place + STEP_WORD(kv_heads, HEAD_SIZE, kv_head);
    EACH_QUERY(q) score[q] = (float)product[q] * as_float(keys[step]) * factor[q];
    value_steps[lane] = as_float(values[step]);
#elif HEAD_SIZE % 8 == 0
    for (int d = 0; d < HEAD_SIZE / 8; d++) {
      const float8 k = vloada_half8(d, key);
      EACH_QUERY(q) {
        __local const float4 *part = (__local const float4 *)queries[q] + 2 * d;
        score[q] = add_products(k.hi, part[1], add_products(k.lo, part[0], score[q]));
      }
    }
#else
    for (int d = 0; d < HEAD_SIZE; d++) EACH_QUERY(q) score[q] += vload_half(d, key) * queries[q][d];
#endif
    EACH_QUERY(q) scores[q][lane] = SEES(q) ? score[q] : LOWEST;
    SYNC();

    if (lane < QUERIES * PARTS) {
      float highest = LOWEST;
      for (int i = 0; i < GROUP / PARTS; i++) highest = fmax(highest, scores[lane / PARTS][i * PARTS + lane % PARTS]);
      part_peaks[lane / PARTS][lane % PARTS] = highest;
    }
    SYNC();

    EACH_QUERY(q) {
      float highest = peak[q];
      UNROLL for (int i = 0; i < PARTS; i++) highest = fmax(highest, part_peaks[q][i]);
      const float fade = exp(peak[q] - highest);
      peak[q] = highest;
      total[q] *= fade;
      EACH_DIMENSION(i) sums[q][i] *= fade;
      scores[q][lane] = SEES(q) ? exp(score[q] - highest) : 0.0f;
    }
    SYNC();

    for (uint at = 0; at < min((uint)GROUP, end - start); at += AHEAD) {
      EACH_DIMENSION(i) {
        const uint column = min(lane + i * GROUP, (uint)COLUMNS - 1);
        float v[AHEAD];
        UNROLL for (int j = 0; j < AHEAD; j++) {
          const uint head = cache + PLACE(min(start + at + j, end - 1)) * stride;
#if INT8
          v[j] = (float)((int)(values[head + column / 4] >> 8 * (column % 4) & 255) - 128) * value_steps[at + j];
#else
          v[j] = vload_half(head + column, values);
#endif
        }
        EACH_QUERY(q) {
          __local const float4 *weights = (__local const float4 *)(scores[q] + at);
          const float4 first = weights[0], second = weights[1], both = first + second;
          sums[q][i] = add_products(first, (float4)(v[0], v[1], v[2], v[3]), sums[q][i]);
          sums[q][i] = add_products(second, (float4)(v[4], v[5], v[6], v[7]), sums[q][i]);
          if (i == 0) total[q] += both.x + both.y + both.z + both.w;
        }
      }
    }
    SYNC();
  }

#if INT8
  EACH_QUERY(q) EACH_DIMENSION(i) if (lane + i * GROUP < WIDTH) results[q * WIDTH + lane + i * GROUP] = sums[q][i];
  spread(results, QUERIES);
  EACH_QUERY(q) EACH_DIMENSION(i) {
    sums[q][i] = results[q * WIDTH + min(lane + i * GROUP, (uint)WIDTH - 1)] / HADAMARD_ORDER(WIDTH);
  }
#endif

  /* A segment's result is its undivided sums, then its peak and its total. */
  EACH_QUERY(q) if (first_pair + q < pairs) {
    __global float *place = output + (HEAD(q) * segments + segment) * (segments > 1 ? HEAD_SIZE + 2 : HEAD_SIZE);
    const float divisor = segments > 1 ? 1.0f : total[q];
    EACH_DIMENSION(i) if (lane + i * GROUP < HEAD_SIZE) place[lane + i * GROUP] = sums[q][i] / divisor;
    if (segments > 1 && lane == 0) {
      place[HEAD_SIZE] = peak[q];
      place[HEAD_SIZE + 1] = total[q];
    }
  }
}
