/* The parts of the stand-in for libcdsprpc.so.1. It serves one session and one thread, which is all that a plugin has.
 */
#ifndef EMULATOR_H
#define EMULATOR_H

#include <stdbool.h>

#include "../host/fastrpc_api.h"
#include "link.h"

#define EXPORT __attribute__((visibility("default")))

/* settings.c: the HEXLING_HTP_EMULATOR_* variables of docs/htp.md. */
bool switched_on(void); /* else it opens nothing: found on a library path, it would pass for a real DSP */
uint32_t npu_count(void);
uint32_t hvx_units(void);
uint32_t vtcm_bytes(void);
uint32_t free_vtcm_bytes(void);
uint64_t session_bytes(void);
int log_descriptor(void);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whether the fault file asks for this fault. Unless it says `always`, that uses the file up. */
bool fault_strikes(const char *name);

/* dsp_process.c. Each returns 0 or a FastRPC error. */
int dsp_start(const char *library_name, const char *entry);
int dsp_exchange(link_message *message);
void dsp_stop(void);

/* buffers.c */
int memory_descriptor(void);

/* fastrpc.c: the domain of the open session, or −1. */
int open_domain(void);

#endif
