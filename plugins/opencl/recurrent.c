/* The conv and delta ops. kernels/layout.h says how their replay logs take speculative rows back. */
#include "kernels/layout.h"
#include "ops.h"

#define DELTA_LANES_PER_DIMENSION 8

_Static_assert(REPLAY_ROWS == HX_MAX_SPECULATIVE_ROWS, "a replay log holds a slot's speculative rows");

uint64_t replay_bytes(const hx_op *op) {
  if (op->kind == HX_CONV) return sizeof(float) * CONV_LOG_WORDS * (op->conv.kernel.count / op->conv.taps);
  return op->kind == HX_DELTA ? sizeof(float) * op->delta.value_heads * DELTA_LOG_WORDS(op->delta.head_size) : 0;
}

bool conv_load(const hx_op *op, loaded_op *self) {
  self->kernels[0] = kernel_named("conv");
  return buffer_from_floats(&self->vectors[0], op->conv.kernel);
}

bool conv_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const uint32_t channels = now->layer->widths[op->conv.input];
  return LAUNCH(self->kernels[0], lanes_for(channels, now->spans), VALUE(now, op->conv.input),
                VALUE(now, op->conv.output), MEM(&self->vectors[0]), MEM(&self->states[0]), MEM(&self->replay_log),
                MEM(now->table), U32(channels), U32(op->conv.taps), U32(op->conv.silu));
}

bool delta_load(const hx_op *op, loaded_op *self) {
  self->kernels[0] =
      kernel_with("delta", LANES, "-DHEAD_SIZE=%u -DPARTS=%d", op->delta.head_size, DELTA_LANES_PER_DIMENSION);
  return buffer_from_floats(&self->vectors[0], op->delta.decay) &&
         buffer_from_floats(&self->vectors[1], op->delta.alpha_bias);
}

bool delta_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const grid groups = {divide_up(op->delta.head_size * DELTA_LANES_PER_DIMENSION, LANES), op->delta.value_heads,
                       now->spans};
  return LAUNCH(self->kernels[0], groups, VALUE(now, op->delta.input), VALUE(now, op->delta.alpha),
                VALUE(now, op->delta.beta), VALUE(now, op->delta.output), MEM(&self->vectors[0]),
                MEM(&self->vectors[1]), MEM(&self->states[0]), MEM(&self->replay_log), MEM(now->table),
                U32(op->delta.key_heads), U32(op->delta.value_heads), F32(op->delta.epsilon));
}

/* A span of no rows replays the replay log and stores the state. */
bool replay_settle(const hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length) {
  static step_row span; /* read after we return */
  const hx_op *op = &layer->ops[op_index];
  const loaded_op *self = (const loaded_op *)layer->user + op_index;
  if (replay_bytes(op) == 0 || length == 0) return true;
  span = (step_row){.slot = (int)slot, .position = (int)length};
  step now = {.layer = layer, .table = &work.all_rows, .spans = 1};
  return buffer_write(now.table, 0, sizeof span, &span) &&
         (op->kind == HX_CONV ? conv_enqueue : delta_enqueue)(op, self, &now);
}
