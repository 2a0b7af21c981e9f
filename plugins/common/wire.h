/* Frames and their fields, little-endian and 4-byte aligned. Internal to this folder; see docs/plugins.md. */
#ifndef HEXLING_WIRE_H
#define HEXLING_WIRE_H

#include "plugin.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are used in place, as they arrive");

#define HX_MAGIC UINT32_C(0x474c5848) /* "HXLG" */
#define HX_PROTOCOL_VERSION 2
#define HX_MAX_PAYLOAD (UINT32_C(1) << 30)

typedef enum {
  HX_FRAME_DIAGNOSE = 1,
  HX_FRAME_OPEN,
  HX_FRAME_LOAD,
  HX_FRAME_DROP,
  HX_FRAME_RUN,
  HX_FRAME_COPY,
  HX_FRAME_SAVE,
  HX_FRAME_RESTORE,
  HX_FRAME_SET_POWER,
  HX_FRAME_OK = 128,
  HX_FRAME_ERROR,
  HX_FRAME_BUSY,
} hx_frame_type;

typedef struct {
  uint32_t magic;
  uint16_t version, type;
  uint32_t call, length;
} hx_header;

/* A read past the end sets `bad` and gives zeros, so a parser checks once, with hx_read_end. */
typedef struct {
  const uint8_t *at;
  size_t left;
  bool bad;
} hx_reader;

uint32_t hx_read_u32(hx_reader *reader);
uint64_t hx_read_u64(hx_reader *reader);
float hx_read_f32(hx_reader *reader);
/* These point into the payload. */
const void *hx_read_array(hx_reader *reader, size_t element_bytes, uint32_t *count);
const char *hx_read_string(hx_reader *reader);
bool hx_read_end(const hx_reader *reader);

/* Grows and is reused. Running out of room sets `bad`. */
typedef struct {
  uint8_t *bytes;
  size_t length, capacity;
  bool bad;
} hx_writer;

/* Appends `size` bytes for the caller to fill; valid until the next write. NULL when there is no room. */
void *hx_write_space(hx_writer *writer, uint64_t size);
void hx_write_u32(hx_writer *writer, uint32_t value);
void hx_write_u64(hx_writer *writer, uint64_t value);
void hx_write_string(hx_writer *writer, const char *text);

/* layer-parser.c */
hx_layer *hx_parse_layer(hx_reader *reader);
void hx_free_layer(hx_layer *layer);

/* report.c */
void hx_write_counters(hx_writer *writer);
void hx_write_facts(hx_writer *writer);
void hx_forget_facts(void);
void hx_write_findings(hx_writer *writer, void (*diagnose)(void));

/* session.c */
bool hx_answer(const hx_plugin *plugin, uint32_t type, hx_reader *request, hx_writer *reply);
void hx_end_session(const hx_plugin *plugin);

#endif
