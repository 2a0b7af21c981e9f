/* Turns a matrix in the file into the tiles of dsp/program.h. No weight is rounded again; scales lose at most 2^−15 of
 * their row's largest. */
#ifndef HTP_REPACK_H
#define HTP_REPACK_H

#include "../dsp/program.h"
#include "plugin.h"

#define HTP_WEIGHT_TYPES                                                                                               \
  (HX_BIT(HX_Q4_0) | HX_BIT(HX_Q4_1) | HX_BIT(HX_Q5_0) | HX_BIT(HX_Q5_1) | HX_BIT(HX_Q8_0) | HX_BIT(HX_Q4_K) |         \
   HX_BIT(HX_Q5_K) | HX_BIT(HX_Q6_K))

/* A set of htp_format_flags. */
uint32_t format_of(const hx_weight *weight);

uint64_t repacked_bytes(const hx_weight *weight);
bool repack(const hx_weight *weight, void *tiles);

#endif
