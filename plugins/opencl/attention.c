/* The attention op: store the step's keys and values, attend, and merge if the positions were cut into segments. */
#include <math.h>

#include "choice.h"
#include "kernels/layout.h"
#include "ops.h"
#include "tuner.h"

#define GROUPS_PER_COMPUTE_UNIT 8
#define MOST_SEGMENTS 32
#define SLOWER_THAN_PRODUCTS 8 /* a guess on the safe side: attention multiplies floats, and reuses less */

enum { ATTEND_1, ATTEND_4, ATTEND_8, STORE, MERGE };
enum { FREQUENCIES, QUERY_GAIN, KEY_GAIN };
static const uint32_t QUERIES[] = {[ATTEND_1] = 1, [ATTEND_4] = 4, [ATTEND_8] = 8};

/* Cutting into segments stops at this many work-groups, which also bounds the memory for their results. */
static uint32_t groups_to_fill_device(void) { return GROUPS_PER_COMPUTE_UNIT * larger(device.compute_units, 8); }

static bool is_causal(const hx_op *op) {
  return op->attention.cache == HX_OWN_CACHE || op->attention.cache == HX_SHARED_CACHE;
}

/* A ring outlasts the longest run, since a slot may go on from any row of its latest one. */
uint32_t attention_capacity(const hx_op *op) {
  if (!is_causal(op)) return op->attention.length;
  const uint32_t window = smaller(op->attention.window, session.context);
  return window > 0 ? smaller(window + session.max_rows + MAX_CHAIN, session.context) : session.context;
}

uint64_t attention_position_bytes(const hx_op *op) {
  const uint64_t kv_heads = op->attention.kv_heads, head_size = op->attention.head_size;
  return op->attention.int8 ? 4 * RECORD_WORDS(kv_heads, head_size) : 2 * kv_heads * head_size;
}

/* The keys, and after them the values. */
static const buffer *caches_of(const hx_op *op, const loaded_op *self) {
  if (op->attention.cache == HX_NO_CACHE) return work.uncached;
  if (op->attention.cache != HX_SHARED_CACHE) return self->states;
  return ((const loaded_op *)op->attention.owner->user)[op->attention.owner_op].states;
}

static bool reserve_uncached(const hx_op *op) {
  const uint64_t bytes = session.max_rows * attention_position_bytes(op);
  return buffer_reserve(&work.uncached[0], bytes, "attention") && buffer_reserve(&work.uncached[1], bytes, "attention");
}

bool attention_load(const hx_op *op, loaded_op *self) {
  const uint32_t head_size = op->attention.head_size;
  const bool int8 = op->attention.int8;
  for (int form = ATTEND_1; form <= ATTEND_8; form++)
    self->kernels[form] =
        kernel_with("attention", LANES, "-DHEAD_SIZE=%u -DQUERIES=%u -DCAUSAL=%d -DWINDOW=%u -DINT8=%d %s", head_size,
                    QUERIES[form], is_causal(op), op->attention.window, int8,
                    int8 ? dot_options(tuner_trusted_dot()) : "");
  self->kernels[STORE] = self->turns || int8
                             ? kernel_with("attention_prepare", LANES, "-DHEAD_SIZE=%u -DNORMALIZE=%d -DINT8=%d",
                                           head_size, self->normalizes, int8)
                             : kernel_named("attention_store");
  self->kernels[MERGE] = kernel_named("attention_merge");
  if (self->turns && !buffer_from_floats(&self->vectors[FREQUENCIES], op[-1].rope.frequencies)) return false;
  if (self->normalizes && !(buffer_from_floats(&self->vectors[QUERY_GAIN], op[-4].norm.gain) &&
                            buffer_from_floats(&self->vectors[KEY_GAIN], op[-3].norm.gain)))
    return false;
  if (op->attention.cache == HX_NO_CACHE && !reserve_uncached(op)) return false;
  const uint64_t query_bytes = 4 * RECORD_WORDS((uint64_t)op->attention.heads, head_size);
  if (int8 && !buffer_reserve(&work.rounded_queries, session.max_rows * query_bytes, "attention")) return false;
  const uint64_t results = (uint64_t)groups_to_fill_device() * QUERIES[ATTEND_8];
  return buffer_reserve(&work.attention_segments, results * (head_size + 2) * sizeof(float), "attention");
}

static bool store(const hx_op *op, const loaded_op *self, const step *now) {
  const uint32_t heads = op->attention.heads, kv_heads = op->attention.kv_heads,
                 width = kv_heads * op->attention.head_size, capacity = attention_capacity(op);
  const buffer *caches = caches_of(op, self);
  const bool has_keys = op->attention.key != HX_NO_VALUE;
  if (!self->turns && !op->attention.int8)
    return !has_keys ||
           LAUNCH(self->kernels[STORE], lanes_for(width, now->rows), VALUE(now, op->attention.key),
                  VALUE(now, op->attention.value), MEM(&caches[0]), MEM(&caches[1]), MEM(now->table), U32(width),
                  U32(capacity));
  static const hx_op no_turn = {.rope = {.magnitude = 1}};
  const hx_op *turn = self->turns ? op - 1 : &no_turn;
  /* With no keys, only the queries have work-groups. */
  const hx_value query = op->attention.query, key = has_keys ? op->attention.key : query,
                 value = has_keys ? op->attention.value : query;
  const grid groups = {heads + (has_keys ? kv_heads : 0), now->rows, 1};
  return LAUNCH(self->kernels[STORE], groups, VALUE(now, query), VALUE(now, key), VALUE(now, value), MEM(&caches[0]),
                MEM(&caches[1]), MEM(&work.rounded_queries), MEM(&self->vectors[FREQUENCIES]),
                MEM(&self->vectors[QUERY_GAIN]), MEM(&self->vectors[KEY_GAIN]), MEM(now->table), U32(heads),
                U32(kv_heads), U32(capacity), U32(turn->rope.frequencies.count), U32(turn->rope.halves),
                F32(turn->rope.magnitude), F32(self->normalizes ? op[-3].norm.epsilon : 0));
}

/* Eight queries take twice as long as four, which pays only once every compute unit has a work-group. */
static int form_for(uint32_t pairs, uint32_t caches, uint32_t reach) {
  const uint32_t groups = divide_up(pairs, QUERIES[ATTEND_4]) * caches * divide_up(reach, LANES);
  return pairs == 1 ? ATTEND_1 : pairs <= QUERIES[ATTEND_4] || groups <= device.compute_units ? ATTEND_4 : ATTEND_8;
}

/* The most positions that one work-group's queries see between them. */
static uint32_t longest_reach(const hx_op *op, const step *now) {
  if (op->attention.cache == HX_CROSS_CACHE) return op->attention.length;
  const uint32_t window = op->attention.window, rows = smaller(now->longest_span, QUERIES[ATTEND_8]);
  return window > 0 && window < now->longest_sequence ? window + rows - 1 : now->longest_sequence;
}

bool attention_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const uint32_t heads = op->attention.heads, kv_heads = op->attention.kv_heads, head_size = op->attention.head_size;
  const uint32_t sharing = heads / kv_heads, pairs = now->longest_span * sharing, reach = longest_reach(op, now);
  const int form = form_for(pairs, kv_heads * now->spans, reach);
  const uint32_t across = divide_up(pairs, QUERIES[form]);

  const uint32_t room = smaller(MOST_SEGMENTS, larger(1, groups_to_fill_device() / (across * kv_heads * now->spans)));
  const uint32_t segment_length = LANES * divide_up(divide_up(reach, LANES), room);
  const uint32_t segments = divide_up(reach, segment_length);
  const buffer *caches = caches_of(op, self), *output = value_buffer(now->layer, op->attention.output);
  const buffer *query = op->attention.int8 ? &work.rounded_queries : value_buffer(now->layer, op->attention.query);
  const double group_products = 2.0 * QUERIES[form] * reach * head_size * kv_heads * now->spans;
  const double group_ns = SLOWER_THAN_PRODUCTS * group_products / tuner_prefill_rate();
  const uint32_t at_once = (uint32_t)fmax(1, fmin(across, LONGEST_LAUNCH_NS / group_ns));

  if (!store(op, self, now)) return false;
  for (uint32_t first = 0; first < across; first += at_once) {
    const grid groups = {smaller(at_once, across - first), kv_heads * segments, now->spans};
    if (!step_budget(now, groups.x * group_ns) ||
        !LAUNCH(self->kernels[form], groups, MEM(query), MEM(&caches[0]), MEM(&caches[1]),
                MEM(segments > 1 ? &work.attention_segments : output), MEM(now->table), U32(kv_heads), U32(sharing),
                U32(attention_capacity(op)), U32(segments), U32(segment_length), F32(op->attention.scale), U32(first)))
      return false;
  }
  const grid merging = {divide_up(head_size, LANES), heads, now->rows};
  return segments == 1 || LAUNCH(self->kernels[MERGE], merging, MEM(&work.attention_segments), MEM(output), U32(heads),
                                 U32(head_size), U32(segments));
}
