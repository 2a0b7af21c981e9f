#include "step.h"

#include <string.h>

#include "compile.h"

#define LONGEST_PACE_US 60000000

static shared_buffer inbox, outbox; /* the host writes the first and reads the second, so they never share a line */
static shared_buffer scratch;       /* the DSP's alone */

static uint64_t padded_bytes(uint32_t rows, uint32_t width) {
  return (uint64_t)rows * htp_vectors(width) * HTP_VECTOR_BYTES;
}

/* Where each part of a run goes in the inbox. Positions and tokens are followed by those of the rows to return. */
static htp_run plan_inbox(uint32_t layer_count, uint32_t rows) {
  uint32_t list = (uint32_t)padded_bytes(1, 2 * rows);
  htp_run run = {.layers = HTP_BOX_HEADER_BYTES};
  run.slots = run.layers + (uint32_t)padded_bytes(1, layer_count * sizeof(htp_stage) / sizeof(uint32_t));
  run.positions = run.slots + list;
  run.tokens = run.positions + list;
  run.outputs = run.tokens + list;
  run.coordinates = run.outputs + list;
  run.input = run.coordinates + (uint32_t)padded_bytes(1, HTP_AXES * rows);
  return run;
}

/* Each worker keeps one attention score per position. */
static uint32_t worker_vectors(const hx_session *session) { return htp_vectors(session->context); }

static bool reserve_scratch(const hx_layer *layer, const hx_session *session, uint32_t rows) {
  uint64_t vectors =
      (uint64_t)dsp.workers * worker_vectors(session) + (uint64_t)rows * ((compiled_layer *)layer->user)->row_vectors;
  return buffer_reserve(&scratch, vectors * HTP_VECTOR_BYTES);
}

static bool reserve_outbox(const hx_layer *layer, uint32_t rows) {
  return buffer_reserve(&outbox, HTP_BOX_HEADER_BYTES + padded_bytes(rows, layer->output_width));
}

/* The first columns of the side input, as far as the layer reads them. */
static uint32_t side_columns(const hx_layer *layer) {
  uint32_t end = 0;
  for (const hx_op *op = layer->ops; op < layer->ops + layer->op_count; op++)
    if (op->kind == HX_SIDE && op->side.offset + op->side.width > end) end = op->side.offset + op->side.width;
  return end;
}

/* The cache that the layer shares during this run, or 0. */
static htp_address shared_cache(const hx_layer *layer) {
  for (const hx_op *op = layer->ops; op < layer->ops + layer->op_count; op++)
    if (op->kind == HX_ATTENTION && op->attention.cache == HX_SHARED_CACHE)
      return ((const compiled_layer *)op->attention.owner->user)->ops[op->attention.owner_op].state;
  return 0;
}

bool step_prepare(const hx_layer *layer, const hx_session *session) {
  /* An output head gets few rows. A run that brings it more makes its own room. */
  uint32_t rows = layer->is_head && session->max_outputs < session->max_rows ? session->max_outputs : session->max_rows;
  uint64_t inbox_bytes = plan_inbox(HX_MAX_LAYERS, session->max_rows).input +
                         padded_bytes(session->max_rows, layer->input_width) +
                         padded_bytes(session->max_rows, side_columns(layer));
  return buffer_reserve(&inbox, inbox_bytes) && reserve_outbox(layer, rows) && reserve_scratch(layer, session, rows);
}

bool step_release(void) { return buffer_release(&inbox) && buffer_release(&outbox) && buffer_release(&scratch); }

static bool open_inbox(void) {
  if (!buffer_begin(&inbox, HOST_WRITES)) return false;
  *(uint32_t *)inbox.host = dsp.sequence + 1;
  return true;
}

static void write_list(uint32_t offset, const int32_t *per_row, const hx_run *run) {
  int32_t *list = (int32_t *)(inbox.host + offset);
  memcpy(list, per_row, run->rows * sizeof *list);
  for (uint32_t i = 0; i < run->output_count; i++) list[run->rows + i] = per_row[run->outputs[i]];
}

static bool fill_inbox(const hx_run *run, const htp_run *plan) {
  if (!open_inbox()) return false;
  htp_stage *stages = (htp_stage *)(inbox.host + plan->layers);
  for (uint32_t i = 0; i < run->layer_count; i++) {
    uint64_t paced_us = run->bytes_per_second ? run->layers[i]->step_bytes * 1000000 / run->bytes_per_second : 0;
    stages[i].layer = ((compiled_layer *)run->layers[i]->user)->weights.dsp;
    stages[i].cache = shared_cache(run->layers[i]);
    stages[i].paced_us = paced_us < LONGEST_PACE_US ? (uint32_t)paced_us : LONGEST_PACE_US;
    uint64_t us_per_mib = paced_us ? ((uint64_t)stages[i].paced_us << 20) / run->layers[i]->step_bytes : 0;
    stages[i].us_per_mib = us_per_mib < UINT32_MAX ? (uint32_t)us_per_mib : UINT32_MAX;
  }
  write_list(plan->slots, run->slots, run);
  write_list(plan->positions, run->positions, run);
  write_list(plan->tokens, run->tokens, run);
  if (run->output_count > 0) memcpy(inbox.host + plan->outputs, run->outputs, run->output_count * sizeof *run->outputs);
  int32_t *coordinates = (int32_t *)(inbox.host + plan->coordinates);
  for (uint32_t i = 0; i < HTP_AXES * run->rows; i++)
    coordinates[i] = run->coordinates ? run->coordinates[i] : run->positions[i / HTP_AXES];
  size_t width = run->layers[0]->input_width;
  for (uint32_t row = 0; width > 0 && row < run->rows; row++)
    memcpy(inbox.host + plan->input + padded_bytes(row, (uint32_t)width), run->input + row * width,
           width * sizeof(float));
  for (size_t row = 0, columns = plan->side_width; columns > 0 && row < run->rows; row++)
    memcpy((float *)(inbox.host + plan->side) + row * columns, run->side + row * run->side_width,
           columns * sizeof(float));
  return buffer_end(&inbox, HOST_WRITES);
}

static bool empty_outbox(const hx_run *run) {
  if (!buffer_begin(&outbox, HOST_READS)) return false;
  if (*(uint32_t *)outbox.host != dsp.sequence)
    return hx_fail(
        "the DSP's result is stale in a shared buffer, so cache maintenance does not work; see docs/bring-up.md");
  size_t width = run->layers[run->layer_count - 1]->output_width;
  for (uint32_t row = 0; row < run->output_count; row++)
    memcpy(run->output + row * width, outbox.host + HTP_BOX_HEADER_BYTES + padded_bytes(row, (uint32_t)width),
           width * sizeof(float));
  return buffer_end(&outbox, HOST_READS);
}

static uint32_t wanted_vtcm_bytes(const hx_run *run) {
  uint32_t most = 0;
  for (uint32_t i = 0; i < run->layer_count && run->rows > HTP_BATCH; i++) {
    const compiled_layer *compiled = run->layers[i]->user;
    if (compiled->vtcm_bytes > most) most = compiled->vtcm_bytes;
  }
  return most < dsp.chip_vtcm_bytes ? most : dsp.chip_vtcm_bytes;
}

bool step_run(const hx_run *run, const hx_session *session, htp_vote vote) {
  const hx_layer *last = run->layers[run->layer_count - 1];
  for (uint32_t i = 0; i < run->layer_count; i++) {
    bool thinned = run->layers[i] == last && last->row_wise;
    if (!reserve_scratch(run->layers[i], session, thinned ? run->output_count : run->rows)) return false;
  }
  if (!reserve_outbox(last, run->output_count)) return false;

  htp_run plan = plan_inbox(run->layer_count, run->rows);
  for (uint32_t i = 0; i < run->layer_count; i++)
    if (side_columns(run->layers[i]) > plan.side_width) plan.side_width = side_columns(run->layers[i]);
  plan.side = plan.input + (uint32_t)padded_bytes(run->rows, run->layers[0]->input_width);
  plan.inbox_bytes = plan.side + (uint32_t)padded_bytes(run->rows, plan.side_width);
  if (!buffer_reserve(&inbox, plan.inbox_bytes)) return false;
  plan.inbox = inbox.dsp;
  plan.outbox = outbox.dsp;
  plan.outbox_bytes = HTP_BOX_HEADER_BYTES + (uint32_t)padded_bytes(run->output_count, last->output_width);
  plan.scratch = scratch.dsp;
  plan.worker_vectors = worker_vectors(session);
  plan.layer_count = run->layer_count;
  plan.rows = run->rows;
  plan.output_count = run->output_count;
  plan.vtcm_bytes = wanted_vtcm_bytes(run);
  plan.vote = vote;

  htp_reply reply;
  if (!fill_inbox(run, &plan) || !session_call(HTP_RUN, (htp_request){.run = plan}, &reply, "running layers"))
    return false;
  hx_count("runs_short_of_vtcm", reply.vtcm_bytes < plan.vtcm_bytes);
  hx_set_counter("staged_products", reply.staged_products);
  hx_set_counter("matrix_slices", reply.matrix_slices);
  hx_set_counter("refused_votes", reply.refused_votes);
  return empty_outbox(run);
}

uint32_t used_tiles(const htp_op *op, uint32_t length) {
  return htp_vectors(length) < op->attention.head_tiles ? htp_vectors(length) : op->attention.head_tiles;
}

state_parts used_parts(const htp_op *op, uint32_t length) {
  if (op->kind != HTP_ATTENTION) return (state_parts){op->slot_vectors > 0, op->slot_vectors};
  uint32_t tile_vectors = htp_cache_tile_vectors(op->attention.head_size);
  return (state_parts){op->attention.shared ? 0 : op->attention.kv_heads, used_tiles(op, length) * tile_vectors};
}

static htp_address part_address(const htp_op *op, uint32_t slot, uint32_t part, state_parts parts) {
  return op->state + (slot * op->slot_vectors + part * (op->slot_vectors / parts.count)) * HTP_VECTOR_BYTES;
}

static htp_span *open_spans(uint32_t count) {
  if (!buffer_reserve(&inbox, HTP_BOX_HEADER_BYTES + count * sizeof(htp_span)) || !open_inbox()) return NULL;
  return (htp_span *)(inbox.host + HTP_BOX_HEADER_BYTES);
}

static bool send_spans(uint32_t count, htp_vote vote) {
  return buffer_end(&inbox, HOST_WRITES) &&
         session_call(HTP_COPY, (htp_request){.copy = {inbox.dsp, count, vote}}, NULL, "copying a sequence");
}

/* Lists what a copy between slots moves, into `spans` unless that is null, and counts it. */
static uint32_t list_spans(hx_layer *const *layers, uint32_t layer_count, uint32_t from, uint32_t to, uint32_t length,
                           htp_span *spans) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < layer_count; i++) {
    const htp_op *ops = ((compiled_layer *)layers[i]->user)->ops;
    for (const htp_op *op = ops; op < ops + layers[i]->op_count; op++) {
      state_parts parts = used_parts(op, length);
      for (uint32_t part = 0; spans && part < parts.count; part++)
        *spans++ = (htp_span){part_address(op, to, part, parts), part_address(op, from, part, parts), parts.vectors};
      count += parts.count;
    }
  }
  return count;
}

bool step_copy(hx_layer *const *layers, uint32_t layer_count, uint32_t from, uint32_t to, uint32_t length,
               htp_vote vote) {
  uint32_t count = list_spans(layers, layer_count, from, to, length, NULL);
  if (count == 0) return true;
  htp_span *spans = open_spans(count);
  return spans && send_spans(list_spans(layers, layer_count, from, to, length, spans), vote);
}

bool step_transfer(const htp_op *op, uint32_t slot, state_parts parts, htp_address packed, bool from_slot,
                   htp_vote vote) {
  htp_span *spans = open_spans(parts.count);
  for (uint32_t part = 0; spans && part < parts.count; part++, packed += parts.vectors * HTP_VECTOR_BYTES) {
    htp_address own = part_address(op, slot, part, parts);
    spans[part] = (htp_span){from_slot ? packed : own, from_slot ? own : packed, parts.vectors};
  }
  return spans && send_spans(parts.count, vote);
}
