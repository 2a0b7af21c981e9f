#include "split.h"

#include "firmware.h"
#include "ops.h"

#define COPY_GRAIN 1024 /* vectors */

htp_status maintain_cache(htp_address address, uint32_t bytes, unsigned operation) {
  return qurt_mem_cache_clean(address, bytes, operation, QURT_DATA_CACHE) == 0 ? HTP_DONE : HTP_NO_CACHE_CONTROL;
}

static htp_status receive(htp_address inbox, uint32_t bytes, uint32_t sequence) {
  if (maintain_cache(inbox, bytes, QURT_CACHE_INVALIDATE) != HTP_DONE) return HTP_NO_CACHE_CONTROL;
  return *(const uint32_t *)at(inbox) == sequence ? HTP_DONE : HTP_STALE_VIEW;
}

typedef struct {
  vec *to;
  const vec *from;
} copy_job;

static void copy_slice(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const copy_job *job = context;
  (void)worker;
  for (uint32_t i = first; i < end; i++) job->to[i] = job->from[i];
}

/* The two may overlap if `to` comes first; one worker then does it all, in order. */
static void copy_vectors(vec *to, const vec *from, uint32_t count) {
  if (to != from)
    share_out(copy_slice, &(copy_job){to, from}, count, to < from && from < to + count ? count : COPY_GRAIN);
}

static void run_op(const op_job *job) {
  switch ((htp_op_kind)job->op->kind) {
  case HTP_EMBED: embed(job); break;
  case HTP_RMSNORM: rmsnorm(job); break;
  case HTP_MATMUL: matmul(job); break;
  case HTP_ROPE: rope(job); break;
  case HTP_ATTENTION: attention(job); break;
  case HTP_GATE: gate(job); break;
  case HTP_CONV: conv(job); break;
  case HTP_DELTA: delta(job); break;
  case HTP_ADD: scaled_add(job); break;
  case HTP_SIDE: side(job); break;
  }
}

static void run_layer(op_job *job, const htp_layer *layer, const htp_stage *stage) {
  *job->pacer = pace_layer(stage);
  job->shared_cache = stage->cache;
  for (uint32_t i = 0; i < layer->op_count && job->rows > 0; i++) {
    job->op = &layer->ops[i];
    run_op(job);
  }
  pace_finish(job->pacer);
}

htp_status run_split(const htp_run *run, uint32_t sequence, vtcm_grant vtcm) {
  htp_status status = receive(run->inbox, run->inbox_bytes, sequence);
  if (status != HTP_DONE) return status;
  const htp_stage *stages = at(run->inbox + run->layers);
  const uint32_t *outputs = at(run->inbox + run->outputs);
  op_job job = {
      .rows = run->rows,
      .slots = at(run->inbox + run->slots),
      .positions = at(run->inbox + run->positions),
      .tokens = at(run->inbox + run->tokens),
      .coordinates = at(run->inbox + run->coordinates),
      .side = at(run->inbox + run->side),
      .side_width = run->side_width,
      .worker_scratch = at(run->scratch),
      .worker_vectors = run->worker_vectors,
      .values = (vec *)at(run->scratch) + worker_count() * run->worker_vectors,
      .vtcm = vtcm,
      .pacer = &(layer_pacer){0},
  };
  const vec *result = at(run->inbox + run->input);
  const htp_layer *layer = NULL;
  bool thinned = false;
  for (uint32_t i = 0; i < run->layer_count; i++) {
    layer = at(stages[i].layer);
    if (layer->magic != HTP_LAYER_MAGIC) return HTP_STALE_VIEW;
    uint32_t width = layer->input.vectors;
    thinned = i + 1 == run->layer_count && !layer->stateful;
    if (thinned) {
      /* Only the rows that were asked for go through it. The host has listed their positions and tokens after the rest.
       */
      for (uint32_t row = 0; row < run->output_count; row++)
        copy_vectors(job.values + row * width, result + outputs[row] * width, width);
      job.positions += run->rows;
      job.tokens += run->rows;
      job.picked = outputs;
      job.rows = run->output_count;
    } else {
      copy_vectors(job.values, result, job.rows * width);
    }
    run_layer(&job, layer, &stages[i]);
    result = row_of(&job, layer->output, 0);
  }
  for (uint32_t row = 0; row < run->output_count; row++) {
    uint32_t width = layer->output.vectors;
    copy_vectors((vec *)at(run->outbox + HTP_BOX_HEADER_BYTES) + row * width,
                 result + (thinned ? row : outputs[row]) * width, width);
  }
  *(uint32_t *)at(run->outbox) = sequence;
  return maintain_cache(run->outbox, run->outbox_bytes, QURT_CACHE_FLUSH);
}

htp_status copy_spans(htp_address inbox, uint32_t span_count, uint32_t sequence) {
  htp_status status = receive(inbox, HTP_BOX_HEADER_BYTES + span_count * sizeof(htp_span), sequence);
  const htp_span *spans = at(inbox + HTP_BOX_HEADER_BYTES);
  for (uint32_t i = 0; status == HTP_DONE && i < span_count; i++)
    copy_vectors(at(spans[i].to), at(spans[i].from), spans[i].vectors);
  return status;
}
