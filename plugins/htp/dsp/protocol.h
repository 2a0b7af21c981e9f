/*
 * The calls from the host side to the DSP library. Every field is a 32-bit word, so both compilers agree on the layout.
 * Nothing here is versioned: both sides are built together, and HTP_HELLO proves it before any other call.
 */
#ifndef HTP_PROTOCOL_H
#define HTP_PROTOCOL_H

#include <stdint.h>

#define HTP_LIBRARY "libhexling_htp_skel.so"
#define HTP_ENTRY "hexling_htp_skel_handle_invoke"
#define HTP_MAX_WORKERS 8

/* Where the DSP sees a byte of a shared buffer. */
typedef uint32_t htp_address;

/* FastRPC's word that names a method and counts its arguments. */
#define HTP_SCALARS(method, inputs, outputs) ((uint32_t)(method) << 24 | (inputs) << 16 | (outputs) << 8)
#define FASTRPC_OPEN 0x00020001u
#define FASTRPC_CLOSE 0x01000010u

/* HTP_HELLO takes nothing and returns an htp_hello; that must never change. The rest take an htp_request. */
typedef enum {
  HTP_HELLO = 2,
  HTP_START,
  HTP_ATTACH,
  HTP_DETACH,
  HTP_FLUSH,
  HTP_INVALIDATE,
  HTP_RUN,
  HTP_COPY,
  HTP_REST,
} htp_method;

typedef struct {
  char build_id[32];
} htp_hello;

typedef struct {
  uint32_t corner, latency_us;
} htp_vote;

typedef struct {
  htp_address inbox, outbox, scratch;
  uint32_t inbox_bytes, outbox_bytes;
  uint32_t worker_vectors; /* of scratch that each worker has to itself, in front of the values */
  uint32_t layer_count, rows, output_count;
  uint32_t vtcm_bytes; /* that staging could use */
  /* Offsets in the inbox: the layers' addresses, lists of 32-bit integers, the input rows and the side input. */
  uint32_t layers, slots, positions, tokens, outputs, coordinates, input, side;
  uint32_t side_width;
  htp_vote vote;
} htp_run;

typedef struct {
  htp_address to, from;
  uint32_t vectors;
} htp_span;

/* The inbox and the outbox each start with the call's sequence number, which exposes a stale cache at once. */
#define HTP_BOX_HEADER_BYTES 128

/* In the inbox, for each layer of a run. */
typedef struct {
  htp_address layer;
  htp_address cache;   /* that it shares with another layer, which may have moved since this one was loaded */
  uint32_t paced_us;   /* the least time that it may take */
  uint32_t us_per_mib; /* the same, for each MiB that it reads */
} htp_stage;

typedef struct {
  uint32_t sequence;
  union {
    struct {
      uint32_t workers, vtcm_bytes;
    } start;
    struct {
      int32_t fd;
      htp_address address;
      uint32_t bytes;
    } buffer;
    struct {
      htp_address inbox;
      uint32_t span_count;
      htp_vote vote;
    } copy;
    htp_run run;
  };
} htp_request;

typedef enum { HTP_DONE, HTP_NO_THREAD, HTP_NO_HVX, HTP_NO_MAPPING, HTP_NO_CACHE_CONTROL, HTP_STALE_VIEW } htp_status;

typedef struct {
  uint32_t status;
  htp_address address;                     /* HTP_ATTACH */
  uint32_t vtcm_bytes;                     /* granted, in HTP_START and HTP_RUN */
  uint32_t staged_products, refused_votes; /* running totals */
  uint32_t matrix_slices;                  /* likewise */
  uint32_t sequence;                       /* last, so that a reply cut short lacks it */
} htp_reply;

#endif
