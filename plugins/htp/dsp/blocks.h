/* The weight types' blocks as the file has them, read into one form. Both the host side and the DSP use this. */
#ifndef HTP_BLOCKS_H
#define HTP_BLOCKS_H

#include "program.h"

/* GGUF's numbers. */
typedef enum {
  HTP_Q4_0 = 2,
  HTP_Q4_1 = 3,
  HTP_Q5_0 = 6,
  HTP_Q5_1 = 7,
  HTP_Q8_0 = 8,
  HTP_Q4_K = 12,
  HTP_Q5_K = 13,
  HTP_Q6_K = 14,
} htp_weight_type;

/* 32 weights: weight i = d × scales[i / 16] × (byte i − zero) / 2^spare_bits + m × minimum. */
typedef struct {
  uint32_t bytes[8]; /* each code fills its byte from the top */
  uint32_t spare_bits;
  int32_t zero, scales[2], minimum;
  uint16_t d, m; /* half floats */
} htp_block;

#define EACH_BYTE(value) ((value) * 0x01010101u)

/* The DSP has no unaligned scalar load. */
static inline uint16_t htp_half_at(const uint8_t *at) { return (uint16_t)(at[0] | at[1] << 8); }
static inline uint32_t htp_word_at(const uint8_t *at) { return htp_half_at(at) | (uint32_t)htp_half_at(at + 2) << 16; }

/* `count` bits from bit `first` of each of four bytes. */
static inline uint32_t htp_fields(const uint8_t *at, uint32_t first, uint32_t count) {
  return htp_word_at(at) >> first & EACH_BYTE((1u << count) - 1);
}

/* d, [m,] [32 fifth bits,] then 16 bytes with columns 16 to 31 in their upper nibbles. */
static inline void htp_read_small(const uint8_t *row, uint32_t index, bool has_m, bool has_fifths, htp_block *block) {
  uint32_t header = has_m ? 4 : 2, nibbles = header + (has_fifths ? 4 : 0);
  const uint8_t *at = row + index * (nibbles + 16);
  uint32_t fifths = has_fifths ? htp_word_at(at + header) : 0;
  *block = (htp_block){
      {0}, has_fifths ? 3 : 4, has_m ? 0 : 128, {1, 1}, 1, htp_half_at(at), has_m ? htp_half_at(at + 2) : 0};
  for (uint32_t j = 0; j < 8; j++) {
    uint32_t one_per_byte = (fifths >> 4 * j & 15) * 0x00204081 & EACH_BYTE(1);
    block->bytes[j] = (htp_fields(at + nibbles + j % 4 * 4, j / 4 * 4, 4) | one_per_byte << 4) << block->spare_bits;
  }
}

/* For 8 blocks: d, m, 12 bytes of 6-bit scales and minimums, [256 fifth bits,] 256 nibbles. */
static inline void htp_read_k(const uint8_t *row, uint32_t index, bool has_fifths, htp_block *block) {
  uint32_t group = index % 8, nibbles = has_fifths ? 48 : 16;
  const uint8_t *at = row + index / 8 * (nibbles + 128), *packed = at + 4 + group;
  int32_t scale = group < 4 ? packed[0] & 63 : (packed[4] & 15) | packed[-4] >> 6 << 4;
  int32_t minimum = group < 4 ? packed[4] & 63 : packed[4] >> 4 | packed[0] >> 6 << 4;
  *block = (htp_block){{0}, has_fifths ? 3 : 4, 0, {scale, scale}, -minimum, htp_half_at(at), htp_half_at(at + 2)};
  for (uint32_t j = 0; j < 8; j++) {
    uint32_t fifths = has_fifths ? htp_fields(at + 16 + 4 * j, group, 1) : 0;
    block->bytes[j] = (htp_fields(at + nibbles + group / 2 * 32 + 4 * j, group % 2 * 4, 4) | fifths << 4)
                      << block->spare_bits;
  }
}

/* For 8 blocks: 256 nibbles and 256 pairs of high bits, both packed by runs of 128; 16 signed scales; d. */
static inline void htp_read_q6_k(const uint8_t *row, uint32_t index, htp_block *block) {
  uint32_t run = index % 8 / 4, quarter = index % 4;
  const uint8_t *at = row + index / 8 * 210, *scales = at + 192 + index % 8 * 2;
  *block = (htp_block){{0}, 2, 128, {(int8_t)scales[0], (int8_t)scales[1]}, 0, htp_half_at(at + 208), 0};
  for (uint32_t j = 0; j < 8; j++)
    block->bytes[j] = htp_fields(at + 64 * run + quarter % 2 * 32 + 4 * j, quarter / 2 * 4, 4) << 2 |
                      htp_fields(at + 128 + 32 * run + 4 * j, 2 * quarter, 2) << 6;
}

/* d, 32 signed bytes. */
static inline void htp_read_q8_0(const uint8_t *row, uint32_t index, htp_block *block) {
  const uint8_t *at = row + index * 34;
  *block = (htp_block){{0}, 0, 128, {1, 1}, 0, htp_half_at(at), 0};
  for (uint32_t j = 0; j < 8; j++) block->bytes[j] = htp_word_at(at + 2 + 4 * j) ^ EACH_BYTE(0x80);
}

/* Columns 32 × index and on. */
static inline void htp_read_block(uint32_t type, const uint8_t *row, uint32_t index, htp_block *block) {
  if (type == HTP_Q8_0) htp_read_q8_0(row, index, block);
  else if (type == HTP_Q6_K) htp_read_q6_k(row, index, block);
  else if (type >= HTP_Q4_K) htp_read_k(row, index, type == HTP_Q5_K, block);
  else htp_read_small(row, index, type == HTP_Q4_1 || type == HTP_Q5_1, type >= HTP_Q5_0, block);
}

#endif
