/* The layout is worked out twice by the same code: first without buffers, to learn their sizes, then into them. */
#include "compile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "repack.h"

typedef struct {
  const hx_layer *layer;
  const hx_session *session;
  compiled_layer *compiled;
  htp_value values[HX_MAX_VALUES], quantized;
  hx_value quantized_source; /* the value that `quantized` holds at this point of the layer */
  uint64_t weight_bytes, state_bytes;
} compiler;

static uint32_t bits_of(float value) { return (hx_float_bits){.value = value}.bits; }

/* Room among the weights. Returns null in the pass that only measures. */
static void *place(compiler *c, uint64_t bytes, htp_address *address) {
  const shared_buffer *weights = &c->compiled->weights;
  uint64_t offset = c->weight_bytes;
  c->weight_bytes += (bytes + HTP_VECTOR_BYTES - 1) / HTP_VECTOR_BYTES * HTP_VECTOR_BYTES;
  *address = weights->dsp + (uint32_t)offset;
  return weights->host ? weights->host + offset : NULL;
}

static htp_address place_floats(compiler *c, hx_floats floats) {
  htp_address address;
  if (floats.count == 0) return 0;
  float *into = place(c, floats.count * sizeof(float), &address);
  if (into) memcpy(into, floats.data, floats.count * sizeof(float));
  return address;
}

static void place_state(compiler *c, htp_op *op, uint64_t slot_vectors) {
  op->state = c->compiled->state.dsp + (uint32_t)c->state_bytes;
  op->slot_vectors = (uint32_t)slot_vectors;
  c->state_bytes += slot_vectors * HTP_VECTOR_BYTES * c->session->slots;
}

static htp_value next_value(compiler *c, uint32_t vectors, uint32_t width) {
  htp_value value = {c->compiled->row_vectors, vectors, width};
  c->compiled->row_vectors += vectors;
  return value;
}

static void plan_values(compiler *c) {
  const hx_layer *layer = c->layer;
  uint32_t widest_product = 0;
  c->compiled->row_vectors = 0;
  if (layer->input != HX_NO_VALUE)
    c->values[layer->input] = next_value(c, htp_vectors(layer->input_width), layer->input_width);
  for (hx_value value = 0; value < layer->value_count; value++)
    if (value != layer->input)
      c->values[value] = next_value(c, htp_vectors(layer->widths[value]), layer->widths[value]);
  for (const hx_op *op = layer->ops; op < layer->ops + layer->op_count; op++)
    if (op->kind == HX_MATMUL && op->matmul.weight.columns > widest_product) widest_product = op->matmul.weight.columns;
  c->quantized = next_value(c, htp_quantized_vectors(widest_product), 0);
}

static bool compile_embed(compiler *c, const hx_op *from, htp_op *op) {
  const hx_weight *weight = &from->embed.weight;
  *op = (htp_op){HTP_EMBED, .output = c->values[from->embed.output],
                 .embed = {0, weight->type, weight->row_bytes}};
  void *table = place(c, (uint64_t)weight->rows * weight->row_bytes, &op->embed.table);
  return !table || hx_read_rows(weight, 0, weight->rows, table);
}

static bool compile_norm(compiler *c, const hx_op *from, htp_op *op) {
  uint32_t length = from->norm.size;
  htp_address gain;
  float *gains = place(c, length * sizeof(float), &gain);
  for (uint32_t i = 0; gains && i < length; i++) gains[i] = from->norm.gain.count ? from->norm.gain.data[i] : 1;
  *op = (htp_op){HTP_RMSNORM, c->values[from->norm.input], c->values[from->norm.output],
                 .rmsnorm = {gain, length, bits_of(1.0f / (float)length), bits_of(from->norm.epsilon)}};
  return true;
}

static bool compile_matmul(compiler *c, const hx_op *from, htp_op *op) {
  const hx_weight *weight = &from->matmul.weight;
  *op = (htp_op){HTP_MATMUL, c->values[from->matmul.input], c->values[from->matmul.output],
                 .matmul = {0, place_floats(c, from->matmul.bias), format_of(weight), from->matmul.accumulate,
                            c->quantized, c->quantized_source == from->matmul.input}};
  c->quantized_source = from->matmul.input;
  uint32_t staged_bytes = dsp.workers * htp_staged_vectors(format_of(weight), weight->columns) * HTP_VECTOR_BYTES;
  if (staged_bytes > c->compiled->vtcm_bytes) c->compiled->vtcm_bytes = staged_bytes;
  void *tiles = place(c, repacked_bytes(weight), &op->matmul.tiles);
  return !tiles || repack(weight, tiles);
}

static bool compile_rope(compiler *c, const hx_op *from, htp_op *op) {
  const float *frequencies = from->rope.frequencies.data;
  bool halves = from->rope.halves;
  uint32_t count = from->rope.frequencies.count * (halves ? 1 : 2);
  uint32_t period = from->rope.temperature != 0 ? from->rope.period : UINT32_MAX;
  uint32_t periods = 1 + (c->session->context + c->session->max_rows) / period;
  *op = (htp_op){HTP_ROPE, c->values[from->rope.value], c->values[from->rope.value],
                 .rope = {0, 0, 0, count, from->rope.head_size, halves, period}};
  float *magnitudes = place(c, periods * sizeof(float), &op->rope.magnitudes);
  for (uint32_t i = 0; magnitudes && i < periods; i++)
    magnitudes[i] = (float)(from->rope.magnitude * (1 + from->rope.temperature * log1p(i)));
  float *lanes = place(c, count * sizeof(float), &op->rope.frequencies);
  for (uint32_t i = 0; lanes && i < count; i++)
    lanes[i] = halves ? frequencies[i] : i % 2 ? frequencies[i / 2] : -frequencies[i / 2];
  int32_t *axes = from->rope.axes ? place(c, count * sizeof(int32_t), &op->rope.axes) : NULL;
  for (uint32_t i = 0; axes && i < count; i++) axes[i] = from->rope.axes[halves ? i : i / 2];
  return true;
}

static bool check_head_size(const compiler *c, uint32_t size, uint32_t most) {
  return size <= most || hx_fail("layer %s has heads of %u values, and htp runs up to %u; place it on another back end",
                                 c->layer->name, size, most);
}

static htp_value value_if_any(const compiler *c, hx_value value) {
  return value == HX_NO_VALUE ? (htp_value){0} : c->values[value];
}

/* A run stores all its rows before any attends, so a ring holds a window and a run. */
static uint32_t cached_positions(const hx_session *session, uint32_t window) {
  return window > 0 && (uint64_t)window + session->max_rows < session->context ? window + session->max_rows
                                                                               : session->context;
}

/* A stage names one shared cache. */
static bool check_one_owner(const compiler *c, const hx_op *op) {
  for (const hx_op *other = c->layer->ops; other < op; other++)
    if (other->kind == HX_ATTENTION && other->attention.cache == HX_SHARED_CACHE)
      return hx_fail("layer %s shares two caches, and htp runs one; place it on another back end", c->layer->name);
  return true;
}

static bool compile_attention(compiler *c, const hx_op *from, htp_op *op) {
  uint32_t size = from->attention.head_size, window = from->attention.window;
  uint32_t tiles = htp_vectors(cached_positions(c->session, window));
  bool shared = from->attention.cache == HX_SHARED_CACHE;
  *op = (htp_op){HTP_ATTENTION, c->values[from->attention.query], c->values[from->attention.output],
                 .attention = {value_if_any(c, from->attention.key), value_if_any(c, from->attention.value),
                               from->attention.heads, from->attention.kv_heads, size, bits_of(from->attention.scale),
                               tiles, window, shared}};
  uint64_t slot_vectors = (uint64_t)from->attention.kv_heads * tiles * htp_cache_tile_vectors(size);
  if (shared) op->slot_vectors = (uint32_t)slot_vectors;
  else place_state(c, op, slot_vectors);
  return check_head_size(c, size, HTP_MAX_ATTENTION_HEAD_SIZE) && (!shared || check_one_owner(c, from));
}

static const htp_activation ACTIVATIONS[] = {
    [HX_LINEAR] = HTP_LINEAR, [HX_SILU] = HTP_SILU,           [HX_SIGMOID] = HTP_SIGMOID,
    [HX_GELU] = HTP_GELU,     [HX_GELU_TANH] = HTP_GELU_TANH, [HX_TANH] = HTP_TANH,
};

static bool compile_glu(compiler *c, const hx_op *from, htp_op *op) {
  *op = (htp_op){HTP_GATE, c->values[from->glu.gate], c->values[from->glu.output],
                 .gate = {c->values[from->glu.input], ACTIVATIONS[from->glu.activation]}};
  return true;
}

static bool compile_activation(compiler *c, const hx_op *from, htp_op *op) {
  *op = (htp_op){HTP_GATE, c->values[from->activation.input], c->values[from->activation.output],
                 .gate = {.activation = ACTIVATIONS[from->activation.activation]}};
  return true;
}

static bool compile_add(compiler *c, const hx_op *from, htp_op *op) {
  *op = (htp_op){HTP_ADD, c->values[from->add.input], c->values[from->add.output],
                 .add = {value_if_any(c, from->add.addend), place_floats(c, from->add.bias), bits_of(from->add.scale)}};
  return true;
}

static bool compile_side(compiler *c, const hx_op *from, htp_op *op) {
  *op = (htp_op){HTP_SIDE, .output = c->values[from->side.output], .side = {from->side.offset}};
  return true;
}

static bool compile_conv(compiler *c, const hx_op *from, htp_op *op) {
  uint32_t taps = from->conv.taps;
  *op = (htp_op){HTP_CONV, c->values[from->conv.input], c->values[from->conv.output],
                 .conv = {0, taps, from->conv.silu}};
  float(*kernel)[HTP_LANES] = place(c, (uint64_t)op->input.vectors * taps * HTP_VECTOR_BYTES, &op->conv.kernel);
  for (uint32_t channel = 0; kernel && channel < op->input.width; channel++)
    for (uint32_t tap = 0; tap < taps; tap++)
      kernel[channel / HTP_LANES * taps + tap][channel % HTP_LANES] = from->conv.kernel.data[channel * taps + tap];
  place_state(c, op, (uint64_t)op->input.vectors * (taps - 1));
  return true;
}

static bool compile_delta(compiler *c, const hx_op *from, htp_op *op) {
  uint32_t size = from->delta.head_size;
  *op =
      (htp_op){HTP_DELTA, c->values[from->delta.input], c->values[from->delta.output],
               .delta = {c->values[from->delta.alpha], c->values[from->delta.beta], 0, 0, from->delta.key_heads,
                         from->delta.value_heads, size, bits_of(from->delta.epsilon), bits_of(1 / sqrtf((float)size))}};
  op->delta.decay = place_floats(c, from->delta.decay);
  op->delta.alpha_bias = place_floats(c, from->delta.alpha_bias);
  place_state(c, op, (uint64_t)from->delta.value_heads * htp_vectors(size) * size);
  return check_head_size(c, size, HTP_MAX_HEAD_SIZE);
}

static bool all_finite(hx_floats floats) {
  for (uint32_t i = 0; i < floats.count; i++)
    if (!isfinite(floats.data[i])) return false;
  return true;
}

/* The DSP's arithmetic would turn a NaN into a number, and so hide that the model is damaged. */
static bool has_finite_vectors(const hx_op *op) {
  switch (op->kind) {
  case HX_NORM: return all_finite(op->norm.gain);
  case HX_MATMUL: return all_finite(op->matmul.bias);
  case HX_ROPE: return all_finite(op->rope.frequencies);
  case HX_ADD: return all_finite(op->add.bias);
  case HX_CONV: return all_finite(op->conv.kernel);
  case HX_DELTA: return all_finite(op->delta.decay) && all_finite(op->delta.alpha_bias);
  default: return true;
  }
}

static bool (*const COMPILERS[])(compiler *, const hx_op *, htp_op *) = {
    [HX_EMBED] = compile_embed, [HX_NORM] = compile_norm,           [HX_MATMUL] = compile_matmul,
    [HX_ROPE] = compile_rope,   [HX_ATTENTION] = compile_attention, [HX_GLU] = compile_glu,
    [HX_CONV] = compile_conv,   [HX_DELTA] = compile_delta,         [HX_ACTIVATION] = compile_activation,
    [HX_ADD] = compile_add,     [HX_SIDE] = compile_side,
};

static bool lay_out(compiler *c) {
  const hx_layer *layer = c->layer;
  htp_op *ops = c->compiled->ops;
  htp_address address;
  c->weight_bytes = c->state_bytes = 0;
  c->quantized_source = HX_NO_VALUE;
  htp_layer *program = place(c, sizeof(htp_layer) + layer->op_count * sizeof(htp_op), &address);
  for (uint32_t i = 0; i < layer->op_count; i++) {
    if (!has_finite_vectors(&layer->ops[i]))
      return hx_fail("layer %s has a weight that is not a finite number; fetch or convert the model again",
                     layer->name);
    if (!COMPILERS[layer->ops[i].kind](c, &layer->ops[i], &ops[i])) return false;
    bool overwritten =
        c->quantized_source != HX_NO_VALUE && ops[i].output.before == c->values[c->quantized_source].before;
    if (overwritten) c->quantized_source = HX_NO_VALUE;
  }
  if (!program) return true;
  htp_value input = value_if_any(c, layer->input);
  *program = (htp_layer){HTP_LAYER_MAGIC, !layer->row_wise, layer->op_count, input, c->values[layer->output]};
  memcpy(program->ops, ops, layer->op_count * sizeof(htp_op));
  return true;
}

compiled_layer *compile_layer(const hx_layer *layer, const hx_session *session) {
  compiled_layer *compiled = calloc(1, sizeof *compiled + layer->op_count * sizeof(htp_op));
  if (!compiled) {
    hx_fail("no memory for layer %s; free some", layer->name);
    return NULL;
  }
  compiler c = {.layer = layer, .session = session, .compiled = compiled};
  shared_buffer *weights = &compiled->weights;
  plan_values(&c);
  bool ok = lay_out(&c) && buffer_reserve(&compiled->state, c.state_bytes) && buffer_reserve(weights, c.weight_bytes);
  ok = ok && buffer_begin(weights, HOST_WRITES) && lay_out(&c) && buffer_end(weights, HOST_WRITES);
  if (ok && buffer_maintain_dsp(weights, HTP_INVALIDATE, 0, weights->bytes)) return compiled;
  release_layer(compiled);
  return NULL;
}

bool release_layer(compiled_layer *compiled) {
  bool ok = buffer_release(&compiled->weights) && buffer_release(&compiled->state);
  free(compiled);
  return ok;
}
