/*
 * Causal attention over a cache of 16-bit integers (htp_cache_tile). Queries and softmax weights have 18 bits, as two
 * 9-bit digits, so that both dot products are exact in 32-bit lanes and neither needs a sum across lanes.
 */
#include "ops.h"

#define DIGIT_BITS 9
#define MAX_GROUPS (HTP_MAX_ATTENTION_HEAD_SIZE / HTP_LANES)
#define CHUNK_TILES 4 /* tiles whose softmax weights share an exponent */

/* 32 multipliers, in pairs. */
typedef union {
  vec vector;
  struct {
    int32_t high[16], low[16];
  };
} digits;

typedef struct {
  vec high, low;
} digit_sums;

/* The exponent at which a float of the given exponent fills both digits. */
INLINE vec digit_exponent(vec largest_exponent) { return largest_exponent + 2 - 2 * DIGIT_BITS; }

INLINE vec to_digits(floats x, vec exponent) {
  vec fixed = to_fixed(x, exponent), high = (fixed + (1 << (DIGIT_BITS - 1))) >> DIGIT_BITS;
  return Q6_Vh_vpacke_VwVw(fixed - (high << DIGIT_BITS), high);
}

/* Adds 32 terms to each lane's dot product. */
INLINE digit_sums add_terms(digit_sums sums, const void *terms, const digits *multipliers) {
  for (uint32_t i = 0; i < 16; i++) {
    vec pair = ((const vec *)terms)[i];
    sums.high = Q6_Vw_vdmpyacc_VwVhRh_sat(sums.high, pair, multipliers->high[i]);
    sums.low = Q6_Vw_vdmpyacc_VwVhRh_sat(sums.low, pair, multipliers->low[i]);
  }
  return sums;
}

INLINE floats from_digits(digit_sums sums, vec exponent) {
  vec carry = Q6_Vw_vavg_VwVw_rnd(sums.low >> (DIGIT_BITS - 1), splat(0));
  return from_fixed(Q6_Vw_vadd_VwVw_sat(sums.high, carry), exponent + DIGIT_BITS);
}

INLINE htp_cache_tile *tile_of(const op_job *job, uint32_t row, uint32_t kv_head, uint32_t tile) {
  const htp_op *op = job->op;
  uint32_t ring = op->attention.head_tiles, index = kv_head * ring + (tile < ring ? tile : tile % ring);
  vec *cache = slot_in(op->attention.shared ? job->shared_cache : op->state, job, row);
  return (htp_cache_tile *)(cache + index * htp_cache_tile_vectors(op->attention.head_size));
}

/* Rounds a head to 16-bit floats, so that saved state loses nothing, and then to integers. Returns their exponent. */
static vec to_cache_integers(const word *head, uint32_t size, vec *integers) {
  const int32_t largest_half = 0x477fe000;
  floats largest = splat(0);
  for (uint32_t g = 0, i = 0; i < size; g++, i += HTP_LANES) {
    floats x = load_lanes(head + i, size - i), bounded = minimum(magnitude(x), splat(largest_half));
    floats rounded = (bounded + 0xfff + (bounded >> 13 & 1)) & ~0x1fff;
    largest = maximum(largest, rounded);
    integers[g] = rounded | (x & FLOAT_SIGN);
  }
  vec exponent = maximum(exponent_of(lane_maximum(largest)) + 1 - HTP_CACHE_BITS, splat(HTP_CACHE_MIN_EXPONENT));
  for (uint32_t g = 0; g < htp_vectors(size); g++) integers[g] = to_fixed(integers[g], exponent);
  return exponent;
}

static void store_position(const op_job *job, uint32_t row, uint32_t kv_head) {
  const htp_op *op = job->op;
  uint32_t size = op->attention.head_size, position = (uint32_t)job->positions[row], lane = position % HTP_LANES;
  htp_cache_tile *tile = tile_of(job, row, kv_head, position / HTP_LANES);
  vec integers[MAX_GROUPS];

  vec exponent = to_cache_integers(part_of(job, op->attention.key, row, kv_head, size), size, integers);
  store_lanes(&tile->key_exponents[lane], exponent, 1);
  for (uint32_t g = 0; g < htp_vectors(size); g++) {
    vec pairs = Q6_Vh_vpacke_VwVw(integers[g], integers[g]);
    for (uint32_t i = 0; i < 16; i++) *(word *)tile->groups[g].keys[i][lane] = ((const word *)&pairs)[i];
  }

  exponent = to_cache_integers(part_of(job, op->attention.value, row, kv_head, size), size, integers);
  store_lanes(&tile->value_exponents[lane], exponent, 1);
  for (uint32_t g = 0; g < htp_vectors(size); g++) {
    vec *pairs = (vec *)tile->groups[g].values[lane / 2];
    *pairs = lane % 2 ? (*pairs & 0xffff) | integers[g] << 16 : (*pairs & ~0xffff) | (integers[g] & 0xffff);
  }
}

static void store_heads(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  (void)worker;
  for (uint32_t kv_head = first; kv_head < end; kv_head++)
    for (uint32_t row = 0; row < job->rows; row++) store_position(job, row, kv_head);
}

/* One query head of one row. Counted from the start of `first_tile`, it sees the positions from `skipped` to `length`. */
typedef struct {
  const op_job *job;
  uint32_t row, head, kv_head, first_tile, skipped, length;
  floats *scores; /* a vector per tile */
} query;

INLINE const htp_cache_tile *seen_tile(const query *q, uint32_t index) {
  return tile_of(q->job, q->row, q->kv_head, q->first_tile + index);
}

/* The dot products of a tile's keys over as many groups from `first` on as 32 bits hold. */
INLINE floats score_part(const htp_cache_tile *tile, const digits *multipliers, uint32_t first, uint32_t groups,
                         vec exponent) {
  digit_sums sums = {splat(0), splat(0)};
  for (uint32_t g = first; g < smaller(groups, first + HTP_MAX_GROUPS); g++)
    sums = add_terms(sums, tile->groups[g].keys, &multipliers[g]);
  return from_digits(sums, exponent + *(const vec *)tile->key_exponents);
}

/* Fills in the scores and returns the highest. */
static floats score_positions(const query *q) {
  const htp_op *op = q->job->op;
  uint32_t size = op->attention.head_size, groups = htp_vectors(size);
  const word *head = part_of(q->job, op->input, q->row, q->head, size);
  digits multipliers[MAX_GROUPS];
  floats largest = splat(0);
  for (uint32_t g = 0, i = 0; g < groups; g++, i += HTP_LANES) {
    multipliers[g].vector = multiply(load_lanes(head + i, size - i), splat(op->attention.scale));
    largest = maximum(largest, magnitude(multipliers[g].vector));
  }
  vec exponent = digit_exponent(exponent_of(lane_maximum(largest)));
  for (uint32_t g = 0; g < groups; g++) multipliers[g].vector = to_digits(multipliers[g].vector, exponent);

  floats lowest = splat(FLOAT_LARGEST | FLOAT_SIGN);
  vec highest = ordered(lowest);
  for (uint32_t t = 0; t < htp_vectors(q->length); t++) {
    const htp_cache_tile *tile = seen_tile(q, t);
    prefetch(seen_tile(q, t + 1), htp_cache_tile_vectors(size));
    floats scores = score_part(tile, multipliers, 0, groups, exponent);
    if (groups > HTP_MAX_GROUPS) scores = add(scores, score_part(tile, multipliers, HTP_MAX_GROUPS, groups, exponent));
    if (t == 0 && q->skipped > 0) scores = choose(first_lanes(q->skipped), lowest, scores);
    q->scores[t] = choose(first_lanes(q->length - t * HTP_LANES), scores, lowest);
    highest = maximum(highest, ordered(q->scores[t]));
  }
  return ordered(lane_maximum(highest));
}

/* Adds the values of `count` tiles to `output`, weighted by what has replaced their scores. */
static void add_chunk(const query *q, uint32_t first, uint32_t count, floats *output) {
  const htp_cache_tile *tiles[CHUNK_TILES];
  digits multipliers[CHUNK_TILES];
  vec exponents[CHUNK_TILES], largest = splat(INT16_MIN);
  for (uint32_t t = 0; t < count; t++) {
    tiles[t] = seen_tile(q, first + t);
    exponents[t] = choose(is_zero(q->scores[first + t]), splat(0), *(const vec *)tiles[t]->value_exponents);
    largest = maximum(largest, exponent_of(q->scores[first + t]) + exponents[t]);
  }
  vec exponent = digit_exponent(lane_maximum(largest));
  for (uint32_t t = 0; t < count; t++) multipliers[t].vector = to_digits(q->scores[first + t], exponent - exponents[t]);
  for (uint32_t g = 0; g < htp_vectors(q->job->op->attention.head_size); g++) {
    digit_sums sums = {splat(0), splat(0)};
    for (uint32_t t = 0; t < count; t++) sums = add_terms(sums, tiles[t]->groups[g].values, &multipliers[t]);
    floats part = from_digits(sums, exponent);
    output[g] = first == 0 ? part : add(output[g], part);
  }
}

static void attend(const query *q) {
  const htp_op *op = q->job->op;
  uint32_t size = op->attention.head_size, tiles = htp_vectors(q->length);
  floats shift = negate(score_positions(q)), total = splat(0), sums[MAX_GROUPS];
  for (uint32_t t = 0; t < tiles; t++) {
    q->scores[t] = exponential(add(q->scores[t], shift));
    total = add(total, q->scores[t]);
  }
  for (uint32_t t = 0; t < tiles; t += CHUNK_TILES) add_chunk(q, t, smaller(CHUNK_TILES, tiles - t), sums);
  floats scale = reciprocal(total_of(total));
  word *output = part_of(q->job, op->output, q->row, q->head, size);
  for (uint32_t i = 0; i < size; i += HTP_LANES)
    store_lanes(output + i, multiply(sums[i / HTP_LANES], scale), size - i);
}

/* Tasks go head by head, so that each worker gets short and long rows alike and stays with one part of the cache. */
static void attend_tasks(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  uint32_t sharing = job->op->attention.heads / job->op->attention.kv_heads;
  for (uint32_t task = first; task < end; task++) {
    uint32_t head = task / job->rows, row = task - head * job->rows;
    floats *scores = job->worker_scratch + worker * job->worker_vectors;
    uint32_t seen = (uint32_t)job->positions[row] + 1, window = job->op->attention.window;
    uint32_t oldest = window > 0 && seen > window ? seen - window : 0, skipped = oldest % HTP_LANES;
    uint32_t first_tile = oldest / HTP_LANES % job->op->attention.head_tiles;
    attend(&(query){job, row, head, head / sharing, first_tile, skipped, seen - oldest + skipped, scores});
  }
}

void attention(const op_job *job) {
  if (!job->op->attention.shared) share_out(store_heads, job, job->op->attention.kv_heads, job->rows == 1 ? 4 : 1);
  share_out(attend_tasks, job, job->op->attention.heads * job->rows, 1);
}
