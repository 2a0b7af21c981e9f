/* scale × input + addend + bias. A task is 32 columns through all rows. */
#include "ops.h"

static void add_columns(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  const vec *bias = at(op->add.bias);
  (void)worker;
  for (uint32_t row = 0; row < job->rows; row++) {
    const vec *input = row_of(job, op->input, row), *addend = row_of(job, op->add.addend, row);
    vec *output = row_of(job, op->output, row);
    for (uint32_t i = first; i < end; i++) {
      floats sum = multiply(input[i], splat(op->add.scale));
      if (op->add.addend.width) sum = add(sum, addend[i]);
      output[i] = bias ? add(sum, bias[i]) : sum;
    }
  }
}

void scaled_add(const op_job *job) { share_out(add_columns, job, job->op->input.vectors, job->rows == 1 ? 64 : 2); }
