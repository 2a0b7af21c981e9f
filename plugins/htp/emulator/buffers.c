/*
 * Shared buffers, with caches that never write back or refill by themselves. The host's view is private memory; only
 * DMA_BUF_IOCTL_SYNC moves it to or from the memory file, and the DSP's view (guest/memory.c) is as separate.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/ioctl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "emulator.h"

#define PAGE_BYTES 4096

typedef struct {
  char *view; /* null in a free entry */
  uint64_t offset;
  uint32_t bytes;
  bool mapped;
  uint64_t address; /* in the session's space, while it is mapped */
} shared_buffer;

static shared_buffer buffers[LINK_MAX_BUFFERS];
static uint64_t memory_bytes;
static uint32_t mappings;

EXPORT rpcmem_alloc_function rpcmem_alloc;
EXPORT rpcmem_free_function rpcmem_free;
EXPORT rpcmem_to_fd_function rpcmem_to_fd;
EXPORT fastrpc_mmap_function fastrpc_mmap;
EXPORT fastrpc_munmap_function fastrpc_munmap;

int memory_descriptor(void) {
  static int descriptor = -1;
  if (descriptor < 0) descriptor = memfd_create("htp-memory", MFD_CLOEXEC);
  return descriptor;
}

static shared_buffer *by_view(const void *view) {
  for (shared_buffer *each = buffers; each < buffers + LINK_MAX_BUFFERS; each++)
    if (each->view == view) return each;
  return NULL;
}

static shared_buffer *by_fd(int fd) {
  uint32_t index = (uint32_t)fd - LINK_FIRST_FD;
  return index < LINK_MAX_BUFFERS && buffers[index].view ? &buffers[index] : NULL;
}

void *rpcmem_alloc(int heap, uint32_t flags, int bytes) {
  shared_buffer *buffer = by_view(NULL);
  if (!buffer || heap != RPCMEM_SYSTEM_HEAP || flags != RPCMEM_CACHED || bytes <= 0) return NULL;
  uint64_t end = memory_bytes + ((uint64_t)bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
  if (ftruncate(memory_descriptor(), (off_t)end) != 0) return NULL;
  char *view = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (view == MAP_FAILED) return NULL;
  *buffer = (shared_buffer){view, memory_bytes, (uint32_t)bytes, false, 0};
  memory_bytes = end;
  return view;
}

void rpcmem_free(void *view) {
  shared_buffer *buffer = view ? by_view(view) : NULL;
  if (!buffer || buffer->mapped) {
    log_line("misuse: freeing a buffer that is %s", buffer ? "still mapped" : "not allocated");
    return;
  }
  munmap(view, buffer->bytes);
  fallocate(memory_descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)buffer->offset, buffer->bytes);
  buffer->view = NULL;
}

int rpcmem_to_fd(void *view) {
  shared_buffer *buffer = view ? by_view(view) : NULL;
  return buffer ? LINK_FIRST_FD + (int)(buffer - buffers) : -1;
}

/* As Linux allocates IOMMU addresses: from the top, each aligned to its size rounded up to a power of two. */
static bool find_address(shared_buffer *buffer) {
  uint64_t alignment = PAGE_BYTES, end = session_bytes();
  while (alignment < buffer->bytes) alignment *= 2;
  for (bool is_taken = true; is_taken;) {
    if (end < buffer->bytes) return false;
    buffer->address = (end - buffer->bytes) / alignment * alignment;
    is_taken = false;
    for (const shared_buffer *each = buffers; !is_taken && each < buffers + LINK_MAX_BUFFERS; each++) {
      is_taken = each->mapped && each->address < buffer->address + buffer->bytes &&
                 buffer->address < each->address + each->bytes;
      if (is_taken) end = each->address;
    }
  }
  return true;
}

static int change_mapping(link_kind kind, int domain, int fd, const void *view, size_t bytes) {
  shared_buffer *buffer = by_fd(fd);
  bool map = kind == LINK_MAP;
  if (!buffer || buffer->mapped == map || domain != open_domain() || view != buffer->view || bytes != buffer->bytes)
    return FASTRPC_ERROR_BAD_PARAMETER;
  if (map && !find_address(buffer)) return FASTRPC_ERROR_FAILED;
  link_message message = {.kind = kind, .map = {buffer->offset, (uint32_t)(buffer - buffers), buffer->bytes}};
  int error = dsp_exchange(&message);
  if (error != 0) return error;
  buffer->mapped = map;
  log_line("%s mappings=%u", map ? "map" : "unmap", map ? ++mappings : --mappings);
  return 0;
}

int fastrpc_mmap(int domain, int fd, void *view, int offset, size_t bytes, int flags) {
  return offset == 0 && flags == FASTRPC_MAP_BY_FD ? change_mapping(LINK_MAP, domain, fd, view, bytes)
                                                   : FASTRPC_ERROR_UNSUPPORTED;
}

int fastrpc_munmap(int domain, int fd, void *view, size_t bytes) {
  return change_mapping(LINK_UNMAP, domain, fd, view, bytes);
}

static int synchronize(const shared_buffer *buffer, uint64_t flags) {
  bool ending = flags & DMA_BUF_SYNC_END;
  if (!(flags & (ending ? DMA_BUF_SYNC_WRITE : DMA_BUF_SYNC_READ))) return 0;
  log_line("sync bytes=%u", buffer->bytes);
  if (fault_strikes(ending ? "lost-host-flush" : "lost-host-invalidation")) return 0;
  for (uint32_t done = 0; done < buffer->bytes;) {
    off_t offset = (off_t)(buffer->offset + done);
    ssize_t moved = ending ? pwrite(memory_descriptor(), buffer->view + done, buffer->bytes - done, offset)
                           : pread(memory_descriptor(), buffer->view + done, buffer->bytes - done, offset);
    if (moved <= 0) return -1;
    done += (uint32_t)moved;
  }
  return 0;
}

/* The host side looks `ioctl` up in this library's scope. With the real library that finds the C library's. */
EXPORT int ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);
  const shared_buffer *buffer = by_fd(fd);
  if (buffer && request == DMA_BUF_IOCTL_SYNC) return synchronize(buffer, ((struct dma_buf_sync *)argument)->flags);
  return (int)syscall(SYS_ioctl, fd, request, argument);
}
