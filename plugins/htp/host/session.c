#include "session.h"

#include <string.h>
#include <unistd.h>

#include "fastrpc.h"
#include "plugin.h"

#define OLDEST_ARCHITECTURE 0x68
#define URI "file:///" HTP_LIBRARY "?" HTP_ENTRY "&_modver=1.0&_dom="

dsp_session dsp;

static bool ask(uint32_t attribute, uint32_t *value) {
  fastrpc_query query = {(uint32_t)dsp.domain, attribute, 0};
  int error = fastrpc.handle_control(FASTRPC_QUERY, &query, sizeof query);
  *value = error == 0 ? query.value : 0;
  return error == 0 || fastrpc_fail("asking what the DSP can do", error);
}

static bool check_capabilities(void) {
  uint32_t has_unsigned_domain, page_bytes, pages;
  if (!ask(FASTRPC_ARCHITECTURE, &dsp.architecture) || !ask(FASTRPC_HAS_UNSIGNED_DOMAIN, &has_unsigned_domain) ||
      !ask(FASTRPC_HVX_UNITS, &dsp.workers))
    return false;
  dsp.architecture &= 0xff;
  if (dsp.architecture < OLDEST_ARCHITECTURE)
    return hx_fail("the DSP is Hexagon v%x, and htp needs v68 or later; use opencl or cpu", dsp.architecture);
  if (!has_unsigned_domain)
    return hx_fail("the DSP's firmware runs only signed code; install firmware with an unsigned domain");
  if (dsp.workers == 0) return hx_fail("the DSP reports no 128-byte HVX unit; use opencl or cpu");
  if (dsp.workers > HTP_MAX_WORKERS) dsp.workers = HTP_MAX_WORKERS;
  dsp.chip_vtcm_bytes =
      ask(FASTRPC_VTCM_PAGE_BYTES, &page_bytes) && ask(FASTRPC_VTCM_PAGES, &pages) ? page_bytes * pages : 0;
  return true;
}

/* Each plugin is a process, and so has a session of its own. Odd ones go to the second NPU, where there is one. */
static bool choose_domain(uint32_t index) {
  if (index >= MAX_SESSIONS) return hx_fail("there is no session %u; use htp to htp.%d", index, MAX_SESSIONS - 1);
  bool has_second =
      access(device_path("fastrpc-cdsp1"), R_OK) == 0 || access(device_path("fastrpc-cdsp1-secure"), R_OK) == 0;
  dsp.domain = index % 2 == 1 && has_second ? FASTRPC_CDSP1 : FASTRPC_CDSP;
  return true;
}

static bool load_library(void) {
  fastrpc_unsigned_domain wish = {dsp.domain, true};
  int error = fastrpc.session_control(FASTRPC_UNSIGNED_DOMAIN, &wish, sizeof wish);
  if (error != 0) return fastrpc_fail("asking for an unsigned domain", error);
  error = fastrpc.open(dsp.domain == FASTRPC_CDSP1 ? URI "cdsp1" : URI "cdsp", &dsp.handle);
  return error == 0 || fastrpc_fail("opening the DSP library", error);
}

static bool check_build(void) {
  htp_hello hello;
  memset(&hello, '?', sizeof hello);
  int error =
      fastrpc.invoke(dsp.handle, HTP_SCALARS(HTP_HELLO, 0, 1), &(remote_arg){.data = &hello, .bytes = sizeof hello});
  if (error != 0) return fastrpc_fail("asking for the DSP library's build", error);
  if (strncmp(hello.build_id, HTP_BUILD_ID, sizeof hello.build_id) == 0) return true;
  const char *path = find_on_dsp_path(HTP_LIBRARY);
  return hx_fail("%s is stale: it is build %.*s, and the plugin needs %s; replace it, or run `npm run build`",
                 path ? path : HTP_LIBRARY, (int)sizeof hello.build_id, hello.build_id, HTP_BUILD_ID);
}

static bool start_workers(void) {
  htp_reply reply;
  if (!session_call(HTP_START, (htp_request){.start = {dsp.workers, dsp.chip_vtcm_bytes}}, &reply, "starting workers"))
    return false;
  dsp.vtcm_bytes = reply.vtcm_bytes;
  return true;
}

bool session_open(uint32_t index) {
  if (!choose_domain(index) || !fastrpc_load() || !check_capabilities() || !load_library()) return false;
  if (check_build() && start_workers()) return true;
  session_close();
  return false;
}

void session_close(void) { fastrpc.close(dsp.handle); }

static const char *meaning_of(uint32_t status) {
  switch (status) {
  case HTP_NO_THREAD: return "the firmware refused a thread; stop other programs on the DSP";
  case HTP_NO_HVX: return "the firmware refused an HVX unit; stop other programs on the DSP";
  case HTP_NO_MAPPING:
    return "the firmware does not know a shared buffer; update the FastRPC driver and library together";
  case HTP_NO_CACHE_CONTROL: return "the firmware refused a cache operation; use opencl or cpu on this firmware";
  case HTP_STALE_VIEW:
    return "it saw stale data in a shared buffer, so cache maintenance does not work; see docs/bring-up.md";
  default: return "its reply makes no sense; see `hexling doctor`";
  }
}

bool session_call(htp_method method, htp_request request, htp_reply *reply, const char *doing) {
  htp_reply ignored;
  if (!reply) reply = &ignored;
  request.sequence = ++dsp.sequence;
  *reply = (htp_reply){.sequence = ~request.sequence};
  remote_arg arguments[] = {{.data = &request, .bytes = sizeof request}, {.data = reply, .bytes = sizeof *reply}};
  hx_count("dsp_calls", 1);
  int error = fastrpc.invoke(dsp.handle, HTP_SCALARS(method, 1, 1), arguments);
  if (error != 0) return fastrpc_fail(doing, error);
  if (reply->sequence != request.sequence)
    return hx_fail("short reply from the DSP while %s; update the FastRPC driver and library together", doing);
  return reply->status == HTP_DONE || hx_fail("the DSP failed while %s: %s", doing, meaning_of(reply->status));
}
