/* Takes some columns of the run's side input. A task is one row. */
#include "ops.h"

static void take_columns(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  (void)worker;
  for (uint32_t row = first; row < end; row++) {
    const word *columns = job->side + (job->picked ? job->picked[row] : row) * job->side_width + op->side.offset;
    vec *output = row_of(job, op->output, row);
    for (uint32_t i = 0; i < op->output.width; i += HTP_LANES)
      output[i / HTP_LANES] = load_lanes(columns + i, op->output.width - i);
  }
}

void side(const op_job *job) { share_out(take_columns, job, job->rows, 16); }
