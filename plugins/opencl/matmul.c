/* The matmul op, or several joined: stage the input if it needs that, then launch each part of the matrix. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/layout.h"
#include "ops.h"
#include "tuner.h"

#define SLICES_PER_SECOND 100

static bool needs_staging(const matrix *weights) { return takes_int8(weights) || weights->columns % UNIT != 0; }

/* Uploads the ops' weights as one matrix, and their biases as one vector. */
static bool upload_joined(const hx_op *ops, loaded_op *self) {
  hx_weight joined = ops->matmul.weight;
  size_t all_ranges = 0, all_rows = 0;
  bool has_bias = false;
  for (const hx_op *op = ops; op < ops + self->op_count; op++) {
    all_ranges += op->matmul.weight.range_count;
    all_rows += op->matmul.weight.rows;
    has_bias |= op->matmul.bias.count > 0;
  }
  float *bias = calloc(all_rows, sizeof *bias);
  joined.ranges = calloc(all_ranges, sizeof *joined.ranges);
  joined.range_count = joined.rows = 0;
  bool uploaded = (bias && joined.ranges) || fail_for_memory();
  for (const hx_op *op = ops; uploaded && op < ops + self->op_count; op++) {
    const hx_weight *weight = &op->matmul.weight;
    memcpy(joined.ranges + joined.range_count, weight->ranges, weight->range_count * sizeof *weight->ranges);
    if (op->matmul.bias.count > 0) memcpy(bias + joined.rows, op->matmul.bias.data, weight->rows * sizeof *bias);
    joined.range_count += weight->range_count;
    joined.rows += weight->rows;
  }
  uploaded = uploaded && (self->weights = matrix_acquire(&joined)) &&
             buffer_from_floats(&self->vectors[0], (hx_floats){has_bias ? joined.rows : 0, bias});
  free(joined.ranges);
  free(bias);
  return uploaded;
}

bool matmul_load(const hx_op *op, loaded_op *self) {
  if (!upload_joined(op, self)) return false;
  const matrix *weights = self->weights;
  self->kernels[0] = kernel_named(takes_int8(weights) ? "quantize" : "gather");
  for (batch size = 0; size <= batch_for(session.max_rows); size++) {
    const tuning found = tuner_choose(weights, size);
    self->products[size] = variant_kernel(weights, size, found.way);
    self->products[size].products_per_ns = found.products_per_ns;
  }
  return buffer_reserve(&work.staged, needs_staging(weights) ? session.max_rows * staged_row_bytes(weights) : 0,
                        "a product's input");
}

static bool stage(const hx_op *op, const loaded_op *self, step *now) {
  const matrix *weights = self->weights;
  const buffer *input = value_buffer(now->layer, op->matmul.input);
  if (takes_int8(weights) && now->quantized == op->matmul.input) return true;
  now->quantized = takes_int8(weights) ? op->matmul.input : HX_NO_VALUE;
  if (takes_int8(weights)) return quantize_launch(self->kernels[0], weights, input, &work.staged, now->rows);
  return LAUNCH(self->kernels[0], lanes_for(weights->units * UNIT, now->rows), MEM(input), MEM(&work.staged),
                MEM(now->table), U32(false), U32(weights->columns), U32(weights->units * UNIT));
}

/* The whole part, or the whole work-groups that a launch has time for or a byte rate pays for, and at least one. */
static uint32_t slice_rows(const step *now, const product_kernel *how, const matrix_part *part, uint64_t row_bytes,
                           double row_ns) {
  const uint64_t rate = now->pacer->bytes_per_second;
  const double rows = fmin(LONGEST_LAUNCH_NS / row_ns, rate ? rate / SLICES_PER_SECOND / row_bytes : INFINITY);
  return rows >= part->rows ? part->rows : how->group_rows * larger(1, (uint32_t)rows / how->group_rows);
}

bool matmul_enqueue(const hx_op *op, const loaded_op *self, step *now) {
  const matrix *weights = self->weights;
  const product_kernel *how = &self->products[batch_for(now->rows)];
  if (needs_staging(weights) && !stage(op, self, now)) return false;
  product_operands operands = {
      .input = needs_staging(weights) ? &work.staged : value_buffer(now->layer, op->matmul.input),
      .bias = self->vectors[0],
      .tokens = now->rows,
      .accumulate = op->matmul.accumulate,
  };
  for (uint32_t i = 0; i < self->op_count; i++) {
    operands.outputs[i] = *value_buffer(now->layer, op[i].matmul.output);
    operands.widths[i] = op[i].matmul.weight.rows;
    if (op[i].matmul.output == now->quantized) now->quantized = HX_NO_VALUE;
  }
  const uint64_t row_bytes = op->matmul.weight.row_bytes;
  const double tokens = divide_up(now->rows, how->group_tokens) * how->group_tokens;
  const double row_ns = tokens * weights->columns / how->products_per_ns;
  for (const matrix_part *part = weights->parts; part < weights->parts + weights->part_count; part++)
    for (uint32_t top = 0, rows; top < part->rows; top += rows) {
      rows = smaller(slice_rows(now, how, part, row_bytes, row_ns), part->rows - top);
      if (!step_budget(now, rows * row_ns) || !product_launch(how, weights, part, top, rows, &operands)) return false;
      if (now->pacer->bytes_per_second > 0 && !step_pace(now, rows * row_bytes)) return false;
      hx_count(how->dot_name, 1);
      hx_count(how->shape_name, 1);
    }
  return true;
}
