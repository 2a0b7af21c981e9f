#include "buffer.h"

#include <errno.h>
#include <linux/dma-buf.h>
#include <string.h>
#include <sys/ioctl.h>

#include "fastrpc.h"
#include "plugin.h"

#define PAGE_BYTES 4096
#define SPARE_BYTES (2 * HTP_VECTOR_BYTES) /* an unaligned load reads two whole vectors */
#define LARGEST_MAPPING ((UINT64_C(1) << 31) - PAGE_BYTES)

_Static_assert(HOST_READS == DMA_BUF_SYNC_READ && HOST_WRITES == DMA_BUF_SYNC_WRITE, "host_access is dma-buf's");

static size_t mapped_bytes(uint64_t bytes) { return (bytes + SPARE_BYTES + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES; }

static void count_mapping(const shared_buffer *buffer, int change) {
  hx_count("mappings", change);
  hx_count("mapped_bytes", change * (int64_t)mapped_bytes(buffer->bytes));
}

static bool map(shared_buffer *buffer) {
  size_t size = mapped_bytes(buffer->bytes);
  int error = fastrpc.map(dsp.domain, buffer->fd, buffer->host, 0, size, FASTRPC_MAP_BY_FD);
  if (error == FASTRPC_ERROR_FAILED)
    return hx_fail("the DSP refused a buffer, and `journalctl -b` says why; if its address space is full, put some "
                   "layers on another session, such as htp.1");
  if (error != 0) return fastrpc_fail("mapping a buffer", error);
  htp_reply reply;
  if (!session_call(HTP_ATTACH, (htp_request){.buffer = {.fd = buffer->fd}}, &reply, "mapping a buffer")) {
    fastrpc.unmap(dsp.domain, buffer->fd, buffer->host, size);
    return false;
  }
  buffer->dsp = reply.address;
  count_mapping(buffer, 1);
  return true;
}

bool buffer_reserve(shared_buffer *buffer, uint64_t bytes) {
  if (bytes <= buffer->bytes) return true;
  unsigned long long megabytes = (bytes + 999999) / 1000000;
  if (bytes + SPARE_BYTES > LARGEST_MAPPING)
    return hx_fail("a buffer of %llu MB is past the DSP's 2 GB a mapping; use a shorter context or another back end",
                   megabytes);
  shared_buffer larger = {.bytes = (uint32_t)bytes};
  larger.host = fastrpc.allocate(RPCMEM_SYSTEM_HEAP, RPCMEM_CACHED, (int)mapped_bytes(bytes));
  if (!larger.host)
    return hx_fail("no %llu MB of memory to share with the DSP; free some, or see `hexling doctor`", megabytes);
  larger.fd = fastrpc.to_fd(larger.host);
  if (!map(&larger)) {
    fastrpc.free(larger.host);
    return false;
  }
  bool released = buffer_release(buffer);
  *buffer = larger;
  return released;
}

bool buffer_release(shared_buffer *buffer) {
  shared_buffer old = *buffer;
  if (!old.host) return true;
  *buffer = (shared_buffer){0};
  if (!session_call(HTP_DETACH, (htp_request){.buffer = {old.fd, old.dsp, old.bytes}}, NULL, "unmapping a buffer"))
    return false;
  int error = fastrpc.unmap(dsp.domain, old.fd, old.host, mapped_bytes(old.bytes));
  if (error != 0) return fastrpc_fail("unmapping a buffer", error);
  fastrpc.free(old.host);
  count_mapping(&old, -1);
  return true;
}

static bool synchronize(const shared_buffer *buffer, uint64_t flags) {
  while (fastrpc.ioctl(buffer->fd, DMA_BUF_IOCTL_SYNC, &(struct dma_buf_sync){flags}) != 0) {
    if (errno == EINTR || errno == EAGAIN) continue;
    return hx_fail("the kernel cannot synchronize a shared buffer (%s); htp needs dma-buf heaps", strerror(errno));
  }
  return true;
}

bool buffer_begin(const shared_buffer *buffer, host_access access) {
  return synchronize(buffer, DMA_BUF_SYNC_START | access);
}

bool buffer_end(const shared_buffer *buffer, host_access access) {
  return synchronize(buffer, DMA_BUF_SYNC_END | access);
}

bool buffer_maintain_dsp(const shared_buffer *buffer, htp_method operation, uint32_t offset, uint32_t bytes) {
  return session_call(operation, (htp_request){.buffer = {buffer->fd, buffer->dsp + offset, bytes}}, NULL,
                      "maintaining its cache");
}
