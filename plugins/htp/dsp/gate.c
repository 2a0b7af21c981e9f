/* An activation, alone or times a second value. A value's rows lie back to back, so a task is simply one vector. */
#include "ops.h"

static floats activate(htp_activation activation, floats x) {
  switch (activation) {
  case HTP_SILU: return silu(x);
  case HTP_SIGMOID: return sigmoid(x);
  case HTP_GELU: return gelu(x);
  case HTP_GELU_TANH: return gelu_tanh(x);
  case HTP_TANH: return hyperbolic_tangent(x);
  default: return x;
  }
}

static void gate_vectors(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  const vec *input = row_of(job, op->input, 0), *factors = row_of(job, op->gate.factor, 0);
  vec *output = row_of(job, op->output, 0);
  (void)worker;
  for (uint32_t i = first; i < end; i++) {
    /* The agent finds a fault by the NaN in a result, so a soft cap must not hide it. */
    mask is_nan = above(magnitude(input[i]), splat(FLOAT_INFINITY));
    floats activated = choose(is_nan, input[i], activate(op->gate.activation, input[i]));
    output[i] = op->gate.factor.width ? multiply(activated, factors[i]) : activated;
  }
}

void gate(const op_job *job) { share_out(gate_vectors, job, job->rows * job->op->input.vectors, 32); }
