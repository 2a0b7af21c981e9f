/* Finds libcdsprpc, or the emulator's stand-in for it, at run time: a machine without it must still start the plugin.
 */
#ifndef HTP_FASTRPC_H
#define HTP_FASTRPC_H

#include <stdbool.h>

#include "fastrpc_api.h"

typedef struct {
  remote_handle64_open_function *open;
  remote_handle64_invoke_function *invoke;
  remote_handle64_close_function *close;
  remote_control_function *handle_control, *session_control;
  rpcmem_alloc_function *allocate;
  rpcmem_free_function *free;
  rpcmem_to_fd_function *to_fd;
  fastrpc_mmap_function *map;
  fastrpc_munmap_function *unmap;
  int (*ioctl)(int fd, unsigned long request, ...);
} fastrpc_functions;

extern fastrpc_functions fastrpc;

/* Only HEXLING_HTP_EMULATOR=1 says so. */
bool emulator_wanted(void);

/* Of a node under /dev, or HEXLING_DEV_ROOT. Valid until the next call. */
const char *device_path(const char *name);

/* Also puts our own folder first on the DSP's search path. */
bool fastrpc_load(void);

#define FASTRPC_REMEDY                                                                                                 \
  "install Qualcomm's FastRPC user library (libfastrpc1, fastrpc-support), or add its folder to LD_LIBRARY_PATH"

/* The first file of that name on the DSP's search path, as the environment gives it; else null. */
const char *find_on_dsp_path(const char *name);

/* Where the build puts the DSP library. */
const char *own_dsp_folder(void);

/* Fails the current call with the error's number, meaning and remedy. */
bool fastrpc_fail(const char *doing, int error);

#endif
