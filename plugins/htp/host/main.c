/* The htp plugin: layers on the Hexagon DSP's vector units. It computes nothing itself. See docs/htp.md. */
#include <stdio.h>

#include "compile.h"
#include "diagnose.h"
#include "fastrpc.h"
#include "repack.h"
#include "state.h"
#include "step.h"

/* Of about 3.5 GB of addresses. The inbox, the outbox and the scratch take the rest. */
#define SESSION_BYTES UINT64_C(3300000000)
#define IDLE_MS 1000
/* All that the text families need. */
#define DECODER_OPS                                                                                              \
  (HX_PLAIN_OPS | HX_BIT(HX_ACTIVATION) | HX_BIT(HX_ADD) | HX_BIT(HX_SIDE) | HX_BIT(HX_GAINLESS_NORM) |          \
   HX_BIT(HX_TEMPERATURE_ROPE) | HX_BIT(HX_WINDOW_ATTENTION) | HX_BIT(HX_SHARED_ATTENTION) |                     \
   HX_BIT(HX_LINEAR_GLU) | HX_BIT(HX_LINEAR_CONV) | HX_BIT(HX_WITH_GELU) | HX_BIT(HX_WITH_TANH) |             \
   HX_BIT(HX_MULTI_AXIS_ROPE))

/* Voltage corners in HAP's numbering, for the core and the bus alike, and how long waking from sleep may take. */
static const htp_vote VOTES[] = {
    [HX_POWER_BURST] = {255, 40},           [HX_POWER_SUSTAINED_HIGH_PERFORMANCE] = {6, 100},
    [HX_POWER_HIGH_PERFORMANCE] = {6, 100}, [HX_POWER_BALANCED] = {5, 1000},
    [HX_POWER_LOW_BALANCED] = {4, 1000},    [HX_POWER_HIGH_POWER_SAVER] = {3, 1000},
    [HX_POWER_POWER_SAVER] = {2, 1000},     [HX_POWER_LOW_POWER_SAVER] = {1, 1000},
};

static const hx_session *session;
static hx_power power = HX_POWER_BALANCED;
static uint32_t loaded_layers;
static bool voting;

static bool open_session(const hx_session *options, hx_capabilities *capabilities) {
  session = options;
  if (!session_open(session->index)) return false;
  snprintf(capabilities->device, sizeof capabilities->device, "Hexagon v%x, %u HVX units, %u KiB VTCM, session %u%s%s",
           dsp.architecture, dsp.workers, dsp.vtcm_bytes >> 10, session->index,
           dsp.domain == FASTRPC_CDSP1 ? " on cdsp1" : "", emulator_wanted() ? ", emulated by qemu-hexagon" : "");
  capabilities->unit = HX_NPU;
  capabilities->emulated = emulator_wanted();
  capabilities->ops = DECODER_OPS;
  capabilities->weight_types = HTP_WEIGHT_TYPES;
  capabilities->memory_bytes = SESSION_BYTES;
  hx_fact("vtcm_bytes", dsp.vtcm_bytes);
  hx_fact("hvx_units", dsp.workers);
  hx_fact("max_sessions", MAX_SESSIONS);
  hx_fact("rounds_buffers", 1);
  return true;
}

static bool drop(hx_layer *layer) {
  return release_layer(layer->user) && (--loaded_layers > 0 || (step_release() && state_release()));
}

static bool load(hx_layer *layer) {
  const compiled_layer *compiled = layer->user = compile_layer(layer, session);
  if (!compiled) return false;
  loaded_layers++;
  if (!step_prepare(layer, session)) {
    drop(layer);
    return false;
  }
  hx_fact("vtcm_overflow_bytes", compiled->vtcm_bytes > dsp.vtcm_bytes ? compiled->vtcm_bytes - dsp.vtcm_bytes : 0);
  return true;
}

/* The vote travels with the work, so it costs no call of its own and an idle DSP stays slow. */
static htp_vote vote(void) {
  voting = true;
  return VOTES[power];
}

static bool run(const hx_run *request) { return step_run(request, session, vote()); }

static bool copy(hx_layer *const *layers, uint32_t layer_count, uint32_t from, uint32_t to, uint32_t length) {
  return step_copy(layers, layer_count, from, to, length, vote());
}

static bool save(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, void *bytes) {
  return save_state(layer, op_index, slot, length, bytes, vote());
}

static bool restore(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, const void *bytes) {
  return restore_state(layer, op_index, slot, length, bytes, vote());
}

static bool set_power(hx_power mode) {
  power = mode;
  return true;
}

/* If the DSP has failed, the next request finds that out and has somebody to tell. */
static void rest(void) {
  if (voting) session_call(HTP_REST, (htp_request){0}, NULL, "releasing its power vote");
  voting = false;
}

int main(void) {
  static const hx_plugin plugin = {
      .name = "htp",
      .open = open_session,
      .load = load,
      .drop = drop,
      .run = run,
      .copy = copy,
      .save = save,
      .restore = restore,
      .set_power = set_power,
      .diagnose = diagnose,
      .close = session_close,
      .idle = rest,
      .idle_ms = IDLE_MS,
  };
  return hx_serve(&plugin);
}
