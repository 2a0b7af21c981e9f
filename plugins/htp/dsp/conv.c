/* Causal convolution along the sequence, with or without SiLU. A task is 32 channels through all rows. */
#include "ops.h"

static void convolve_channels(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  uint32_t remembered = op->conv.taps - 1;
  (void)worker;
  for (uint32_t channels = first; channels < end; channels++) {
    const vec *kernel = (const vec *)at(op->conv.kernel) + channels * op->conv.taps;
    for (uint32_t row = 0; row < job->rows; row++) {
      vec *history = state_of(job, row) + channels * remembered;
      floats newer = row_of(job, op->input, row)[channels], sum = multiply(kernel[remembered], newer);
      for (uint32_t tap = remembered; tap-- > 0;) {
        floats older = job->positions[row] == 0 ? splat(0) : history[tap];
        sum = add(sum, multiply(kernel[tap], older));
        history[tap] = newer;
        newer = older;
      }
      row_of(job, op->output, row)[channels] = op->conv.silu ? silu(sum) : sum;
    }
  }
}

void conv(const op_job *job) { share_out(convolve_channels, job, job->op->input.vectors, 2); }
