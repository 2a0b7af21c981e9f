/*
 * An OpenCL library that passes the real one off as an Adreno: its limits, its extensions (with the built-ins of
 * built-ins.cl) and, on request, its faults. It is linked to the real library, which answers all other calls.
 *
 *   MOCK_DRIVER, MOCK_EXTENSIONS, MOCK_MAX_ALLOCATION, MOCK_MEMORY   what the device reports
 *   MOCK_KERNEL_LANES                                                the work-group that registers leave a kernel
 *   MOCK_CRASH, MOCK_REFUSE, MOCK_MISCOMPILE, MOCK_RACE              befall programs whose options contain the text
 *   MOCK_MESA                                                        no device unasked, and 9,999 compute units
 *   MOCK_GROUP_US                                                    a work-group's time; 0.5 s in one launch is a hang
 *   MOCK_LOG                                                         a file that gets a line for each call of note
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }

static void note(const char *what, unsigned long number) {
  FILE *log = getenv("MOCK_LOG") ? fopen(getenv("MOCK_LOG"), "a") : NULL;
  if (!log) return;
  fprintf(log, "%s %lu\n", what, number);
  fclose(log);
}

static cl_int answer(const void *value, size_t size, size_t room, void *into) {
  return size > room ? CL_INVALID_VALUE : (memcpy(into, value, size), CL_SUCCESS);
}

static cl_ulong max_allocation(void) { return strtoull(setting("MOCK_MAX_ALLOCATION", "268435456"), NULL, 10); }

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *ids, cl_uint *count) {
  if (getenv("MOCK_MESA") && !strstr(setting("RUSTICL_ENABLE", ""), "freedreno")) return CL_DEVICE_NOT_FOUND;
  return REAL(clGetDeviceIDs)(platform, type, room, ids, count);
}

cl_int clGetDeviceInfo(cl_device_id id, cl_device_info name, size_t room, void *into, size_t *size) {
  if (name == CL_DEVICE_MAX_COMPUTE_UNITS && getenv("MOCK_MESA"))
    return answer(&(cl_uint){9999}, sizeof(cl_uint), room, into);
  const char *text = name == CL_DEVICE_NAME ? "QUALCOMM Adreno(TM) mock"
                     : name == CL_DRIVER_VERSION
                         ? setting("MOCK_DRIVER", "OpenCL 3.0 QUALCOMM build: 0800 Compiler E031.47.12.03")
                     : name == CL_DEVICE_EXTENSIONS ? setting("MOCK_EXTENSIONS", "")
                                                    : NULL;
  const cl_ulong number = name == CL_DEVICE_TYPE                 ? CL_DEVICE_TYPE_GPU
                          : name == CL_DEVICE_LOCAL_MEM_SIZE     ? 32768
                          : name == CL_DEVICE_MAX_MEM_ALLOC_SIZE ? max_allocation()
                          : name == CL_DEVICE_GLOBAL_MEM_SIZE ? strtoull(setting("MOCK_MEMORY", "2147483648"), NULL, 10)
                                                              : 0;
  if (text) return answer(text, strlen(text) + 1, room, into);
  return number ? answer(&number, sizeof number, room, into) : REAL(clGetDeviceInfo)(id, name, room, into, size);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info name, size_t room,
                                void *into, size_t *size) {
  const size_t lanes = strtoul(setting("MOCK_KERNEL_LANES", "0"), NULL, 10);
  if (lanes && name == CL_KERNEL_WORK_GROUP_SIZE) return answer(&lanes, sizeof lanes, room, into);
  return REAL(clGetKernelWorkGroupInfo)(kernel, id, name, room, into, size);
}

static cl_int set_performance_hint(cl_context context, cl_uint hint) {
  return note("hint", hint), context ? CL_SUCCESS : CL_INVALID_CONTEXT;
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name) {
  return platform && strcmp(name, "clSetPerfHintQCOM") == 0 ? (void *)set_performance_hint : NULL;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
  note("allocate", size);
  if (size > max_allocation()) return *status = CL_INVALID_BUFFER_SIZE, NULL;
  return REAL(clCreateBuffer)(context, flags, size, host, status);
}

cl_int clReleaseMemObject(cl_mem memory) { return note("release", 1), REAL(clReleaseMemObject)(memory); }

cl_int clFlush(cl_command_queue queue) { return note("flush", 1), REAL(clFlush)(queue); }

static unsigned long queued_us;

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint count, const cl_event *after,
                              cl_event *event) {
  const unsigned long us =
      strtoul(setting("MOCK_GROUP_US", "0"), NULL, 10) * (global[0] / local[0]) * global[1] * global[2];
  if (us >= 500000) return note("reset", us), CL_OUT_OF_RESOURCES;
  queued_us += us;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local, count, after, event);
}

cl_int clFinish(cl_command_queue queue) {
  usleep((useconds_t)queued_us);
  queued_us = 0;
  return note("wait", 1), REAL(clFinish)(queue);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset, size_t size,
                           void *into, cl_uint count, const cl_event *after, cl_event *event) {
  if (blocking) note("wait", 1);
  note("read", size);
  return REAL(clEnqueueReadBuffer)(queue, memory, blocking, offset, size, into, count, after, event);
}

/* Subgroups are emulated in local memory, which only the kernel itself can declare and fill. */
static void insert_after(char *source, const char *anchor, const char *addition) {
  char *at = strstr(source, anchor);
  if (!at) return;
  at += strlen(anchor);
  memmove(at + strlen(addition), at, strlen(at) + 1);
  memcpy(at, addition, strlen(addition));
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **parts, const size_t *lengths,
                                     cl_int *status) {
  static char source[1 << 17];
  FILE *built_ins = fopen(BUILT_INS, "r");
  source[fread(source, 1, sizeof source / 2, built_ins)] = '\0';
  fclose(built_ins);
  for (cl_uint i = 0; i < count; i++) strncat(source, parts[i], lengths ? lengths[i] : strlen(parts[i]));
  insert_after(source, "void matmul_int8(PRODUCT_PARAMETERS) {", " DECLARE_SUBGROUP_REGISTERS");
  insert_after(source, "get_sub_group_local_id() % LANE_ROWS));", " PUBLISH_SUBGROUP_REGISTERS");
  note("compile", 1);
  return REAL(clCreateProgramWithSource)(context, 1, (const char *[]){source}, NULL, status);
}

static int befalls(const char *fault, const char *options) { return getenv(fault) && strstr(options, getenv(fault)); }

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                      void (*notify)(cl_program, void *), void *data) {
  if (befalls("MOCK_CRASH", options)) raise(SIGKILL);
  char all[1024];
  snprintf(all, sizeof all, "%s -w %s %s %s", options, befalls("MOCK_REFUSE", options) ? "-DREFUSE" : "",
           befalls("MOCK_MISCOMPILE", options) ? "-DMISCOMPILE" : "", befalls("MOCK_RACE", options) ? "-DRACE" : "");
  /* The real compiler may know only OpenCL C 1.2. */
  char *language = strstr(all, "-cl-std=");
  if (language) memset(language, ' ', strlen("-cl-std=CL3.0"));
  return REAL(clBuildProgram)(program, count, ids, all, notify, data);
}
