#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CHOICES 16
#define CPU_RANK 1
#define MOST_COMPUTE_UNITS 512
/* Keeps every index in a kernel within 31 bits. */
#define BUFFER_LIMIT (UINT64_C(1) << 31)

enum { PERFORMANCE_HIGH = 0x40C3, PERFORMANCE_NORMAL, PERFORMANCE_LOW }; /* cl_qcom_perf_hint */

device_state device;
hx_session session;

/* The loader, then Adreno's driver itself, whose ICD file is missing from some images, then Android's. */
static const char *const LIBRARIES[] = {"libOpenCL.so.1", "libOpenCL.so", "libOpenCL_adreno.so.1",
                                        "/vendor/lib64/libOpenCL.so"};

#define QUERY(id, name, into) cl.GetDeviceInfo(id, OCL_##name, sizeof(into), &(into), NULL)

/* 0 for a device that HEXLING_OPENCL_DEVICE rules out; a GPU ranks first. */
static int rank(cl_device_id id) {
  const char *wanted = getenv("HEXLING_OPENCL_DEVICE");
  char name[sizeof device.name] = "";
  uint64_t type = 0;
  QUERY(id, DEVICE_NAME, name);
  QUERY(id, DEVICE_TYPE, type);
  if (wanted && !strcasestr(name, wanted)) return 0;
  return type & OCL_DEVICE_TYPE_GPU ? 3 : type & OCL_DEVICE_TYPE_ACCELERATOR ? 2 : CPU_RANK;
}

static bool choose_device(const char *library) {
  cl_platform_id platforms[MAX_CHOICES];
  uint32_t platform_count = 0, seen = 0;
  int best = 0;
  if (cl.GetPlatformIDs(MAX_CHOICES, platforms, &platform_count) != 0) platform_count = 0;
  for (uint32_t p = 0; p < smaller(platform_count, MAX_CHOICES); p++) {
    cl_device_id ids[MAX_CHOICES];
    uint32_t count = 0;
    uint64_t types = OCL_DEVICE_TYPE_GPU | OCL_DEVICE_TYPE_ACCELERATOR | OCL_DEVICE_TYPE_CPU;
    if (cl.GetDeviceIDs(platforms[p], types, MAX_CHOICES, ids, &count) != 0) continue;
    for (uint32_t d = 0; d < smaller(count, MAX_CHOICES); d++, seen++) {
      if (rank(ids[d]) <= best) continue;
      best = rank(ids[d]);
      device = (device_state){.library = library, .platform = platforms[p], .id = ids[d]};
    }
  }
  if (best > 0) return true;
  if (seen > 0)
    return hx_fail("no OpenCL device's name contains \"%s\"; correct or unset HEXLING_OPENCL_DEVICE",
                   getenv("HEXLING_OPENCL_DEVICE"));
  return hx_fail(
      "%s finds no device; install the GPU's OpenCL driver, name it in /etc/OpenCL/vendors, and join the render group; "
      "with Mesa, RUSTICL_ENABLE must list freedreno if it is set",
      library);
}

static bool choose_library(void) {
  const char *named = getenv("HEXLING_OPENCL_LIBRARY");
  if (named && *named)
    return cl_load(named) ? choose_device(named) : hx_fail("%s; correct or unset HEXLING_OPENCL_LIBRARY", hx_error());

  char reason[512] = "there is no OpenCL library (libOpenCL.so.1); install the GPU's OpenCL driver and an ICD loader";
  const char *with_cpu = NULL; /* a loader that knows only PoCL must not hide the GPU's driver */
  for (size_t i = 0; i < COUNT(LIBRARIES); i++) {
    if (!cl_load(LIBRARIES[i])) continue;
    if (!choose_device(LIBRARIES[i])) snprintf(reason, sizeof reason, "%s", hx_error());
    else if (rank(device.id) > CPU_RANK) return true;
    else if (!with_cpu) with_cpu = LIBRARIES[i];
  }
  return with_cpu ? cl_load(with_cpu) && choose_device(with_cpu) : hx_fail("%s", reason);
}

static bool lists(const char *words, const char *word) {
  size_t length = strlen(word);
  for (const char *at = words; (at = strstr(at, word)); at += length)
    if ((at == words || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) return true;
  return false;
}

/* Adreno's driver version ends in its compiler's, such as "Compiler E031.41.03.36". */
static bool is_adreno_compiler_before(int major, int minor) {
  const char *compiler = strstr(device.driver, "E031.");
  int its_major = 0, its_minor = 0;
  if (!compiler || sscanf(compiler, "E031.%d.%d", &its_major, &its_minor) < 1) return false;
  return its_major < major || (its_major == major && its_minor < minor);
}

static void read_extensions(void) {
  static char names[1 << 15];
  if (QUERY(device.id, DEVICE_EXTENSIONS, names) != 0) names[0] = '\0';
  device.khronos_dot = lists(names, "cl_khr_integer_dot_product");
  device.qualcomm_dot = lists(names, "cl_qcom_dot_product8");
  device.dp4a = lists(names, "cl_nv_compiler_options");
  device.subgroups_crash_compiler = is_adreno_compiler_before(38, 11);
  device.subgroups = lists(names, "cl_khr_subgroups") && !device.subgroups_crash_compiler;
  device.qualcomm_subgroup_size = lists(names, "cl_qcom_reqd_sub_group_size");
  if (lists(names, "cl_qcom_perf_hint"))
    device.set_performance_hint = (int32_t (*)(cl_context, uint32_t))cl.GetExtensionFunctionAddressForPlatform(
        device.platform, "clSetPerfHintQCOM");
}

bool device_find(void) {
  if (device.id) return true;
  /* Mesa hides an Adreno from OpenCL unless it is asked for. */
  setenv("RUSTICL_ENABLE", "freedreno", false);
  if (!choose_library()) return false;
  uint64_t type = 0;
  uint32_t unified = 0;
  QUERY(device.id, DEVICE_NAME, device.name);
  QUERY(device.id, DRIVER_VERSION, device.driver);
  QUERY(device.id, DEVICE_VERSION, device.version);
  QUERY(device.id, DEVICE_TYPE, type);
  QUERY(device.id, DEVICE_HOST_UNIFIED_MEMORY, unified);
  QUERY(device.id, DEVICE_MAX_COMPUTE_UNITS, device.compute_units);
  QUERY(device.id, DEVICE_MAX_WORK_GROUP_SIZE, device.max_group);
  QUERY(device.id, DEVICE_GLOBAL_MEM_SIZE, device.memory_bytes);
  QUERY(device.id, DEVICE_MAX_MEM_ALLOC_SIZE, device.max_buffer_bytes);
  QUERY(device.id, DEVICE_LOCAL_MEM_SIZE, device.local_bytes);
  cl.GetPlatformInfo(device.platform, OCL_PLATFORM_VERSION, sizeof device.platform_version, device.platform_version,
                     NULL);
  device.is_cpu = type & OCL_DEVICE_TYPE_CPU;
  device.shares_host_memory = unified;
  if (device.max_buffer_bytes > BUFFER_LIMIT) device.max_buffer_bytes = BUFFER_LIMIT;
  /* Mesa reports 9,999 for every Adreno. */
  if (device.compute_units > MOST_COMPUTE_UNITS) device.compute_units = 8;
  read_extensions();
  return true;
}

bool device_open(void) {
  if (!device_find()) return false;
  const intptr_t properties[] = {OCL_CONTEXT_PLATFORM, (intptr_t)device.platform, 0};
  int32_t status;
  device.context = cl.CreateContext(properties, 1, &device.id, NULL, NULL, &status);
  if (!cl_check(status, "open the device")) return false;
  device.queue = cl.CreateCommandQueue(device.context, device.id, 0, &status);
  return cl_check(status, "create a queue");
}

void device_close(void) {
  if (device.queue) cl.ReleaseCommandQueue(device.queue);
  if (device.context) cl.ReleaseContext(device.context);
  device.queue = NULL;
  device.context = NULL;
}

bool device_set_power(hx_power mode) {
  if (!device.set_performance_hint) return true;
  uint32_t hint = mode <= HX_POWER_HIGH_PERFORMANCE ? PERFORMANCE_HIGH
                  : mode <= HX_POWER_LOW_BALANCED   ? PERFORMANCE_NORMAL
                                                    : PERFORMANCE_LOW;
  /* A refused hint is no reason to give up a working GPU. */
  hx_count(device.set_performance_hint(device.context, hint) == 0 ? "power_hints" : "power_hints_refused", 1);
  return true;
}

bool device_wait(void) {
  hx_count("waits", 1);
  return cl_check(cl.Finish(device.queue), "finish its work");
}
