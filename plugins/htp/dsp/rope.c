/* Rotary position embedding, in place. A task is one row; its sines and cosines serve all of its heads. */
#include "ops.h"

INLINE floats turn(floats x, floats cosine, floats partner, floats sine) {
  return add(multiply(x, cosine), multiply(partner, sine));
}

/* What multiplies each lane's frequency: the row's position, or one of its coordinates. */
INLINE floats positions_of(const op_job *job, uint32_t row, uint32_t vector) {
  if (!job->op->rope.axes) return from_fixed(splat(job->positions[row]), splat(0));
  const int32_t *own = job->coordinates[job->picked ? job->picked[row] : row];
  vec axes = ((const vec *)at(job->op->rope.axes))[vector];
  vec later = choose(above(axes, splat(1)), splat(own[2]), splat(own[1]));
  return from_fixed(choose(above(axes, splat(0)), later, splat(own[0])), splat(0));
}

static void rotate_rows(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  const vec *frequencies = at(op->rope.frequencies);
  uint32_t count = op->rope.count;
  (void)worker;
  for (uint32_t row = first; row < end; row++) {
    floats scale = splat(((const word *)at(op->rope.magnitudes))[(uint32_t)job->positions[row] / op->rope.period]);
    for (uint32_t i = 0; i < count; i += HTP_LANES) {
      floats sine, cosine, position = positions_of(job, row, i / HTP_LANES);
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
