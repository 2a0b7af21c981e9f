/* Turns a `load` payload into an hx_layer, and refuses one whose shapes would take a kernel out of bounds. */
#include <stdlib.h>
#include <string.h>

#include "wire.h"

static const struct {
  uint16_t values, bytes;
} BLOCKS[32] = {
    [HX_F32] = {1, 4},      [HX_F16] = {1, 2},      [HX_BF16] = {1, 2},     [HX_Q4_0] = {32, 18},
    [HX_Q4_1] = {32, 20},   [HX_Q5_0] = {32, 22},   [HX_Q5_1] = {32, 24},   [HX_Q8_0] = {32, 34},
    [HX_Q4_K] = {256, 144}, [HX_Q5_K] = {256, 176}, [HX_Q6_K] = {256, 210}, [HX_IQ4_NL] = {32, 18},
    [HX_IQ4_XS] = {256, 136},
};

#define MAX_RANGES 65536
#define MAX_FILE_OFFSET (UINT64_C(1) << 53)

typedef struct {
  hx_reader *reader;
  hx_layer *layer;
  bool written[HX_MAX_VALUES];
} parser;

static void require(parser *p, bool condition) { p->reader->bad |= !condition; }

/* A count or size: never 0, so it is safe to divide by, and small enough that products of two fit 64 bits. */
static uint32_t read_size(parser *p, uint32_t most) {
  uint32_t size = hx_read_u32(p->reader);
  require(p, size >= 1 && size <= most);
  return p->reader->bad ? 1 : size;
}

/* One of the numbers up to `last`. */
static uint32_t read_choice(parser *p, uint32_t last) {
  uint32_t choice = hx_read_u32(p->reader);
  require(p, choice <= last);
  return p->reader->bad ? 0 : choice;
}

static bool read_flag(parser *p) { return read_choice(p, 1); }

static hx_value read_value(parser *p) {
  hx_value value = hx_read_u32(p->reader);
  require(p, value < p->layer->value_count);
  return p->reader->bad ? 0 : value;
}

static hx_value read_input(parser *p) {
  hx_value value = read_value(p);
  require(p, p->written[value]);
  return value;
}

/* Comes after an op's inputs. */
static hx_value read_output(parser *p) {
  hx_value value = read_value(p);
  p->written[value] = true;
  return value;
}

static hx_floats read_floats(parser *p) {
  hx_floats floats;
  floats.data = hx_read_array(p->reader, sizeof(float), &floats.count);
  if (floats.count == 0) floats.data = NULL;
  return floats;
}

/* An optional vector, which has `count` values if it is there. */
static hx_floats read_vector(parser *p, uint32_t count) {
  if (!read_flag(p)) return (hx_floats){0};
  hx_floats floats = read_floats(p);
  require(p, floats.count == count);
  return floats;
}

static void require_width(parser *p, hx_value value, uint64_t width) { require(p, p->layer->widths[value] == width); }

static void read_weight(parser *p, hx_weight *weight) {
  weight->name = hx_read_string(p->reader);
  uint32_t type = hx_read_u32(p->reader);
  require(p, type < 32 && BLOCKS[type].values > 0);
  weight->type = p->reader->bad ? HX_F32 : (hx_weight_type)type;
  weight->block_values = BLOCKS[weight->type].values;
  weight->block_bytes = BLOCKS[weight->type].bytes;
  weight->rows = read_size(p, HX_MAX_WIDTH);
  weight->columns = read_size(p, HX_MAX_WIDTH);
  require(p, weight->columns % weight->block_values == 0);
  weight->row_bytes = weight->columns / weight->block_values * weight->block_bytes;
  weight->range_count = read_size(p, MAX_RANGES);
  weight->ranges = calloc(weight->range_count, sizeof *weight->ranges);
  require(p, weight->ranges != NULL);
  uint64_t rows = 0;
  for (uint32_t i = 0; i < weight->range_count && !p->reader->bad; i++) {
    hx_row_range *range = &weight->ranges[i];
    range->path = hx_read_string(p->reader);
    range->offset = hx_read_u64(p->reader);
    range->rows = read_size(p, HX_MAX_WIDTH);
    range->stride = hx_read_u32(p->reader);
    require(p, range->offset < MAX_FILE_OFFSET && range->stride >= weight->row_bytes);
    rows += range->rows;
  }
  require(p, rows == weight->rows);
}

static void read_embed(parser *p, hx_op *op) {
  op->embed.output = read_output(p);
  read_weight(p, &op->embed.weight);
  op->embed.by_position = read_flag(p);
  require_width(p, op->embed.output, op->embed.weight.columns);
  p->layer->weight_bytes += op->embed.weight.row_bytes;
}

static void read_side(parser *p, hx_op *op) {
  op->side.output = read_output(p);
  op->side.offset = read_choice(p, HX_MAX_WIDTH);
  op->side.width = hx_read_u32(p->reader);
  require_width(p, op->side.output, op->side.width);
}

static void read_norm(parser *p, hx_op *op) {
  op->norm.centres = read_flag(p);
  op->norm.input = read_input(p);
  op->norm.output = read_output(p);
  op->norm.size = read_size(p, HX_MAX_WIDTH);
  op->norm.gain = read_vector(p, op->norm.size);
  op->norm.bias = read_vector(p, op->norm.size);
  op->norm.epsilon = hx_read_f32(p->reader);
  uint32_t width = p->layer->widths[op->norm.input];
  require(p, width % op->norm.size == 0);
  require_width(p, op->norm.output, width);
}

static void read_matmul(parser *p, hx_op *op) {
  op->matmul.accumulate = read_flag(p);
  op->matmul.input = read_input(p);
  op->matmul.output = op->matmul.accumulate ? read_input(p) : read_output(p);
  const hx_weight *weight = &op->matmul.weight;
  read_weight(p, &op->matmul.weight);
  op->matmul.bias = read_vector(p, weight->rows);
  require(p, op->matmul.input != op->matmul.output);
  require_width(p, op->matmul.input, weight->columns);
  require_width(p, op->matmul.output, weight->rows);
  p->layer->weight_bytes += (uint64_t)weight->rows * weight->row_bytes;
}

static void read_rope(parser *p, hx_op *op) {
  op->rope.value = read_input(p);
  op->rope.head_size = read_size(p, HX_MAX_WIDTH);
  op->rope.halves = read_flag(p);
  op->rope.frequencies = read_floats(p);
  op->rope.magnitude = hx_read_f32(p->reader);
  if (read_flag(p)) {
    uint32_t count;
    op->rope.axes = hx_read_array(p->reader, sizeof(int32_t), &count);
    require(p, count == op->rope.frequencies.count);
    for (uint32_t i = 0; i < count; i++) require(p, (uint32_t)op->rope.axes[i] < HX_AXES);
  }
  const bool has_temperature = read_flag(p);
  op->rope.temperature = has_temperature ? hx_read_f32(p->reader) : 0;
  op->rope.period = has_temperature ? read_size(p, INT32_MAX) : 1;
  require(p, p->layer->widths[op->rope.value] % op->rope.head_size == 0);
  require(p, op->rope.frequencies.count <= op->rope.head_size / 2);
}

static void read_attention(parser *p, hx_op *op) {
  const hx_cache cache = op->attention.cache = (hx_cache)read_choice(p, HX_NO_CACHE);
  const bool has_keys = cache == HX_OWN_CACHE || cache == HX_NO_CACHE;
  op->attention.query = read_input(p);
  op->attention.key = has_keys ? read_input(p) : HX_NO_VALUE;
  op->attention.value = has_keys ? read_input(p) : HX_NO_VALUE;
  if (cache == HX_CROSS_CACHE) op->attention.length = read_size(p, HX_MAX_WIDTH);
  if (cache == HX_SHARED_CACHE) require(p, (op->attention.layer = hx_read_u32(p->reader)) < p->layer->id);
  if (cache <= HX_SHARED_CACHE && read_flag(p)) op->attention.window = read_size(p, HX_MAX_WIDTH);
  op->attention.output = read_output(p);
  uint64_t heads = op->attention.heads = read_size(p, HX_MAX_WIDTH);
  uint64_t kv_heads = op->attention.kv_heads = read_size(p, HX_MAX_WIDTH);
  uint64_t head_size = op->attention.head_size = read_size(p, HX_MAX_WIDTH);
  op->attention.scale = hx_read_f32(p->reader);
  op->attention.int8 = read_flag(p);
  require(p, heads % kv_heads == 0);
  require_width(p, op->attention.query, heads * head_size);
  require_width(p, op->attention.output, heads * head_size);
  if (!has_keys) return;
  require_width(p, op->attention.key, kv_heads * head_size);
  require_width(p, op->attention.value, kv_heads * head_size);
}

static void read_glu(parser *p, hx_op *op) {
  op->glu.gate = read_input(p);
  op->glu.input = read_input(p);
  op->glu.output = read_output(p);
  op->glu.activation = (hx_activation)read_choice(p, HX_TANH);
  require_width(p, op->glu.input, p->layer->widths[op->glu.gate]);
  require_width(p, op->glu.output, p->layer->widths[op->glu.gate]);
}

static void read_activation(parser *p, hx_op *op) {
  op->activation.input = read_input(p);
  op->activation.output = read_output(p);
  op->activation.activation = (hx_activation)read_choice(p, HX_TANH);
  require_width(p, op->activation.output, p->layer->widths[op->activation.input]);
}

static void read_add(parser *p, hx_op *op) {
  op->add.input = read_input(p);
  op->add.addend = read_flag(p) ? read_input(p) : HX_NO_VALUE;
  op->add.output = read_output(p);
  op->add.scale = hx_read_f32(p->reader);
  uint32_t width = p->layer->widths[op->add.input];
  op->add.bias = read_vector(p, width);
  if (op->add.addend != HX_NO_VALUE) require_width(p, op->add.addend, width);
  require_width(p, op->add.output, width);
}

static void read_conv(parser *p, hx_op *op) {
  op->conv.input = read_input(p);
  op->conv.output = read_output(p);
  op->conv.kernel = read_floats(p);
  op->conv.taps = read_size(p, HX_MAX_WIDTH);
  op->conv.silu = read_choice(p, HX_SILU);
  uint64_t channels = p->layer->widths[op->conv.input];
  require(p, op->conv.input != op->conv.output && op->conv.kernel.count == channels * op->conv.taps);
  require_width(p, op->conv.output, channels);
}

static void read_delta(parser *p, hx_op *op) {
  op->delta.input = read_input(p);
  op->delta.alpha = read_input(p);
  op->delta.beta = read_input(p);
  op->delta.output = read_output(p);
  uint64_t key_heads = op->delta.key_heads = read_size(p, HX_MAX_WIDTH);
  uint64_t value_heads = op->delta.value_heads = read_size(p, HX_MAX_WIDTH);
  uint64_t head_size = op->delta.head_size = read_size(p, HX_MAX_WIDTH);
  op->delta.decay = read_floats(p);
  op->delta.alpha_bias = read_floats(p);
  op->delta.epsilon = hx_read_f32(p->reader);
  require(p, op->delta.decay.count == value_heads && op->delta.alpha_bias.count == value_heads);
  require_width(p, op->delta.input, (2 * key_heads + value_heads) * head_size);
  require_width(p, op->delta.alpha, value_heads);
  require_width(p, op->delta.beta, value_heads);
  require_width(p, op->delta.output, value_heads * head_size);
}

static void (*const READ_OP[])(parser *, hx_op *) = {
    [HX_EMBED] = read_embed, [HX_NORM] = read_norm,           [HX_MATMUL] = read_matmul,
    [HX_ROPE] = read_rope,   [HX_ATTENTION] = read_attention, [HX_GLU] = read_glu,
    [HX_CONV] = read_conv,   [HX_DELTA] = read_delta,         [HX_ACTIVATION] = read_activation,
    [HX_ADD] = read_add,     [HX_SIDE] = read_side,
};

static void read_layer(parser *p) {
  hx_layer *layer = p->layer;
  layer->id = hx_read_u32(p->reader);
  layer->name = hx_read_string(p->reader);
  require(p, layer->id < HX_MAX_LAYERS);
  layer->value_count = read_size(p, HX_MAX_VALUES);
  for (uint32_t i = 0; i < layer->value_count; i++) layer->widths[i] = read_size(p, HX_MAX_WIDTH);
  p->written[0] = read_flag(p);
  layer->input = p->written[0] ? 0 : HX_NO_VALUE;
  layer->input_width = p->written[0] ? layer->widths[0] : 0;
  layer->output = read_value(p);
  layer->output_width = layer->widths[layer->output];
  layer->is_head = read_flag(p);
  layer->row_wise = true;

  uint32_t op_count = read_size(p, HX_MAX_OPS);
  layer->ops = calloc(op_count, sizeof *layer->ops);
  require(p, layer->ops != NULL);
  while (layer->op_count < op_count) {
    uint32_t kind = read_choice(p, HX_SIDE);
    if (p->reader->bad) return;
    hx_op *op = &layer->ops[layer->op_count++];
    op->kind = (hx_op_kind)kind;
    READ_OP[kind](p, op);
    layer->row_wise &= kind != HX_ATTENTION && !hx_op_is_stateful(op);
  }
  require(p, p->written[layer->output]);
  require(p, !layer->is_head || (layer->row_wise && layer->input != HX_NO_VALUE && layer->output != layer->input));
}

hx_layer *hx_parse_layer(hx_reader *request) {
  /* Names and vectors point into a copy of the payload that lies behind the layer and goes with it. */
  hx_layer *layer = calloc(1, sizeof *layer + request->left);
  if (!layer) return hx_fail("out of memory"), NULL;
  hx_reader reader = {.at = memcpy(layer + 1, request->at, request->left), .left = request->left};
  read_layer(&(parser){.reader = &reader, .layer = layer});
  if (!reader.bad && reader.left == 0) return layer;
  hx_free_layer(layer);
  return hx_fail("the layer is malformed, or its shapes disagree"), NULL;
}

void hx_free_layer(hx_layer *layer) {
  for (uint32_t i = 0; i < layer->op_count; i++) {
    const hx_weight *weight = hx_op_weight(&layer->ops[i]);
    if (weight) free(weight->ranges);
  }
  free(layer->ops);
  free(layer);
}
