/* What the environment says of the emulated board, its log, and the faults to inject. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "emulator.h"

static uint32_t setting(const char *name, uint32_t fallback, uint32_t most) {
  const char *text = getenv(name);
  if (!text || !*text) return fallback;
  char *end;
  unsigned long value = strtoul(text, &end, 10);
  if (!*end && value <= most) return (uint32_t)value;
  fprintf(stderr, "%s is not a whole number up to %u, so %u is used\n", name, most, fallback);
  return fallback;
}

bool switched_on(void) { return setting("HEXLING_HTP_EMULATOR", 0, 1); }

uint32_t npu_count(void) { return setting("HEXLING_HTP_EMULATOR_NPUS", 1, 2); }

uint32_t hvx_units(void) { return setting("HEXLING_HTP_EMULATOR_UNITS", 2, 16); }

uint32_t vtcm_bytes(void) { return 2 << 20; }

uint32_t free_vtcm_bytes(void) {
  return setting("HEXLING_HTP_EMULATOR_FREE_VTCM_KB", vtcm_bytes() >> 10, vtcm_bytes() >> 10) << 10;
}

uint64_t session_bytes(void) { return (uint64_t)setting("HEXLING_HTP_EMULATOR_SESSION_MB", 3500, 3500) * 1000000; }

int log_descriptor(void) {
  static int descriptor = -1;
  const char *path = getenv("HEXLING_HTP_EMULATOR_LOG");
  if (descriptor < 0 && path) descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (descriptor < 0) descriptor = open("/dev/null", O_WRONLY | O_CLOEXEC);
  return descriptor;
}

void log_line(const char *format, ...) {
  char line[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  dprintf(log_descriptor(), "%s\n", line);
}

bool fault_strikes(const char *name) {
  const char *path = getenv("HEXLING_HTP_EMULATOR_FAULT_FILE");
  FILE *file = path ? fopen(path, "re") : NULL;
  if (!file) return false;
  char wanted[32] = "", when[16] = "";
  bool strikes = fscanf(file, "%31s %15s", wanted, when) >= 1 && strcasecmp(wanted, name) == 0;
  fclose(file);
  /* Of several sessions, the one that removes the file has the fault. */
  if (strikes && strcasecmp(when, "always") != 0) strikes = unlink(path) == 0;
  if (strikes) log_line("fault %s", name);
  return strikes;
}
