#include "fastrpc.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../dsp/protocol.h"
#include "plugin.h"

fastrpc_functions fastrpc;

bool emulator_wanted(void) {
  const char *value = getenv("HEXLING_HTP_EMULATOR");
  return value && strcmp(value, "1") == 0;
}

const char *device_path(const char *name) {
  static char path[PATH_MAX];
  const char *root = getenv("HEXLING_DEV_ROOT");
  snprintf(path, sizeof path, "%s/%s", root && *root ? root : "/dev", name);
  return path;
}

const char *own_dsp_folder(void) {
  static char folder[PATH_MAX];
  if (!*folder && readlink("/proc/self/exe", folder, sizeof folder - sizeof "/htp") > 0)
    strcpy(strrchr(folder, '/'), "/htp");
  return folder;
}

/* FastRPC reads the second variable only when the first is unset, and adds the system's folders by itself. */
static void extend_dsp_path_once(void) {
  static bool done;
  if (done) return;
  done = true;
  const char *others = getenv("DSP_LIBRARY_PATH");
  if (!others) others = getenv("ADSP_LIBRARY_PATH");
  char *path;
  if (asprintf(&path, "%s;%s", own_dsp_folder(), others ? others : "") < 0) return;
  setenv("DSP_LIBRARY_PATH", path, true);
  setenv("ADSP_LIBRARY_PATH", path, true);
  free(path);
}

const char *find_on_dsp_path(const char *name) {
  static char path[PATH_MAX];
  extend_dsp_path_once();
  for (const char *folder = getenv("DSP_LIBRARY_PATH"); folder && *folder; folder += *folder == ';') {
    int length = (int)strcspn(folder, ";");
    snprintf(path, sizeof path, "%.*s/%s", length, folder, name);
    if (length > 0 && access(path, R_OK) == 0) return path;
    folder += length;
  }
  return NULL;
}

static void *open_library(void) {
  if (emulator_wanted()) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/emulator/libcdsprpc.so.1", own_dsp_folder());
    void *library = dlopen(path, RTLD_NOW);
    if (!library) hx_fail("the emulator is missing (%s); run `npm run build`", dlerror());
    return library;
  }
  void *library = dlopen("libcdsprpc.so.1", RTLD_NOW);
  if (library) return library;
  hx_fail("no FastRPC library (%s); " FASTRPC_REMEDY, dlerror());
  return dlopen("libcdsprpc.so", RTLD_NOW);
}

bool fastrpc_load(void) {
  const struct {
    const char *name;
    void *into;
  } wanted[] = {
      {"remote_handle64_open", &fastrpc.open},
      {"remote_handle64_invoke", &fastrpc.invoke},
      {"remote_handle64_close", &fastrpc.close},
      {"remote_handle_control", &fastrpc.handle_control},
      {"remote_session_control", &fastrpc.session_control},
      {"rpcmem_alloc", &fastrpc.allocate},
      {"rpcmem_free", &fastrpc.free},
      {"rpcmem_to_fd", &fastrpc.to_fd},
      {"fastrpc_mmap", &fastrpc.map},
      {"fastrpc_munmap", &fastrpc.unmap},
      {"ioctl", &fastrpc.ioctl}, /* the C library's, by way of the real libcdsprpc; the emulator has its own */
  };
  extend_dsp_path_once();
  void *library = open_library();
  if (!library) return false;
  for (size_t i = 0; i < sizeof wanted / sizeof wanted[0]; i++) {
    void *address = dlsym(library, wanted[i].name);
    if (!address) return hx_fail("libcdsprpc has no %s; install a newer FastRPC user library", wanted[i].name);
    memcpy(wanted[i].into, &address, sizeof address);
  }
  return true;
}

static const char *meaning_of(int error) {
  switch (error) {
  case FASTRPC_ERROR_UNKNOWN:
  case FASTRPC_ERROR_CANNOT_START:
    return "no process can be made on the DSP, as when its shell is missing or from another firmware build; install "
           "hexagon-dsp-binaries, and run fastrpc-healthcheck";
  case FASTRPC_ERROR_CRASHED:
  case FASTRPC_ERROR_NO_PROCESS: return "the process on the DSP has ended; `journalctl -b` says why";
  case FASTRPC_ERROR_RESTARTED: return "the DSP restarted; if that keeps happening, `journalctl -b` says why";
  case FASTRPC_ERROR_NO_SESSION:
    return emulator_wanted() ? "no session on the DSP; the emulator needs qemu-hexagon (package qemu-user)"
                             : "no session on the DSP; `hexling doctor` checks the device and the rights to it";
  case FASTRPC_ERROR_CANNOT_LOAD: return "the DSP cannot load " HTP_LIBRARY "; `hexling doctor` checks its search path";
  default: return "see `hexling doctor` and `journalctl -b`";
  }
}

bool fastrpc_fail(const char *doing, int error) {
  /* Each as people will find it quoted: errno values in decimal, FastRPC's own codes in hexadecimal. */
  if (error > 0 && error <= FASTRPC_ERROR_RESTARTED)
    return hx_fail("FastRPC error %d while %s: %s", error, doing, meaning_of(error));
  return hx_fail("FastRPC error 0x%x while %s: %s", (unsigned)error, doing, meaning_of(error));
}
