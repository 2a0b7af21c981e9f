/* The part of libcdsprpc's interface that we use, declared here so that no SDK is needed. The emulator implements it.
 */
#ifndef HTP_FASTRPC_API_H
#define HTP_FASTRPC_API_H

#include <stddef.h>
#include <stdint.h>

/* The domains "cdsp" and "cdsp1". */
enum { FASTRPC_CDSP = 3, FASTRPC_CDSP1 = 4 };

typedef union {
  struct {
    void *data;
    size_t bytes;
  };
  uint64_t handle;
} remote_arg;

enum {
  FASTRPC_ERROR_UNKNOWN = -1,
  FASTRPC_ERROR_FAILED = 1, /* what fastrpc_mmap says of nearly any failure */
  FASTRPC_ERROR_BAD_PARAMETER = 14,
  FASTRPC_ERROR_UNSUPPORTED = 20,
  FASTRPC_ERROR_NO_PROCESS = 39,
  FASTRPC_ERROR_RESTARTED = 104,
  FASTRPC_ERROR_NO_SESSION = 0x72,
};
#define FASTRPC_ERROR_CANNOT_LOAD ((int)0x80000406)
#define FASTRPC_ERROR_CRASHED ((int)0x8000040d)
#define FASTRPC_ERROR_CANNOT_START ((int)0x80000600)

/* remote_session_control */
enum { FASTRPC_UNSIGNED_DOMAIN = 2 };

typedef struct {
  int domain, enable;
} fastrpc_unsigned_domain;

/* remote_handle_control */
enum { FASTRPC_QUERY = 2 };
enum {
  FASTRPC_HAS_UNSIGNED_DOMAIN = 1,
  FASTRPC_HVX_UNITS = 3,
  FASTRPC_VTCM_PAGE_BYTES = 4,
  FASTRPC_VTCM_PAGES = 5,
  FASTRPC_ARCHITECTURE = 6,
};

typedef struct {
  uint32_t domain, attribute, value;
} fastrpc_query;

enum { RPCMEM_SYSTEM_HEAP = 25, RPCMEM_CACHED = 1 };

/* The DSP finds such a mapping by its descriptor, and both sides' caches are ours to maintain. */
enum { FASTRPC_MAP_BY_FD = 2 };

typedef int remote_handle64_open_function(const char *uri, uint64_t *handle);
typedef int remote_handle64_invoke_function(uint64_t handle, uint32_t scalars, remote_arg *arguments);
typedef int remote_handle64_close_function(uint64_t handle);
typedef int remote_control_function(uint32_t request, void *data, uint32_t bytes);
typedef void *rpcmem_alloc_function(int heap, uint32_t flags, int bytes);
typedef void rpcmem_free_function(void *buffer);
typedef int rpcmem_to_fd_function(void *buffer);
typedef int fastrpc_mmap_function(int domain, int fd, void *buffer, int offset, size_t bytes, int flags);
typedef int fastrpc_munmap_function(int domain, int fd, void *buffer, size_t bytes);

#endif
