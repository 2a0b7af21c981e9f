/* The OpenCL plugin: whole layers on a GPU, Adreno first. See docs/opencl.md. */
#include <stdio.h>
#include <string.h>

#include "cache.h"
#include "choice.h"
#include "diagnose.h"
#include "state.h"

static uint32_t loaded_layers;

static bool open_session(const hx_session *options, hx_capabilities *capabilities) {
  session = *options;
  if (!device_find() || !variants_open() || !device_open()) return device_close(), false;
  cache_open();
  /* The end of a long version, where Adreno names its compiler. */
  const size_t length = strlen(device.driver), skipped = length > 140 ? length - 140 : 0;
  snprintf(capabilities->device, sizeof capabilities->device, "%.100s, driver %s%.140s", device.name,
           skipped ? "..." : "", device.driver + skipped);
  capabilities->unit = HX_GPU;
  capabilities->emulated = device.is_cpu;
  capabilities->ops = HX_ALL_OPS;
  capabilities->weight_types = HX_ALL_WEIGHT_TYPES;
  capabilities->memory_bytes = device.memory_bytes;
  capabilities->max_top_k = MAX_TOP_K;
  capabilities->max_chain = MAX_CHAIN;
  capabilities->takes_speculative = capabilities->returns_hidden = capabilities->shares_weights = true;
  hx_fact("max_allocation_bytes", (int64_t)device.max_buffer_bytes);
  hx_fact("shares_host_memory", device.shares_host_memory);
  return true;
}

static bool drop(hx_layer *layer) {
  ops_drop(layer);
  if (--loaded_layers == 0) workspace_release();
  return true;
}

static bool load(hx_layer *layer) {
  loaded_layers++;
  if (workspace_reserve(layer) && ops_load(layer) && device_wait()) return true;
  cl.Finish(device.queue);
  drop(layer);
  return false;
}

static void close_session(void) {
  cl.Finish(device.queue);
  kernels_close();
  device_close();
}

static int print_copy_bandwidth(void) {
  double bytes_per_second;
  session.cache_folder = "";
  if (!measure_copy_bandwidth(&bytes_per_second)) return fprintf(stderr, "%s\n", hx_error()), 1;
  return printf("%.0f\n", bytes_per_second), 0;
}

int main(int argc, char **argv) {
  static const hx_plugin plugin = {
      .name = "opencl",
      .open = open_session,
      .load = load,
      .drop = drop,
      .run = step_run,
      .copy = state_copy,
      .save = state_save,
      .restore = state_restore,
      .set_power = device_set_power,
      .diagnose = diagnose,
      .close = close_session,
  };
  return argc == 2 && strcmp(argv[1], "--copy-bandwidth") == 0 ? print_copy_bandwidth() : hx_serve(&plugin);
}
