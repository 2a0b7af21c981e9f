/* Rotary position embedding, in place. A task is one row; its sines and cosines serve all of its heads. */
#include "ops.h"

INLINE floats turn(floats x, floats cosine, floats partner, floats sine) {
  return add(multiply(x, cosine), multiply(partner, sine));
}

static void rotate_rows(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  const vec *frequencies = at(op->rope.frequencies);
  uint32_t count = op->rope.count;
  (void)worker;
  for (uint32_t row = first; row < end; row++) {
    floats position = from_fixed(splat(job->positions[row]), splat(0));
    floats scale = splat(((const word *)at(op->rope.magnitudes))[(uint32_t)job->positions[row] / op->rope.period]);
    for (uint32_t i = 0; i < count; i += HTP_LANES) {
      floats sine, cosine;
      sine_and_cosine(multiply(position, frequencies[i / HTP_LANES]), &sine, &cosine);
      sine = multiply(sine, scale);
      cosine = multiply(cosine, scale);
      for (uint32_t head = 0; head < op->input.width; head += op->rope.head_size) {
        word *values = (word *)row_of(job, op->input, row) + head + i;
        floats x = load_bytes(values);
        if (op->rope.halves) {
          floats y = load_bytes(values + count);
          store_lanes(values, turn(x, cosine, y, negate(sine)), count - i);
          store_lanes(values + count, turn(y, cosine, x, sine), count - i);
        } else {
          floats neighbours = Q6_V_vdelta_VV(x, splat(0x04040404));
          store_lanes(values, turn(x, cosine, neighbours, sine), count - i);
        }
      }
    }
  }
}

void rope(const op_job *job) { share_out(rotate_rows, job, job->rows, 1); }
