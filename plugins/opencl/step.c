/* A run is one sequence of commands with one wait at its end. */
#include "step.h"

#include <stdlib.h>

#include "choice.h"
#include "kernels/layout.h"
#include "ops.h"
#include "tuner.h"

workspace work;
static step_row *host_tables; /* max_rows for all rows, then as many for the requested ones */
static kernel *gather;

buffer *value_buffer(const hx_layer *layer, hx_value value) {
  return value == (layer->input == HX_NO_VALUE ? layer->output : layer->input) ? &work.residual : &work.values[value];
}

static uint64_t float_bytes(uint32_t rows, uint32_t width) { return (uint64_t)rows * width * sizeof(float); }

static bool reserve_values(const hx_layer *layer, uint32_t rows) {
  for (hx_value value = 0; value < layer->value_count; value++)
    if (!buffer_reserve(value_buffer(layer, value), float_bytes(rows, layer->widths[value]), "a layer's activations"))
      return false;
  return true;
}

bool workspace_reserve(const hx_layer *layer) {
  /* An output head only ever sees the requested rows, and logits for a whole chunk would be vast. */
  const uint32_t rows = layer->is_head ? smaller(session.max_outputs, session.max_rows) : session.max_rows;
  const size_t table_bytes = session.max_rows * sizeof(step_row);
  gather = kernel_named("gather");
  if (!host_tables && !(host_tables = malloc(2 * table_bytes))) return fail_for_memory();
  return reserve_values(layer, rows) && (!layer->is_head || choice_reserve(layer, rows)) &&
         buffer_reserve(&work.residual, float_bytes(session.max_rows, layer->input_width), "the residual") &&
         buffer_reserve(&work.spare, layer->row_wise ? float_bytes(rows, layer->input_width) : 0, "the residual") &&
         buffer_reserve(&work.all_rows, table_bytes, "a table of rows") &&
         buffer_reserve(&work.requested_rows, table_bytes, "a table of rows");
}

bool side_reserve(uint32_t width) {
  return buffer_reserve(&work.side, float_bytes(session.max_rows, width), "the side input");
}

void workspace_release(void) {
  buffer *singles[] = {&work.residual, &work.spare, &work.staged, &work.attention_segments, &work.rounded_queries,
                       &work.peaks, &work.top_values, &work.top_ids, &work.all_rows, &work.requested_rows, &work.side};
  for (size_t i = 0; i < COUNT(work.uncached); i++) buffer_release(&work.uncached[i]);
  for (size_t i = 0; i < COUNT(singles); i++) buffer_release(singles[i]);
  for (size_t i = 0; i < HX_MAX_VALUES; i++) buffer_release(&work.values[i]);
  free(host_tables);
  host_tables = NULL;
}

/* Starts on the run's rows listed in `chosen`, or on all of them. */
static bool begin(step *now, const hx_run *run, const int32_t *chosen) {
  step_row *table = host_tables + (chosen ? session.max_rows : 0);
  *now = (step){.table = chosen ? &work.requested_rows : &work.all_rows,
                .rows = chosen ? run->output_count : run->rows,
                .pacer = now->pacer};
  for (uint32_t i = 0, speculative = 0; i < now->rows; i++) {
    const int32_t source = chosen ? chosen[i] : (int32_t)i;
    table[i] = (step_row){run->slots[source], run->positions[source], run->tokens[source], source, 0, 0, 0, {0}};
    for (int axis = 0; axis < HX_AXES; axis++)
      table[i].coordinates[axis] = run->coordinates ? run->coordinates[HX_AXES * source + axis] : table[i].position;
    if (i == 0 || table[i].slot != table[i - 1].slot) table[now->spans++].span_first = (int)i;
    if (speculative < run->speculative_count && run->speculative[speculative] == source) {
      table[now->spans - 1].span_speculative++;
      speculative++;
    }
    now->longest_span = larger(now->longest_span, (uint32_t)++table[now->spans - 1].span_rows);
    now->longest_sequence = larger(now->longest_sequence, (uint32_t)table[i].position + 1);
  }
  return buffer_write(now->table, 0, now->rows * sizeof *table, table);
}

static bool keep_requested_rows(step *now, const hx_run *run, uint32_t width) {
  if (!begin(now, run, run->outputs)) return false;
  return width == 0 || (LAUNCH(gather, lanes_for(width, now->rows), MEM(&work.residual), MEM(&work.spare),
                               MEM(now->table), U32(true), U32(width), U32(width)) &&
                        buffer_copy(&work.spare, 0, &work.residual, 0, float_bytes(now->rows, width)));
}

/* One read for each run of neighbouring rows. */
static bool read_outputs(const step *now, const hx_run *run, const hx_layer *last) {
  const buffer *result = value_buffer(last, last->output);
  const size_t row_bytes = float_bytes(1, last->output_width);
  if (now->rows == run->output_count) return buffer_read(result, 0, now->rows * row_bytes, run->output);
  for (uint32_t first = 0, end; first < run->output_count; first = end) {
    for (end = first + 1; end < run->output_count && run->outputs[end] == run->outputs[end - 1] + 1;) end++;
    if (!buffer_read(result, (size_t)run->outputs[first] * row_bytes, (end - first) * row_bytes,
                     (char *)run->output + first * row_bytes))
      return false;
  }
  return true;
}

/* Drivers hold commands back until a flush. This one lets the device work while we enqueue, or sleep off the rate. */
bool step_pace(step *now, uint64_t bytes) {
  if (!cl_check(cl.Flush(device.queue), "start its work")) return false;
  now->unsent_ns = 0;
  hx_pace(now->pacer, bytes);
  now->unpaced_bytes -= bytes;
  return true;
}

bool step_budget(step *now, double ns) {
  if (now->unsent_ns > 0 && now->unsent_ns + ns > LONGEST_LAUNCH_NS && !step_pace(now, 0)) return false;
  now->unsent_ns += ns;
  return true;
}

static bool enqueue_layer(step *now, const hx_layer *layer, bool is_last) {
  now->layer = layer;
  now->unpaced_bytes = layer->step_bytes;
  /* This allocates only for an output head that has a successor. */
  if (!reserve_values(layer, now->rows) || !ops_enqueue(now)) return false;
  const buffer *result = value_buffer(layer, layer->output);
  if (!is_last && result != &work.residual &&
      !buffer_copy(result, 0, &work.residual, 0, float_bytes(now->rows, layer->output_width)))
    return false;
  return step_pace(now, now->unpaced_bytes);
}

/* Every layer but the last. */
static bool enqueue_body(step *now, const hx_run *run) {
  for (uint32_t i = 0; i + 1 < run->layer_count; i++)
    if (!enqueue_layer(now, run->layers[i], false)) return false;
  return true;
}

/* The device picks each row's token, so the host enqueues the whole chain without a wait. */
static bool enqueue_chain(step *now, const hx_run *run, const hx_layer *head) {
  for (uint32_t link = 1; link <= run->chain; link++) {
    *now = (step){.table = &work.all_rows,
                  .rows = 1,
                  .spans = 1,
                  .longest_span = 1,
                  .longest_sequence = (uint32_t)run->positions[run->rows - 1] + link + 1,
                  .pacer = now->pacer};
    if (!choice_feed_back(run, head, link - 1, now->table) || !enqueue_body(now, run) ||
        !enqueue_layer(now, head, true) || !choice_enqueue(run, head, link))
      return false;
  }
  return true;
}

static bool enqueue_split(const hx_run *run) {
  const hx_layer *last = run->layers[run->layer_count - 1];
  hx_pacer pacer = hx_pacer_start(run->bytes_per_second);
  step now = {.pacer = &pacer};
  work.side_width = run->side_width;
  if (!begin(&now, run, NULL) || !side_reserve(run->side_width) ||
      !buffer_write(&work.side, 0, float_bytes(run->rows, run->side_width), run->side) ||
      !buffer_write(&work.residual, 0, float_bytes(run->rows, run->layers[0]->input_width), run->input) ||
      !enqueue_body(&now, run))
    return false;
  if (run->hidden && !buffer_read(&work.residual, 0, float_bytes(run->rows, last->input_width), run->hidden))
    return false;
  if (last->row_wise && run->output_count < run->rows) {
    if (run->output_count == 0) return true;
    if (!keep_requested_rows(&now, run, last->input_width)) return false;
  }
  if (!enqueue_layer(&now, last, true)) return false;
  if (run->top_k == 0) return read_outputs(&now, run, last);
  return choice_enqueue(run, last, 0) && enqueue_chain(&now, run, last) && choice_read(run);
}

bool step_run(const hx_run *run) {
  if (enqueue_split(run)) return device_wait();
  cl.Finish(device.queue); /* commands may still point into the request */
  return false;
}
