/* Answers one request: checks it against the session and the loaded layers, then calls the plugin. */
#include <limits.h>
#include <stdio.h>

#include "run-check.h"
#include "wire.h"

#define MAX_SESSION_SIZE (UINT32_C(1) << 24)

static bool is_open;
static hx_session session;
static hx_capabilities capabilities;
static hx_layer *layers[HX_MAX_LAYERS];

static bool is_within(uint32_t size, uint32_t most) { return size >= 1 && size <= most; }

static bool answer_open(const hx_plugin *plugin, hx_reader *request, hx_writer *reply) {
  static char cache_folder[PATH_MAX], binary_hash[65];
  if (is_open) return hx_fail("the session is already open");
  session.index = hx_read_u32(request);
  session.context = hx_read_u32(request);
  session.slots = hx_read_u32(request);
  session.max_rows = hx_read_u32(request);
  session.max_outputs = hx_read_u32(request);
  session.threads = hx_read_u32(request);
  session.float_activations = hx_read_u32(request);
  snprintf(cache_folder, sizeof cache_folder, "%s", hx_read_string(request));
  snprintf(binary_hash, sizeof binary_hash, "%s", hx_read_string(request));
  session.cache_folder = cache_folder;
  session.binary_hash = binary_hash;
  if (!hx_read_end(request)) return false;
  if (!is_within(session.context, MAX_SESSION_SIZE) || !is_within(session.max_rows, MAX_SESSION_SIZE) ||
      !is_within(session.max_outputs, MAX_SESSION_SIZE) || !is_within(session.slots, HX_MAX_SLOTS))
    return hx_fail("the session's context, slots or rows are out of range");

  capabilities = (hx_capabilities){.max_rows = session.max_rows, .max_slots = session.slots};
  hx_forget_facts();
  if (!plugin->open(&session, &capabilities)) return false;
  is_open = true;
  hx_write_string(reply, plugin->name);
  hx_write_string(reply, capabilities.device);
  hx_write_u32(reply, capabilities.unit);
  hx_write_u32(reply, capabilities.emulated);
  hx_write_u32(reply, capabilities.ops);
  hx_write_u32(reply, capabilities.weight_types);
  hx_write_u64(reply, capabilities.memory_bytes);
  hx_write_u32(reply, capabilities.max_rows);
  hx_write_u32(reply, capabilities.max_slots);
  hx_write_u32(reply, capabilities.max_top_k);
  hx_write_u32(reply, capabilities.max_chain);
  hx_write_u32(reply, capabilities.takes_speculative);
  hx_write_u32(reply, capabilities.returns_hidden);
  hx_write_u32(reply, capabilities.shares_weights);
  hx_write_facts(reply);
  return true;
}

static bool can_load(const hx_layer *layer) {
  if (layers[layer->id]) return hx_fail("layer %s is already loaded", layer->name);
  for (uint32_t i = 0; i < layer->op_count; i++) {
    const hx_weight *weight = hx_op_weight(&layer->ops[i]);
    if (hx_op_forms(&layer->ops[i]) & ~capabilities.ops)
      return hx_fail("layer %s has an op that this plugin does not run", layer->name);
    if (weight && !(capabilities.weight_types & HX_BIT(weight->type)))
      return hx_fail("%s has a weight type that this plugin does not run", weight->name);
  }
  return true;
}

static bool answer_load(const hx_plugin *plugin, hx_reader *request, hx_writer *reply) {
  hx_layer *layer = hx_parse_layer(request);
  if (!layer) return false;
  hx_forget_facts();
  if (!can_load(layer) || !plugin->load(layer)) return hx_free_layer(layer), false;
  layers[layer->id] = layer;
  hx_write_facts(reply);
  return true;
}

static hx_layer *loaded(uint32_t id) {
  if (id < HX_MAX_LAYERS && layers[id]) return layers[id];
  return hx_fail("the layer with id %u is not loaded", id), NULL;
}

static bool drop(const hx_plugin *plugin, hx_layer *layer) {
  bool dropped = plugin->drop(layer);
  layers[layer->id] = NULL;
  hx_free_layer(layer);
  return dropped;
}

static bool answer_drop(const hx_plugin *plugin, hx_reader *request) {
  hx_layer *layer = loaded(hx_read_u32(request));
  return hx_read_end(request) && layer && drop(plugin, layer);
}

static bool find_owner(const hx_layer *layer, hx_op *op) {
  const hx_layer *owner = op->attention.owner = layers[op->attention.layer];
  for (uint32_t i = 0; owner && i < owner->op_count; i++) {
    const hx_op *own = &owner->ops[op->attention.owner_op = i];
    if (own->kind == HX_ATTENTION && own->attention.cache == HX_OWN_CACHE &&
        own->attention.kv_heads == op->attention.kv_heads && own->attention.head_size == op->attention.head_size &&
        own->attention.int8 == op->attention.int8 && own->attention.window == op->attention.window)
      return true;
  }
  return hx_fail("layer %s shares the cache of a layer that is not loaded, or has another shape", layer->name);
}

static bool check_split(uint32_t first, uint32_t last) {
  if (first > last) return hx_fail("the split ends before it starts");
  for (uint32_t id = first; id <= last; id++) {
    if (!loaded(id)) return false;
    if (id > first && layers[id]->input_width != layers[id - 1]->output_width)
      return hx_fail("layer %s does not take what layer %s gives", layers[id]->name, layers[id - 1]->name);
    for (hx_op *op = layers[id]->ops; op < layers[id]->ops + layers[id]->op_count; op++)
      if (op->kind == HX_ATTENTION && op->attention.cache == HX_SHARED_CACHE && !find_owner(layers[id], op))
        return false;
  }
  return true;
}

/* Rows of one slot share a pass over its state, as all rows share one over the weights. */
static uint64_t bytes_read(const hx_run *run, const hx_layer *layer) {
  uint64_t bytes = layer->weight_bytes;
  for (uint32_t row = 0; !layer->row_wise && row < run->rows; row++) {
    if (row + 1 < run->rows && run->slots[row + 1] == run->slots[row]) continue;
    for (const hx_op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
      const bool is_shared = op->kind == HX_ATTENTION && op->attention.cache == HX_SHARED_CACHE;
      const hx_op *holder = is_shared ? &op->attention.owner->ops[op->attention.owner_op] : op;
      const uint64_t saved = hx_op_state_bytes(holder, (uint32_t)run->positions[row] + 1);
      /* An int8 head has a byte for each half that is saved, and a float. */
      const bool is_int8 = op->kind == HX_ATTENTION && op->attention.int8;
      bytes += is_int8 ? saved / 2 + 2 * saved / op->attention.head_size : saved;
    }
  }
  return bytes;
}

/* Appends an array of 4-byte elements, and returns where they start: the reply moves as it grows. */
static size_t leave_room(hx_writer *reply, uint64_t count) {
  hx_write_u32(reply, (uint32_t)count);
  const size_t start = reply->length;
  hx_write_space(reply, 4 * count);
  return start;
}

static bool leave_room_for_results(hx_run *run, bool wants_hidden, hx_writer *reply) {
  const hx_layer *last = run->layers[run->layer_count - 1];
  const uint64_t rows = (uint64_t)run->output_count + run->chain, hidden_rows = wants_hidden ? run->rows : 0;
  const size_t output = leave_room(reply, rows * (run->top_k > 0 ? run->top_k + 1 : last->output_width));
  const size_t ids = leave_room(reply, rows * run->top_k);
  const size_t hidden = leave_room(reply, hidden_rows * last->input_width);
  if (reply->bad) return hx_fail("no memory for %u rows of output", run->output_count);
  run->output = (float *)(reply->bytes + output);
  if (run->top_k > 0) run->ids = (int32_t *)(reply->bytes + ids);
  if (wants_hidden) run->hidden = (float *)(reply->bytes + hidden);
  return true;
}

static bool answer_run(const hx_plugin *plugin, hx_reader *request, hx_writer *reply) {
  uint32_t first = hx_read_u32(request), last = hx_read_u32(request), positions, tokens, coordinates, inputs, sides;
  hx_run run = {.bytes_per_second = hx_read_u64(request)};
  run.top_k = hx_read_u32(request);
  run.chain = hx_read_u32(request);
  const bool wants_hidden = hx_read_u32(request);
  run.slots = hx_read_array(request, sizeof(int32_t), &run.rows);
  run.positions = hx_read_array(request, sizeof(int32_t), &positions);
  run.tokens = hx_read_array(request, sizeof(int32_t), &tokens);
  run.coordinates = hx_read_array(request, sizeof(int32_t), &coordinates);
  run.outputs = hx_read_array(request, sizeof(int32_t), &run.output_count);
  run.speculative = hx_read_array(request, sizeof(int32_t), &run.speculative_count);
  run.input = hx_read_array(request, sizeof(float), &inputs);
  run.side = hx_read_array(request, sizeof(float), &sides);
  if (!hx_read_end(request) || !check_split(first, last)) return false;
  run.layers = &layers[first];
  run.layer_count = last - first + 1;
  const hx_layer *end = layers[last];
  if (!is_within(run.rows, session.max_rows) || (end->is_head && run.output_count > session.max_outputs))
    return hx_fail("%u rows with %u outputs do not fit the session", run.rows, run.output_count);
  if (positions != run.rows || tokens != run.rows || inputs != (uint64_t)run.rows * layers[first]->input_width ||
      (coordinates > 0 && coordinates != HX_AXES * run.rows) || sides % run.rows != 0)
    return hx_fail("the request's arrays disagree on the number of rows");
  if (coordinates == 0) run.coordinates = NULL;
  run.side_width = sides / run.rows;
  if (!hx_check_run(&run, &session, &capabilities, wants_hidden)) return false;
  uint32_t ops = 0;
  for (uint32_t id = first; id <= last; id++) {
    ops += layers[id]->op_count;
    layers[id]->step_bytes = bytes_read(&run, layers[id]);
  }

  if (!leave_room_for_results(&run, wants_hidden, reply) || !plugin->run(&run)) return false;
  hx_count("runs", 1);
  hx_count("ops", ops * (1 + (int64_t)run.chain));
  hx_write_counters(reply);
  return true;
}

static bool check_span(uint32_t slot, uint32_t length) {
  return (slot < session.slots && length <= session.context) ||
         hx_fail("slot %u, length %u is outside the session", slot, length);
}

static bool answer_copy(const hx_plugin *plugin, hx_reader *request) {
  uint32_t from = hx_read_u32(request), to = hx_read_u32(request), length = hx_read_u32(request);
  if (!hx_read_end(request) || !check_span(from, length) || !check_span(to, length)) return false;
  hx_layer *present[HX_MAX_LAYERS];
  uint32_t count = 0;
  for (uint32_t id = 0; id < HX_MAX_LAYERS; id++)
    if (layers[id]) present[count++] = layers[id];
  return from == to || count == 0 || plugin->copy(present, count, from, to, length);
}

static bool answer_save(const hx_plugin *plugin, hx_reader *request, hx_writer *reply) {
  hx_layer *layer = loaded(hx_read_u32(request));
  uint32_t slot = hx_read_u32(request), length = hx_read_u32(request);
  if (!hx_read_end(request) || !layer || !check_span(slot, length)) return false;
  for (uint32_t i = 0; i < layer->op_count; i++) {
    if (!hx_op_is_stateful(&layer->ops[i])) continue;
    uint64_t size = hx_op_state_bytes(&layer->ops[i], length);
    hx_write_u32(reply, layer->ops[i].kind == HX_ATTENTION ? HX_F16 : HX_F32);
    hx_write_u32(reply, (uint32_t)size);
    void *bytes = hx_write_space(reply, size);
    if (!bytes) return hx_fail("no memory for the state of layer %s", layer->name);
    if (size > 0 && !plugin->save(layer, i, slot, length, bytes)) return false;
  }
  return true;
}

static bool answer_restore(const hx_plugin *plugin, hx_reader *request) {
  hx_layer *layer = loaded(hx_read_u32(request));
  uint32_t slot = hx_read_u32(request), length = hx_read_u32(request);
  if (!layer || !check_span(slot, length)) return false;
  const void *states[HX_MAX_OPS] = {NULL};
  for (uint32_t i = 0; i < layer->op_count; i++) {
    if (!hx_op_is_stateful(&layer->ops[i])) continue;
    uint32_t type = hx_read_u32(request), size;
    const void *bytes = hx_read_array(request, 1, &size);
    bool type_fits = type == (layer->ops[i].kind == HX_ATTENTION ? HX_F16 : HX_F32);
    if (!type_fits || size != hx_op_state_bytes(&layer->ops[i], length))
      return hx_fail("the state does not fit layer %s", layer->name);
    if (size > 0) states[i] = bytes;
  }
  if (!hx_read_end(request)) return false;
  for (uint32_t i = 0; i < layer->op_count; i++)
    if (states[i] && !plugin->restore(layer, i, slot, length, states[i])) return false;
  return true;
}

static bool answer_set_power(const hx_plugin *plugin, hx_reader *request) {
  uint32_t mode = hx_read_u32(request);
  if (!hx_read_end(request)) return false;
  return mode <= HX_POWER_LOW_POWER_SAVER ? plugin->set_power((hx_power)mode) : hx_fail("unknown power mode %u", mode);
}

bool hx_answer(const hx_plugin *plugin, uint32_t type, hx_reader *request, hx_writer *reply) {
  if (type == HX_FRAME_DIAGNOSE) return hx_write_findings(reply, plugin->diagnose), true;
  if (type == HX_FRAME_OPEN) return answer_open(plugin, request, reply);
  if (!is_open) return hx_fail("the session is not open");
  switch (type) {
    case HX_FRAME_LOAD: return answer_load(plugin, request, reply);
    case HX_FRAME_DROP: return answer_drop(plugin, request);
    case HX_FRAME_RUN: return answer_run(plugin, request, reply);
    case HX_FRAME_COPY: return answer_copy(plugin, request);
    case HX_FRAME_SAVE: return answer_save(plugin, request, reply);
    case HX_FRAME_RESTORE: return answer_restore(plugin, request);
    case HX_FRAME_SET_POWER: return answer_set_power(plugin, request);
    default: return hx_fail("unknown request type %u", type);
  }
}

void hx_end_session(const hx_plugin *plugin) {
  for (uint32_t id = 0; id < HX_MAX_LAYERS; id++)
    if (layers[id]) drop(plugin, layers[id]);
  if (is_open && plugin->close) plugin->close();
  is_open = false;
}
