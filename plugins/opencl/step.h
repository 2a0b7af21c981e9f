/* The buffers that all layers share, and the rows that are passing through them. */
#ifndef HEXLING_OPENCL_STEP_H
#define HEXLING_OPENCL_STEP_H

#include "kernel.h"

/* Loading grows these to what the session's largest step needs; running allocates only for a wider side input. */
typedef struct {
  buffer residual, spare;       /* a layer's input, and where the requested rows are gathered from it */
  buffer values[HX_MAX_VALUES]; /* a layer's other values */
  buffer staged;                /* a product's input, quantized or padded */
  buffer side;                  /* the run's side input */
  uint32_t side_width;
  buffer attention_segments, rounded_queries;
  buffer uncached[2]; /* the run's keys and values, for attention that keeps none */
  buffer peaks, top_values, top_ids;
  buffer all_rows, requested_rows; /* tables of step_row */
} workspace;

extern workspace work;

typedef struct {
  const hx_layer *layer;
  const buffer *table;
  uint32_t rows, spans, longest_span, longest_sequence;
  hx_value quantized; /* the value that work.staged holds as int8, if any */
  hx_pacer *pacer;
  uint64_t unpaced_bytes; /* of the layer's step_bytes */
  double unsent_ns;       /* the time of what has been enqueued since the last flush */
} step;

/* Before a launch of that length: keeps each submission about as short as a launch must be. */
bool step_budget(step *now, double ns);

/* Sends off what is enqueued, and under a byte rate sleeps for that many of the layer's bytes. */
bool step_pace(step *now, uint64_t bytes);

buffer *value_buffer(const hx_layer *layer, hx_value value);

#define VALUE(now, value) MEM(value_buffer((now)->layer, value))

/* Makes room for a layer's values. */
bool workspace_reserve(const hx_layer *layer);
bool side_reserve(uint32_t width);
void workspace_release(void);

bool step_run(const hx_run *run);

#endif
