/* Sessions, calls and capabilities as libcdsprpc offers them, on a v68 DSP that is really qemu-hexagon. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../dsp/protocol.h"
#include "emulator.h"

static int unsigned_domain = -1;
static int domain_in_use = -1;
static bool restarted;

EXPORT remote_handle64_open_function remote_handle64_open;
EXPORT remote_handle64_invoke_function remote_handle64_invoke;
EXPORT remote_handle64_close_function remote_handle64_close;
EXPORT remote_control_function remote_handle_control, remote_session_control;

int open_domain(void) { return domain_in_use; }

static bool exists(int domain) { return domain >= FASTRPC_CDSP && domain < FASTRPC_CDSP + (int)npu_count(); }

/* The faults that can strike an open as well as a call. */
static int injected_error(void) {
  if (fault_strikes("hang"))
    for (;;) pause();
  if (fault_strikes("104")) {
    dsp_stop();
    restarted = true;
  }
  if (restarted) return FASTRPC_ERROR_RESTARTED;
  if (fault_strikes("0x72")) return FASTRPC_ERROR_NO_SESSION;
  if (fault_strikes("0x80000600")) return FASTRPC_ERROR_CANNOT_START;
  if (fault_strikes("-1")) return FASTRPC_ERROR_UNKNOWN;
  return fault_strikes("0x80000406") ? FASTRPC_ERROR_CANNOT_LOAD : 0;
}

/* Arguments that are not shared buffers are copied, by the real driver too. */
static int call(uint64_t *handle, uint32_t scalars, remote_arg *arguments) {
  link_message message = {.kind = LINK_INVOKE, .invoke = {.handle = *handle, .scalars = scalars}};
  uint32_t inputs = link_inputs(scalars), buffers = link_buffers(scalars);
  if (buffers > LINK_MAX_ARGUMENTS) return FASTRPC_ERROR_UNSUPPORTED;
  for (uint32_t i = 0; i < buffers; i++) {
    if (arguments[i].bytes > sizeof message.invoke.data[i]) return FASTRPC_ERROR_UNSUPPORTED;
    message.invoke.bytes[i] = (uint32_t)arguments[i].bytes;
    if (i < inputs) memcpy(message.invoke.data[i], arguments[i].data, arguments[i].bytes);
  }
  message.invoke.lose_flushes = fault_strikes("lost-dsp-flush");
  message.invoke.lose_invalidations = fault_strikes("lost-dsp-invalidation");
  /* The kernel has stopped waiting for this one, and sends the call anew. */
  if (fault_strikes("interrupted")) dsp_exchange((link_message[]){message});
  int error = dsp_exchange(&message);
  if (error != 0) return error;
  for (uint32_t i = inputs; i < buffers; i++)
    memcpy(arguments[i].data, message.invoke.data[i], arguments[i].bytes / (fault_strikes("short-reply") ? 2 : 1));
  *handle = message.invoke.handle;
  return 0;
}

int remote_handle64_open(const char *uri, uint64_t *handle) {
  char library[128], entry[128];
  const char *option = strstr(uri, "&_dom=");
  if (sscanf(uri, "file:///%127[^?]?%127[^&]", library, entry) != 2 || !option) return FASTRPC_ERROR_BAD_PARAMETER;
  const char *name = strchr(option, '=') + 1;
  int domain = strcmp(name, "cdsp") == 0 ? FASTRPC_CDSP : strcmp(name, "cdsp1") == 0 ? FASTRPC_CDSP1 : -1;
  if (!switched_on() || !exists(domain) || domain_in_use >= 0) return FASTRPC_ERROR_NO_SESSION;
  if (domain != unsigned_domain) return FASTRPC_ERROR_CANNOT_LOAD; /* the library is not signed */
  restarted = false;
  int error = injected_error();
  if (error == 0) error = dsp_start(library, entry);
  if (error != 0) return error;

  uint32_t uri_bytes = (uint32_t)strlen(uri) + 1;
  *handle = 0;
  error = call(handle, FASTRPC_OPEN,
               (remote_arg[]){{.data = &uri_bytes, .bytes = 4}, {.data = (char *)uri, .bytes = uri_bytes}});
  if (error != 0) {
    dsp_stop();
    return error;
  }
  domain_in_use = domain;
  log_line("open %s", name);
  return 0;
}

int remote_handle64_invoke(uint64_t handle, uint32_t scalars, remote_arg *arguments) {
  log_line("call method=%u", scalars >> 24);
  int error = injected_error();
  return error != 0 ? error : call(&handle, scalars, arguments);
}

int remote_handle64_close(uint64_t handle) {
  int error = call(&handle, FASTRPC_CLOSE, NULL);
  dsp_stop();
  domain_in_use = -1;
  log_line("close result=%d", error);
  return error;
}

int remote_handle_control(uint32_t request, void *data, uint32_t bytes) {
  fastrpc_query *query = data;
  if (request != FASTRPC_QUERY) return FASTRPC_ERROR_UNSUPPORTED;
  if (bytes != sizeof *query || !exists((int)query->domain)) return FASTRPC_ERROR_BAD_PARAMETER;
  switch (query->attribute) {
  case FASTRPC_HAS_UNSIGNED_DOMAIN: query->value = 1; return 0;
  case FASTRPC_HVX_UNITS: query->value = hvx_units(); return 0;
  case FASTRPC_VTCM_PAGE_BYTES: query->value = vtcm_bytes(); return 0;
  case FASTRPC_VTCM_PAGES: query->value = 1; return 0;
  case FASTRPC_ARCHITECTURE: query->value = 0x8c68; return 0; /* only the low byte is the version */
  default: return FASTRPC_ERROR_UNSUPPORTED;
  }
}

int remote_session_control(uint32_t request, void *data, uint32_t bytes) {
  const fastrpc_unsigned_domain *wish = data;
  if (request != FASTRPC_UNSIGNED_DOMAIN) return FASTRPC_ERROR_UNSUPPORTED;
  if (bytes != sizeof *wish || !exists(wish->domain)) return FASTRPC_ERROR_BAD_PARAMETER;
  unsigned_domain = wish->enable ? wish->domain : -1;
  return 0;
}
