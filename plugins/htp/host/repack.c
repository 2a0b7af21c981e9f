#include "repack.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../dsp/blocks.h"

typedef uint32_t vector[HTP_LANES];

uint32_t format_of(const hx_weight *weight) {
  switch (weight->type) {
  case HX_Q4_0: return HTP_NIBBLES;
  case HX_Q4_1:
  case HX_Q4_K: return HTP_NIBBLES | HTP_OFFSETS;
  case HX_Q5_0: return HTP_NIBBLES | HTP_FIVE_BITS;
  case HX_Q5_1:
  case HX_Q5_K: return HTP_NIBBLES | HTP_FIVE_BITS | HTP_OFFSETS;
  case HX_Q6_K: return HTP_NIBBLES | HTP_SIX_BITS | HTP_HALVES;
  default: return HTP_BYTES;
  }
}

uint64_t repacked_bytes(const hx_weight *weight) {
  return (uint64_t)htp_vectors(weight->rows) * htp_tile_vectors(format_of(weight), weight->columns) * sizeof(vector);
}

/* A block, with what goes into the vectors at the head of its pair. */
typedef struct {
  htp_block block;
  float factors[2];
} read_block;

/* Without a zero, step × byte + minimum is step × (byte − 128) + 128 × (step + minimum / 128). */
static void find_factors(read_block *each, uint32_t format) {
  const htp_block *block = &each->block;
  float step = hx_half_to_float(block->d) / (float)(1 << block->spare_bits);
  float minimum = hx_half_to_float(block->m) * (float)block->minimum;
  each->factors[0] = step * (float)block->scales[0];
  each->factors[1] = format & HTP_HALVES    ? step * (float)block->scales[1]
                     : format & HTP_OFFSETS ? each->factors[0] + minimum / 128
                                            : 0;
}

static uint32_t fraction(float scaled) { return (uint16_t)lrintf(fminf(scaled, INT16_MAX)); }

static void pack_quants(const uint32_t *bytes, uint32_t format, vector *quants, uint32_t lane) {
  uint32_t bits = htp_further_bits(format), further[2] = {0};
  for (uint32_t j = 0; j < 8; j++) {
    if (!(format & HTP_NIBBLES)) quants[j][lane] = bytes[j];
    else if (j < 4) quants[j][lane] = (bytes[j] >> 4 & EACH_BYTE(0x0f)) | (bytes[j + 4] & EACH_BYTE(0xf0));
    further[j * bits / 8] |= (bytes[j] >> (4 - bits) & EACH_BYTE((1u << bits) - 1)) << j * bits % 8;
  }
  for (uint32_t i = 0; i < bits; i++) quants[4 + i][lane] = further[i];
}

/* `blocks` is room for the row's. */
static bool repack_row(const hx_weight *weight, const uint8_t *row, read_block *blocks, vector *tile, uint32_t lane) {
  uint32_t format = format_of(weight), headers = htp_header_vectors(format), count = weight->columns / HTP_LANES;
  float largest = 0;
  for (read_block *each = blocks; each < blocks + count; each++) {
    htp_read_block(weight->type, row, (uint32_t)(each - blocks), &each->block);
    find_factors(each, format);
    if (!isfinite(each->factors[0] + each->factors[1]))
      return hx_fail("%s has a scale that is not a finite number; fetch or convert the model again", weight->name);
    largest = fmaxf(largest, fmaxf(fabsf(each->factors[0]), fabsf(each->factors[1])));
  }
  /* The power of two that brings every factor of the row below 1. */
  int exponent;
  frexpf(largest, &exponent);
  tile[0][lane] = (uint32_t)exponent;
  float unit = ldexpf(1, 15 - exponent);
  for (uint32_t index = 0; index < count; index++) {
    vector *pair = tile + 1 + index / 2 * htp_pair_vectors(format);
    for (uint32_t i = 0; i < headers; i++)
      pair[i][lane] |= fraction(blocks[index].factors[i] * unit) << (index % 2 ? 0 : 16);
    pack_quants(blocks[index].block.bytes, format, pair + headers + index % 2 * htp_block_vectors(format), lane);
  }
  return true;
}

bool repack(const hx_weight *weight, void *tiles) {
  uint32_t tile_vectors = htp_tile_vectors(format_of(weight), weight->columns);
  uint8_t *rows = malloc((size_t)HTP_LANES * weight->row_bytes);
  read_block *blocks = calloc(weight->columns / HTP_LANES, sizeof *blocks);
  bool ok = (rows && blocks) || hx_fail("no memory to repack %s; free some", weight->name);
  vector *tile = tiles;
  for (uint32_t first = 0; ok && first < weight->rows; first += HTP_LANES, tile += tile_vectors) {
    uint32_t count = weight->rows - first < HTP_LANES ? weight->rows - first : HTP_LANES;
    memset(tile, 0, tile_vectors * sizeof(vector));
    ok = hx_read_rows(weight, first, count, rows);
    for (uint32_t lane = 0; ok && lane < count; lane++)
      ok = repack_row(weight, rows + (size_t)lane * weight->row_bytes, blocks, tile, lane);
  }
  free(blocks);
  free(rows);
  return ok;
}
