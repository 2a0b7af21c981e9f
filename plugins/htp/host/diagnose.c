#include "diagnose.h"

#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../dsp/protocol.h"
#include "fastrpc.h"
#include "plugin.h"

typedef struct {
  const char *subject;
  const char *names[2]; /* under /dev; either will do */
  int rights;
  const char *group;
  hx_severity severity;
  const char *if_absent;
} device_need;

static const device_need DEVICES[] = {
    {"device node",
     {"fastrpc-cdsp", "fastrpc-cdsp-secure"},
     R_OK,
     "fastrpc",
     HX_PROBLEM,
     "load the fastrpc kernel module, and check that the cdsp entry of /sys/class/remoteproc has its firmware and is "
     "running"},
    /* Without it, FastRPC falls back to the driver's own allocator, which has little memory. */
    {"DMA heap", {"dma_heap/system"}, R_OK, "dmaheap", HX_WARNING, "use a kernel with CONFIG_DMABUF_HEAPS_SYSTEM"},
};

static void report_rights(const device_need *need, const char *path, const struct stat *status) {
  char remedy[PATH_MAX + 200];
  const struct group *owner = getgrgid(status->st_gid);
  if (status->st_gid != 0 && owner && status->st_mode & S_IRGRP)
    snprintf(remedy, sizeof remedy, "add this user to the group %s (usermod -aG, or SupplementaryGroups= in the unit)",
             owner->gr_name);
  else
    snprintf(remedy, sizeof remedy,
             "give it to the group %s with mode 0640 in a udev rule, and add this user to that group", need->group);
  hx_finding(need->severity, "group", remedy, "this user may not open %s", path);
}

static void check_device(const device_need *need) {
  char refused[PATH_MAX] = "";
  struct stat status;
  for (int i = 0; i < 2 && need->names[i]; i++) {
    const char *path = device_path(need->names[i]);
    if (access(path, need->rights) == 0) {
      hx_finding(HX_OK, need->subject, NULL, "%s", path);
      return;
    }
    if (!*refused && stat(path, &status) == 0) strcpy(refused, path);
  }
  if (*refused) report_rights(need, refused, &status);
  else hx_finding(need->severity, need->subject, need->if_absent, "there is no %s", device_path(need->names[0]));
}

static bool is_installed(const char *program) {
  for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
    char path[PATH_MAX];
    int length = (int)strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s/%s", length, folder, program);
    if (access(path, X_OK) == 0) return true;
    folder += length;
  }
  return false;
}

static void check_emulator(void) {
  hx_finding(HX_WARNING, "emulator", "unset HEXLING_HTP_EMULATOR on a board",
             "htp is emulated by qemu-hexagon, and its speed means nothing");
  if (!is_installed("qemu-hexagon"))
    hx_finding(HX_PROBLEM, "emulator", "install the package qemu-user", "qemu-hexagon is not on PATH");
}

static void check_fastrpc_library(void) {
  if (fastrpc_load()) {
    hx_finding(HX_OK, "library", NULL, "libcdsprpc loads");
    return;
  }
  const char *remedy = strstr(hx_error(), "; ");
  hx_finding(HX_PROBLEM, "library", remedy + 2, "%.*s", (int)(remedy - hx_error()), hx_error());
}

static void check_search_path(void) {
  const char *path = find_on_dsp_path(HTP_LIBRARY);
  if (path) hx_finding(HX_OK, "search path", NULL, "%s", path);
  else
    hx_finding(HX_PROBLEM, "search path",
               "run `npm run build`, or add the library's folder to DSP_LIBRARY_PATH, separated by ';'",
               "no readable " HTP_LIBRARY " in %s", getenv("DSP_LIBRARY_PATH"));
}

void diagnose(void) {
  if (emulator_wanted()) check_emulator();
  else
    for (size_t i = 0; i < sizeof DEVICES / sizeof DEVICES[0]; i++) check_device(&DEVICES[i]);
  check_fastrpc_library();
  check_search_path();
}
