/* Device memory, counted. Transfers are only enqueued: host memory must stay as it is until device_wait(). */
#ifndef HEXLING_OPENCL_BUFFER_H
#define HEXLING_OPENCL_BUFFER_H

#include "device.h"

/* All zeros is an empty buffer. A kernel sees it as a null pointer. */
typedef struct {
  cl_mem memory;
  size_t bytes;
} buffer;

/* Grows a buffer to `bytes` if it is smaller, losing its contents. `what` names it in an error. */
bool buffer_reserve(buffer *self, uint64_t bytes, const char *what);

/* Allocates a buffer that kernels only read, and maps it for filling. Where memory is shared, nothing is copied. */
void *buffer_map_new(buffer *self, uint64_t bytes, const char *what);
bool buffer_unmap(const buffer *self, void *mapped);
bool buffer_from_floats(buffer *self, hx_floats floats);

void buffer_release(buffer *self);

bool buffer_clear(const buffer *self, size_t offset, size_t bytes);
bool buffer_write(const buffer *self, size_t offset, size_t bytes, const void *from);
bool buffer_read(const buffer *self, size_t offset, size_t bytes, void *into);
bool buffer_copy(const buffer *from, size_t from_offset, const buffer *to, size_t to_offset, size_t bytes);

#endif
