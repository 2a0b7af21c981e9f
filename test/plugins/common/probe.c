/*
 * A plugin that computes nothing useful but touches every byte that plugin.h promises it, so that a sanitizer sees
 * any request which the common code should have refused. It reports what it was given as facts.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin.h"

static const hx_session *session;
static volatile float sink;

/* Order matters to it, so swapped fields show. */
static uint32_t digest;
static void mix(uint32_t value) { digest = digest * 31 + value; }
static void mix_float(float value) { mix((hx_float_bits){.value = value}.bits); }

static void mix_floats(hx_floats floats, uint64_t promised) {
  for (uint64_t i = 0; i < promised; i++) mix_float(floats.data[i]);
}

/* Writes the last of `promised` floats in a buffer of exactly the value's width. */
static void mix_value(const hx_layer *layer, hx_value value, uint64_t promised) {
  if (value >= layer->value_count) abort();
  volatile float *buffer = malloc(layer->widths[value] * sizeof(float));
  buffer[promised - 1] = 0;
  free((void *)buffer);
  mix(value);
}

static bool mix_weight(const hx_weight *weight) {
  /* From row 1 on, to start inside a range. */
  size_t size = (size_t)(weight->rows - 1) * weight->row_bytes;
  uint8_t *bytes = malloc(size + 1);
  bool read = hx_read_rows(weight, 1, weight->rows - 1, bytes);
  for (size_t i = 0; read && i < size; i++) mix(bytes[i]);
  free(bytes);
  return read;
}

static bool mix_op(const hx_layer *layer, const hx_op *op) {
  const uint32_t *widths = layer->widths;
  mix(op->kind), mix(hx_op_forms(op));
  switch (op->kind) {
    case HX_EMBED: mix_value(layer, op->embed.output, op->embed.weight.columns), mix(op->embed.by_position); break;
    case HX_SIDE: mix_value(layer, op->side.output, op->side.width), mix(op->side.offset); break;
    case HX_NORM:
      mix_value(layer, op->norm.input, op->norm.size);
      mix_value(layer, op->norm.output, widths[op->norm.input]);
      mix(op->norm.centres), mix(op->norm.size);
      mix_floats(op->norm.gain, op->norm.gain.data ? op->norm.size : 0);
      mix_floats(op->norm.bias, op->norm.bias.data ? op->norm.size : 0);
      mix_float(op->norm.epsilon);
      break;
    case HX_ACTIVATION:
      mix_value(layer, op->activation.input, 1);
      mix_value(layer, op->activation.output, widths[op->activation.input]);
      mix(op->activation.activation);
      break;
    case HX_ADD:
      mix_value(layer, op->add.input, 1);
      if (op->add.addend != HX_NO_VALUE) mix_value(layer, op->add.addend, widths[op->add.input]);
      mix_value(layer, op->add.output, widths[op->add.input]);
      mix_float(op->add.scale);
      mix_floats(op->add.bias, op->add.bias.data ? widths[op->add.input] : 0);
      break;
    case HX_MATMUL:
      mix_value(layer, op->matmul.input, op->matmul.weight.columns);
      mix_value(layer, op->matmul.output, op->matmul.weight.rows);
      mix_floats(op->matmul.bias, op->matmul.bias.data ? op->matmul.weight.rows : 0);
      mix(op->matmul.accumulate);
      break;
    case HX_ROPE:
      mix_value(layer, op->rope.value, op->rope.head_size);
      mix(op->rope.head_size), mix(op->rope.halves);
      mix_floats(op->rope.frequencies, op->rope.frequencies.count);
      mix_float(op->rope.magnitude), mix_float(op->rope.temperature), mix(op->rope.period);
      for (uint32_t i = 0; op->rope.axes && i < op->rope.frequencies.count; i++) mix((uint32_t)op->rope.axes[i]);
      break;
    case HX_ATTENTION:
      mix_value(layer, op->attention.query, (uint64_t)op->attention.heads * op->attention.head_size);
      if (op->attention.key != HX_NO_VALUE) {
        mix_value(layer, op->attention.key, (uint64_t)op->attention.kv_heads * op->attention.head_size);
        mix_value(layer, op->attention.value, (uint64_t)op->attention.kv_heads * op->attention.head_size);
      }
      mix_value(layer, op->attention.output, widths[op->attention.query]);
      mix(op->attention.heads), mix(op->attention.kv_heads), mix(op->attention.head_size);
      mix_float(op->attention.scale), mix(op->attention.cache), mix(op->attention.int8);
      mix(op->attention.window), mix(op->attention.length), mix(op->attention.layer);
      break;
    case HX_GLU:
      mix_value(layer, op->glu.gate, 1);
      mix_value(layer, op->glu.input, widths[op->glu.gate]);
      mix_value(layer, op->glu.output, widths[op->glu.gate]);
      mix(op->glu.activation);
      break;
    case HX_CONV:
      mix_value(layer, op->conv.input, 1);
      mix_value(layer, op->conv.output, widths[op->conv.input]);
      mix_floats(op->conv.kernel, (uint64_t)widths[op->conv.input] * op->conv.taps);
      mix(op->conv.taps), mix(op->conv.silu);
      break;
    case HX_DELTA:
      mix_value(layer, op->delta.input, (2ull * op->delta.key_heads + op->delta.value_heads) * op->delta.head_size);
      mix_value(layer, op->delta.alpha, op->delta.value_heads);
      mix_value(layer, op->delta.beta, op->delta.value_heads);
      mix_value(layer, op->delta.output, (uint64_t)op->delta.value_heads * op->delta.head_size);
      mix(op->delta.key_heads), mix(op->delta.value_heads), mix(op->delta.head_size);
      mix_floats(op->delta.decay, op->delta.value_heads);
      mix_floats(op->delta.alpha_bias, op->delta.value_heads);
      mix_float(op->delta.epsilon);
      break;
  }
  return !hx_op_weight(op) || mix_weight(hx_op_weight(op));
}

static bool probe_open(const hx_session *given, hx_capabilities *capabilities) {
  session = given;
  strcpy(capabilities->device, session->binary_hash);
  capabilities->unit = HX_NPU;
  capabilities->ops = session->index == 3 ? HX_PLAIN_OPS : HX_ALL_OPS;
  capabilities->max_top_k = capabilities->max_chain = session->index == 1 ? 1000 : 0;
  capabilities->takes_speculative = capabilities->returns_hidden = session->index == 1;
  capabilities->weight_types = HX_ALL_WEIGHT_TYPES & ~HX_BIT(HX_Q6_K);
  capabilities->memory_bytes = UINT64_C(5) << 32;
  hx_fact("session", session->index);
  return true;
}

static bool probe_load(hx_layer *layer) {
  hx_busy(5, "probing");
  digest = 0;
  for (uint32_t i = 0; i < layer->op_count; i++)
    if (!mix_op(layer, &layer->ops[i])) return hx_fail("layer %s: %s", layer->name, hx_error());
  hx_fact("digest", digest);
  hx_fact("weight_bytes", (int64_t)layer->weight_bytes);
  hx_count("layers", 1);
  return true;
}

static bool probe_drop(hx_layer *layer) { return hx_count("layers", -1), layer != NULL; }

/* Fills all that it is promised room for, for the sanitizer to judge. */
static bool take_options(const hx_run *run, const hx_layer *last) {
  const size_t rows = run->output_count + run->chain;
  if (run->hidden) memset(run->hidden, 0, sizeof(float) * run->rows * last->input_width);
  for (uint32_t i = 0; i < run->speculative_count; i++) sink = (float)run->slots[run->speculative[i] - 1];
  if ((uint32_t)run->positions[run->rows - 1] + run->chain >= session->context) abort();
  for (size_t i = 0; i < rows * run->top_k; i++) run->ids[i] = run->tokens[0];
  if (run->top_k > 0) memset(run->output, 0, sizeof(float) * rows * (run->top_k + 1));
  return run->top_k > 0;
}

/* Returns each row's input, rounded to 16 bits and repeated to the output's width. */
static bool probe_run(const hx_run *run) {
  const hx_layer *first = run->layers[0], *last = run->layers[run->layer_count - 1];
  if (strcmp(first->name, "hang") == 0 && write(STDOUT_FILENO, "hanging\n", 8) > 0) pause();
  for (uint32_t row = 0; row < run->rows; row++) {
    if ((uint32_t)run->slots[row] >= session->slots || (uint32_t)run->positions[row] >= session->context) abort();
    const hx_op *op = first->ops;
    if (op->kind != HX_EMBED) continue;
    if ((uint32_t)(op->embed.by_position ? run->positions : run->tokens)[row] >= op->embed.weight.rows) abort();
  }
  if (first->input_width > 0) sink = run->input[(size_t)run->rows * first->input_width - 1];
  if (run->coordinates) hx_set_counter("coordinate", run->coordinates[HX_AXES * run->rows - 1]);
  if (run->side_width > 0) hx_set_counter("side", (int64_t)run->side[(size_t)run->rows * run->side_width - 1]);
  if (take_options(run, last)) return true;
  for (uint32_t i = 0; i < run->output_count; i++) {
    if ((uint32_t)run->outputs[i] >= run->rows) abort();
    const float *input = run->input + (size_t)run->outputs[i] * first->input_width;
    for (uint32_t column = 0; column < last->output_width; column++) {
      float value = first->input_width > 0 ? input[column % first->input_width] : 0;
      run->output[(size_t)i * last->output_width + column] = hx_half_to_float(hx_float_to_half(value));
    }
  }
  hx_set_counter("step_bytes", (int64_t)first->step_bytes);
  hx_pacer pacer = hx_pacer_start(run->bytes_per_second);
  if (strcmp(first->name, "paced") == 0) hx_pace(&pacer, first->step_bytes);
  return true;
}

static bool probe_copy(hx_layer *const *layers, uint32_t count, uint32_t from, uint32_t to, uint32_t length) {
  if (from >= session->slots || to >= session->slots || from == to || length > session->context) abort();
  return layers[count - 1]->op_count > 0;
}

static bool probe_save(hx_layer *layer, uint32_t op, uint32_t slot, uint32_t length, void *bytes) {
  memset(bytes, (int)(op + slot), hx_op_state_bytes(&layer->ops[op], length));
  return true;
}

static bool probe_restore(hx_layer *layer, uint32_t op, uint32_t slot, uint32_t length, const void *bytes) {
  uint8_t last = ((const uint8_t *)bytes)[hx_op_state_bytes(&layer->ops[op], length) - 1];
  return last == op + slot || hx_fail("op %u got another's state", op);
}

static bool probe_set_power(hx_power mode) { return hx_set_counter("power", mode), true; }

static void probe_diagnose(void) {
  hx_finding(HX_OK, "library", NULL, "found %d", 2);
  hx_finding(HX_PROBLEM, "node", "join the group", "denied");
}

static void probe_idle(void) { hx_count("idles", 1); }

int main(void) {
  static const hx_plugin plugin = {
      .name = "probe",
      .open = probe_open,
      .load = probe_load,
      .drop = probe_drop,
      .run = probe_run,
      .copy = probe_copy,
      .save = probe_save,
      .restore = probe_restore,
      .set_power = probe_set_power,
      .diagnose = probe_diagnose,
      .idle = probe_idle,
      .idle_ms = 20,
  };
  return hx_serve(&plugin);
}
