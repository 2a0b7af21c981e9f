/* Which neighbouring ops share a launch. In decode a launch costs as much as a small product does. */
#include <string.h>

#include "ops.h"

static bool is_plain_product(const hx_op *op) { return op->kind == HX_MATMUL && !op->matmul.accumulate; }

/* Q, K and V, gate and up, or a delta net's four: products of one input become one taller matrix. */
static bool joins(const hx_op *first, const hx_op *next) {
  if (!is_plain_product(first) || !is_plain_product(next)) return false;
  for (const hx_op *earlier = first; earlier < next; earlier++)
    if (earlier->matmul.output == next->matmul.output) return false;
  return next->matmul.input == first->matmul.input && next->matmul.weight.type == first->matmul.weight.type;
}

/* A glu, an activation or a norm over whole rows quantizes its result for the product that follows. */
static bool quantizes_for(const hx_op *op, const hx_op *next) {
  if (next->kind != HX_MATMUL || !type_takes_int8(next->matmul.weight.type)) return false;
  if (op->kind == HX_GLU) return op->glu.output == next->matmul.input;
  if (op->kind == HX_ACTIVATION) return op->activation.output == next->matmul.input;
  return op->kind == HX_NORM && op->norm.output == next->matmul.input &&
         op->norm.size == next->matmul.weight.columns;
}

static bool are_same(hx_floats a, hx_floats b) {
  return a.count == b.count && a.count > 0 && memcmp(a.data, b.data, a.count * sizeof *a.data) == 0;
}

static bool is_plain(const hx_op *op, hx_op_kind kind) { return hx_op_forms(op) == HX_BIT(kind); }

/* Whether the two ops before `attention` turn its query and then its key, alike. */
static bool turns_heads(const hx_op *attention) {
  const hx_op *query = attention - 2, *key = attention - 1;
  const hx_value values[] = {attention->attention.query, attention->attention.key, attention->attention.value};
  if (!is_plain(query, HX_ROPE) || !is_plain(key, HX_ROPE)) return false;
  if (query->rope.value != values[0] || key->rope.value != values[1]) return false;
  if (values[0] == values[1] || values[2] == values[0] || values[2] == values[1]) return false;
  return query->rope.head_size == attention->attention.head_size && key->rope.head_size == query->rope.head_size &&
         query->rope.halves == key->rope.halves && query->rope.magnitude == key->rope.magnitude &&
         are_same(query->rope.frequencies, key->rope.frequencies);
}

static bool normalizes_in_place(const hx_op *op, hx_value value, uint32_t size) {
  return is_plain(op, HX_NORM) && op->norm.input == value && op->norm.output == value &&
         op->norm.size == size;
}

/* Whether the two ops before those normalize each head of the query and then of the key. */
static bool normalizes_heads(const hx_op *attention) {
  const hx_op *query = attention - 4, *key = attention - 3;
  return normalizes_in_place(query, attention->attention.query, attention->attention.head_size) &&
         normalizes_in_place(key, attention->attention.key, attention->attention.head_size) &&
         query->norm.epsilon == key->norm.epsilon;
}

void plan_fusions(const hx_layer *layer, loaded_op *loaded) {
  const hx_op *ops = layer->ops;
  for (uint32_t i = 0; i < layer->op_count; i += loaded[i].op_count) {
    loaded_op *self = &loaded[i];
    self->op_count = 1;
    while (self->op_count < MAX_PRODUCT_OUTPUTS && i + self->op_count < layer->op_count &&
           joins(&ops[i], &ops[i + self->op_count]))
      self[self->op_count++].absorbed = true;
    self->quantizes = i + 1 < layer->op_count && quantizes_for(&ops[i], &ops[i + 1]);
    self->turns = ops[i].kind == HX_ATTENTION && i >= 2 && turns_heads(&ops[i]);
    self->normalizes = self->turns && i >= 4 && normalizes_heads(&ops[i]);
    for (int before = 1; before <= 2 * (self->turns + self->normalizes); before++) self[-before].absorbed = true;
  }
}
