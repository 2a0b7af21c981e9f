/* Loading and enqueueing a layer's ops. The simple ones are here; matmul.c, attention.c and recurrent.c have more. */
#include "ops.h"

#include <stdlib.h>

#include "kernels/layout.h"
#include "state.h"

#define WIDE_NORM 1024
#define WIDE_NORM_LANES 256

static bool embed_load(const hx_op *op, loaded_op *self) {
  self->kernels[0] = kernel_named("embed");
  return (self->weights = matrix_acquire(&op->embed.weight)) != NULL;
}

static bool embed_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const matrix *table = self->weights;
  for (const matrix_part *part = table->parts; part < table->parts + table->part_count; part++)
    if (!LAUNCH(self->kernels[0], lanes_for(table->units, now->rows), MEM(&part->cells), MEM(now->table),
                VALUE(now, op->embed.output), U32(table->type), U32(part->cell_count), U32(table->units),
                U32(part->rows), U32(part->first_row), U32(table->columns), U32(op->embed.by_position)))
      return false;
  return true;
}

static bool side_load(const hx_op *op, loaded_op *self) {
  self->kernels[0] = kernel_named("side");
  return side_reserve(op->side.offset + op->side.width);
}

static bool side_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  return LAUNCH(self->kernels[0], lanes_for(op->side.width, now->rows), MEM(&work.side), VALUE(now, op->side.output),
                MEM(now->table), U32(work.side_width), U32(op->side.offset), U32(op->side.width));
}

static kernel *norm_kernel(const hx_op *op, const loaded_op *self, uint32_t lanes) {
  return kernel_with("norm", lanes, "-DQUANTIZE=%d -DCENTRE=%d -DGAIN=%d -DBIAS=%d", self->quantizes, op->norm.centres,
                     op->norm.gain.count > 0, op->norm.bias.count > 0);
}

static bool norm_load(const hx_op *op, loaded_op *self) {
  const bool is_wide = op->norm.size >= WIDE_NORM && device.max_group >= WIDE_NORM_LANES &&
                       kernel_is_usable(norm_kernel(op, self, WIDE_NORM_LANES));
  self->kernels[0] = norm_kernel(op, self, is_wide ? WIDE_NORM_LANES : LANES);
  return buffer_from_floats(&self->vectors[0], op->norm.gain) && buffer_from_floats(&self->vectors[1], op->norm.bias);
}

static bool norm_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const uint32_t size = op->norm.size;
  const grid runs = {now->rows * (now->layer->widths[op->norm.input] / size), 1, 1};
  if (self->quantizes) now->quantized = op->norm.output;
  return LAUNCH(self->kernels[0], runs, VALUE(now, op->norm.input), VALUE(now, op->norm.output), MEM(&self->vectors[0]),
                MEM(&self->vectors[1]), MEM(&work.staged), U32(size), U32(runs.x), F32(op->norm.epsilon));
}

static bool rope_load(const hx_op *op, loaded_op *self) {
  const hx_floats axes = {op->rope.axes ? op->rope.frequencies.count : 0, (const void *)op->rope.axes};
  self->kernels[0] = kernel_with("rope", LANES, "-DAXES=%d", axes.count > 0);
  return buffer_from_floats(&self->vectors[0], op->rope.frequencies) && buffer_from_floats(&self->vectors[1], axes);
}

static bool rope_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const uint32_t heads = now->layer->widths[op->rope.value] / op->rope.head_size, pairs = op->rope.frequencies.count;
  return pairs == 0 || LAUNCH(self->kernels[0], lanes_for(heads * pairs, now->rows), VALUE(now, op->rope.value),
                              MEM(&self->vectors[0]), MEM(&self->vectors[1]), MEM(now->table), U32(heads),
                              U32(op->rope.head_size), U32(pairs), U32(op->rope.halves), F32(op->rope.magnitude),
                              F32(op->rope.temperature), U32(op->rope.period));
}

static bool load_activate(loaded_op *self, hx_activation activation, bool gated) {
  self->kernels[0] =
      kernel_with("activate", LANES, "-DQUANTIZE=%d -DACTIVATION=%d -DGATED=%d", self->quantizes, activation, gated);
  return true;
}

static bool enqueue_activate(const loaded_op *self, step *now, hx_value gate, hx_value input, hx_value output) {
  const uint32_t width = now->layer->widths[output], count = now->rows * (self->quantizes ? width / UNIT : width);
  if (self->quantizes) now->quantized = output;
  return LAUNCH(self->kernels[0], lanes_for(count, 1), VALUE(now, gate), VALUE(now, input), VALUE(now, output),
                MEM(&work.staged), U32(width), U32(now->rows));
}

static bool glu_load(const hx_op *op, loaded_op *self) { return load_activate(self, op->glu.activation, true); }

static bool glu_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  return enqueue_activate(self, now, op->glu.gate, op->glu.input, op->glu.output);
}

static bool activation_load(const hx_op *op, loaded_op *self) {
  return load_activate(self, op->activation.activation, false);
}

static bool activation_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  return enqueue_activate(self, now, op->activation.input, op->activation.input, op->activation.output);
}

static bool add_load(const hx_op *op, loaded_op *self) {
  self->kernels[0] =
      kernel_with("add", LANES, "-DADDEND=%d -DBIAS=%d", op->add.addend != HX_NO_VALUE, op->add.bias.count > 0);
  return buffer_from_floats(&self->vectors[0], op->add.bias);
}

static bool add_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const uint32_t width = now->layer->widths[op->add.output];
  const hx_value addend = op->add.addend == HX_NO_VALUE ? op->add.input : op->add.addend;
  return LAUNCH(self->kernels[0], lanes_for(width, now->rows), VALUE(now, op->add.input), VALUE(now, addend),
                MEM(&self->vectors[0]), VALUE(now, op->add.output), U32(width), F32(op->add.scale));
}

#define OP(kind, name) [kind] = {name##_load, name##_enqueue, "ops_" #name}
static const struct {
  bool (*load)(const hx_op *op, loaded_op *self);
  bool (*enqueue)(const hx_op *op, const loaded_op *self, step *now);
  const char *counter;
} OPS[] = {
    OP(HX_EMBED, embed), OP(HX_NORM, norm),           OP(HX_MATMUL, matmul),
    OP(HX_ROPE, rope),   OP(HX_ATTENTION, attention), OP(HX_GLU, glu),
    OP(HX_CONV, conv),   OP(HX_DELTA, delta),         OP(HX_ACTIVATION, activation),
    OP(HX_ADD, add),     OP(HX_SIDE, side),
};

bool ops_load(hx_layer *layer) {
  loaded_op *loaded = layer->user = calloc(layer->op_count, sizeof *loaded);
  if (!loaded) return fail_for_memory();
  plan_fusions(layer, loaded);
  for (uint32_t i = 0; i < layer->op_count; i++) {
    const hx_op *op = &layer->ops[i];
    if (!loaded[i].absorbed && !(OPS[op->kind].load(op, &loaded[i]) && state_allocate(op, &loaded[i]))) return false;
  }
  return true;
}

void ops_drop(hx_layer *layer) {
  loaded_op *loaded = layer->user;
  for (uint32_t i = 0; loaded && i < layer->op_count; i++) {
    matrix_release(loaded[i].weights);
    for (size_t j = 0; j < COUNT(loaded->vectors); j++) buffer_release(&loaded[i].vectors[j]);
    for (size_t j = 0; j < COUNT(loaded->states); j++) buffer_release(&loaded[i].states[j]);
    buffer_release(&loaded[i].replay_log);
  }
  free(loaded);
  layer->user = NULL;
}

bool ops_enqueue(step *now) {
  const loaded_op *loaded = now->layer->user;
  now->quantized = HX_NO_VALUE;
  for (uint32_t i = 0; i < now->layer->op_count; i++) {
    const hx_op *op = &now->layer->ops[i];
    if (op->kind != HX_MATMUL) now->quantized = HX_NO_VALUE; /* it may overwrite that value */
    if (!loaded[i].absorbed && !OPS[op->kind].enqueue(op, &loaded[i], now)) return false;
    hx_count(OPS[op->kind].counter, 1);
  }
  return true;
}
