#include "buffer.h"

#include <string.h>

#define NO_EVENTS 0, NULL, NULL
#define MB(bytes) ((double)(bytes) / (1 << 20))

static uint64_t held_bytes;

static bool allocate(buffer *self, uint64_t flags, uint64_t bytes, const char *what) {
  if (bytes > device.max_buffer_bytes)
    return hx_fail(
        "%s needs %.1f MB in one piece, and the GPU allows %.1f MB; lower --context or place the layer elsewhere", what,
        MB(bytes), MB(device.max_buffer_bytes));
  /* Some drivers promise any amount and fail at first use, in mid-answer. */
  if (held_bytes + bytes > device.memory_bytes)
    return hx_fail("%s needs %.1f MB, and the GPU has %.1f MB left; place fewer layers on it or lower --context", what,
                   MB(bytes), MB(device.memory_bytes - held_bytes));
  int32_t status;
  cl_mem memory = cl.CreateBuffer(device.context, flags, bytes, NULL, &status);
  if (!cl_check(status, "allocate a buffer")) return false;
  *self = (buffer){memory, bytes};
  held_bytes += bytes;
  hx_count("allocations", 1);
  hx_count("buffers", 1);
  hx_set_counter("buffer_bytes", (int64_t)held_bytes);
  return true;
}

void buffer_release(buffer *self) {
  if (!self->memory) return;
  cl.ReleaseMemObject(self->memory);
  held_bytes -= self->bytes;
  hx_count("buffers", -1);
  hx_set_counter("buffer_bytes", (int64_t)held_bytes);
  *self = (buffer){0};
}

/* The old buffer goes last: if a load fails here, the layers before it still need theirs. */
bool buffer_reserve(buffer *self, uint64_t bytes, const char *what) {
  if (bytes <= self->bytes) return true;
  buffer grown;
  if (!allocate(&grown, OCL_MEM_READ_WRITE, bytes, what)) return false;
  buffer_release(self);
  *self = grown;
  return true;
}

void *buffer_map_new(buffer *self, uint64_t bytes, const char *what) {
  if (!allocate(self, OCL_MEM_READ_ONLY | (device.shares_host_memory ? OCL_MEM_ALLOC_HOST_PTR : 0), bytes, what))
    return NULL;
  int32_t status;
  void *mapped = cl.EnqueueMapBuffer(device.queue, self->memory, true, OCL_MAP_WRITE_INVALIDATE_REGION, 0, bytes,
                                     NO_EVENTS, &status);
  return cl_check(status, "map a buffer") ? mapped : NULL;
}

bool buffer_unmap(const buffer *self, void *mapped) {
  return cl_check(cl.EnqueueUnmapMemObject(device.queue, self->memory, mapped, NO_EVENTS), "take a buffer back");
}

bool buffer_from_floats(buffer *self, hx_floats floats) {
  if (floats.count == 0) return true;
  void *mapped = buffer_map_new(self, floats.count * sizeof(float), "a vector");
  return mapped && buffer_unmap(self, memcpy(mapped, floats.data, self->bytes));
}

bool buffer_clear(const buffer *self, size_t offset, size_t bytes) {
  static const uint16_t zero = 0;
  return bytes == 0 ||
         cl_check(cl.EnqueueFillBuffer(device.queue, self->memory, &zero, sizeof zero, offset, bytes, NO_EVENTS),
                  "clear a buffer");
}

bool buffer_write(const buffer *self, size_t offset, size_t bytes, const void *from) {
  return bytes == 0 ||
         cl_check(cl.EnqueueWriteBuffer(device.queue, self->memory, false, offset, bytes, from, NO_EVENTS),
                  "write a buffer");
}

bool buffer_read(const buffer *self, size_t offset, size_t bytes, void *into) {
  return bytes == 0 || cl_check(cl.EnqueueReadBuffer(device.queue, self->memory, false, offset, bytes, into, NO_EVENTS),
                                "read a buffer");
}

bool buffer_copy(const buffer *from, size_t from_offset, const buffer *to, size_t to_offset, size_t bytes) {
  return bytes == 0 || cl_check(cl.EnqueueCopyBuffer(device.queue, from->memory, to->memory, from_offset, to_offset,
                                                     bytes, NO_EVENTS),
                                "copy a buffer");
}
