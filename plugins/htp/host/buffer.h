/* Memory that the host and the DSP share. It is mapped once, and neither side sees the other's writes unless told to.
 */
#ifndef HTP_BUFFER_H
#define HTP_BUFFER_H

#include "session.h"

typedef struct {
  char *host; /* null while there is none */
  htp_address dsp;
  uint32_t bytes;
  int fd;
} shared_buffer;

/* Does nothing if it is large enough already. Otherwise the contents are lost, but only if this succeeds. */
bool buffer_reserve(shared_buffer *buffer, uint64_t bytes);

bool buffer_release(shared_buffer *buffer);

typedef enum { HOST_READS = 1, HOST_WRITES = 2 } host_access;

/* The host's cache: every access lies between these two. */
bool buffer_begin(const shared_buffer *buffer, host_access access);
bool buffer_end(const shared_buffer *buffer, host_access access);

/* The DSP's cache: HTP_FLUSH before the host reads what the DSP wrote, HTP_INVALIDATE after the host has written. */
bool buffer_maintain_dsp(const shared_buffer *buffer, htp_method operation, uint32_t offset, uint32_t bytes);

#endif
