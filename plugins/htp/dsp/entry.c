/* The library's one export: FastRPC calls it for every method of protocol.h. */
#include "firmware.h"
#include "ops.h"
#include "power.h"
#include "split.h"

#define FASTRPC_BAD_PARAMETER ((int)0x8000040e)

static htp_status attach(int fd, htp_address *address) {
  void *mapped;
  uint64_t physical;
  if (HAP_mmap_get(fd, &mapped, &physical) != 0) return HTP_NO_MAPPING;
  *address = (htp_address)mapped;
  return HTP_DONE;
}

static htp_status detach(int fd, htp_address address, uint32_t bytes) {
  /* A dirty line must not be written back into pages that have gone to another owner. */
  htp_status status = maintain_cache(address, bytes, QURT_CACHE_INVALIDATE);
  return HAP_mmap_put(fd) == 0 ? status : HTP_NO_MAPPING;
}

static htp_status start(uint32_t workers, uint32_t vtcm_bytes, uint32_t *granted) {
  vtcm_grant trial = vtcm_acquire(vtcm_bytes);
  vtcm_release(trial);
  *granted = trial.bytes;
  return workers_start(workers) ? HTP_DONE : HTP_NO_THREAD;
}

static htp_status run(const htp_request *request, uint32_t *granted) {
  power_vote(request->run.vote);
  vtcm_grant vtcm = vtcm_acquire(request->run.vtcm_bytes);
  htp_status status = run_split(&request->run, request->sequence, vtcm);
  vtcm_release(vtcm);
  *granted = vtcm.bytes;
  return status;
}

static htp_status perform(htp_method method, const htp_request *request, htp_reply *reply) {
  switch (method) {
  case HTP_START: return start(request->start.workers, request->start.vtcm_bytes, &reply->vtcm_bytes);
  case HTP_ATTACH: return attach(request->buffer.fd, &reply->address);
  case HTP_DETACH: return detach(request->buffer.fd, request->buffer.address, request->buffer.bytes);
  case HTP_FLUSH: return maintain_cache(request->buffer.address, request->buffer.bytes, QURT_CACHE_FLUSH);
  case HTP_INVALIDATE: return maintain_cache(request->buffer.address, request->buffer.bytes, QURT_CACHE_INVALIDATE);
  case HTP_RUN: return run(request, &reply->vtcm_bytes);
  case HTP_COPY:
    power_vote(request->copy.vote);
    return copy_spans(request->copy.inbox, request->copy.span_count, request->sequence);
  default: power_rest(); return HTP_DONE;
  }
}

/*
 * The kernel sends a call again if a signal or a suspend interrupts its wait. Run twice, a step would advance a
 * recurrent state twice.
 */
static htp_reply answer(htp_method method, const htp_request *request) {
  static htp_reply last;
  if (request->sequence == last.sequence) return last;
  last = (htp_reply){.sequence = request->sequence};
  last.status = perform(method, request, &last);
  if (workers_lacked_hvx()) last.status = HTP_NO_HVX;
  last.staged_products = matmul_staged_products();
  last.matrix_slices = matmul_slices();
  last.refused_votes = power_refused_votes();
  return last;
}

__attribute__((visibility("default"))) int hexling_htp_skel_handle_invoke(uint64_t handle, uint32_t scalars,
                                                                          remote_arg *arguments) {
  static const htp_hello HELLO = {HTP_BUILD_ID};
  uint32_t method = scalars >> 24;
  (void)handle;
  if (scalars == FASTRPC_OPEN) {
    arguments[2].handle = 1; /* each session is a process of its own, so one handle will do */
  } else if (scalars == FASTRPC_CLOSE) {
    workers_stop();
    power_stop();
  } else if (scalars == HTP_SCALARS(HTP_HELLO, 0, 1) && arguments[0].bytes == sizeof HELLO) {
    memcpy(arguments[0].data, &HELLO, sizeof HELLO);
  } else if (method >= HTP_START && method <= HTP_REST && scalars == HTP_SCALARS(method, 1, 1) &&
             arguments[0].bytes == sizeof(htp_request) && arguments[1].bytes == sizeof(htp_reply)) {
    *(htp_reply *)arguments[1].data = answer((htp_method)method, arguments[0].data);
  } else {
    return FASTRPC_BAD_PARAMETER;
  }
  return 0;
}
