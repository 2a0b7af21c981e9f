/* One FastRPC session in an unsigned protection domain, with our library loaded and its workers started. */
#ifndef HTP_SESSION_H
#define HTP_SESSION_H

#include "../dsp/program.h"

#define MAX_SESSIONS 4

typedef struct {
  int domain;
  uint64_t handle;
  uint32_t architecture; /* 0x68 is v68 */
  uint32_t workers, chip_vtcm_bytes;
  uint32_t vtcm_bytes; /* that could be had at the start */
  uint32_t sequence;   /* of the last call */
} dsp_session;

extern dsp_session dsp;

bool session_open(uint32_t index);
void session_close(void);

/* Numbers the request, sends it and checks the reply. `doing` completes "while ..." in an error. */
bool session_call(htp_method method, htp_request request, htp_reply *reply, const char *doing);

#endif
