/* A layer as the host side lays it out in shared memory: its ops, and the formats of its weights and state. */
#ifndef HTP_PROGRAM_H
#define HTP_PROGRAM_H

#include <stdbool.h>

#include "protocol.h"

#define HTP_VECTOR_BYTES 128
#define HTP_LANES 32          /* 32-bit lanes in a vector; also the weights in a block */
#define HTP_MAX_HEAD_SIZE 256 /* longer dot products could overflow 32 bits */
#define HTP_MAX_GROUPS (HTP_MAX_HEAD_SIZE / HTP_LANES)
#define HTP_MAX_ATTENTION_HEAD_SIZE (2 * HTP_MAX_HEAD_SIZE) /* it sums a longer head in parts */
#define HTP_BATCH 4 /* rows that share one load of the weights; only more than that are worth staging */
#define HTP_LAYER_MAGIC 0x4c505448u

/* Vectors that hold `count` lanes. */
static inline uint32_t htp_vectors(uint32_t count) { return (count + HTP_LANES - 1) / HTP_LANES; }

/* In a run of n rows, row r of a value starts n × before + r × vectors into the scratch. A layer's input comes first.
 */
typedef struct {
  uint32_t before, vectors, width;
} htp_value;

/*
 * A matrix is tiles of 32 rows, a lane per row. A tile is a vector of exponents, then for each pair of blocks:
 *
 *     scales   two signed 16-bit fractions per lane, the first block's in the upper half
 *     offsets  likewise, with HTP_OFFSETS; with HTP_HALVES, the scales of columns 16 to 31
 *     quants   per block, 8 vectors of 4 columns. With HTP_NIBBLES, 4 vectors of those bytes' top four bits, with
 *              columns 16 to 31 in the upper nibbles; then one or two vectors with the further bits of all 8.
 *
 * weight = ((byte − 128) × scale + 128 × offset) × 2^exponent, where the bits that a format lacks are zero.
 */
typedef enum {
  HTP_BYTES = 0,
  HTP_FIVE_BITS = 1,
  HTP_SIX_BITS = 2,
  HTP_NIBBLES = 4,
  HTP_OFFSETS = 8,
  HTP_HALVES = 16,
} htp_format_flag;

static inline uint32_t htp_further_bits(uint32_t format) { return format & (HTP_FIVE_BITS | HTP_SIX_BITS); }

/* The same weights as whole bytes. */
static inline uint32_t htp_widened(uint32_t format) { return format & (HTP_OFFSETS | HTP_HALVES); }

static inline uint32_t htp_header_vectors(uint32_t format) { return htp_widened(format) ? 2 : 1; }

static inline uint32_t htp_block_vectors(uint32_t format) {
  return format & HTP_NIBBLES ? 4 + htp_further_bits(format) : 8;
}

static inline uint32_t htp_pair_vectors(uint32_t format) {
  return htp_header_vectors(format) + 2 * htp_block_vectors(format);
}

static inline uint32_t htp_pairs(uint32_t columns) { return (htp_vectors(columns) + 1) / 2; }

static inline uint32_t htp_tile_vectors(uint32_t format, uint32_t columns) {
  return 1 + htp_pairs(columns) * htp_pair_vectors(format);
}

/* A tile in VTCM has its quants widened to bytes. */
static inline uint32_t htp_staged_vectors(uint32_t format, uint32_t columns) {
  return htp_tile_vectors(htp_widened(format), columns);
}

/* A quantized row: a vector for its exponent, then per 32 blocks 8 vectors of quants and 4 of scales. */
static inline uint32_t htp_quantized_vectors(uint32_t columns) { return 1 + 12 * htp_vectors(htp_vectors(columns)); }

/*
 * 32 cached positions of one KV head, as 16-bit integers with an exponent per position. For each group of 32
 * dimensions, `keys` has a lane per position and `values` a lane per dimension; a lane holds two terms of a dot
 * product.
 */
typedef struct {
  int32_t key_exponents[HTP_LANES], value_exponents[HTP_LANES];
  struct {
    int16_t keys[16][HTP_LANES][2];   /* [dimension / 2][position][dimension % 2] */
    int16_t values[16][HTP_LANES][2]; /* [position / 2][dimension][position % 2] */
  } groups[];
} htp_cache_tile;

static inline uint32_t htp_cache_tile_vectors(uint32_t head_size) { return 2 + 32 * htp_vectors(head_size); }

/* A head's largest value gets 15 bits, but no step is finer than that of 16-bit floats. */
#define HTP_CACHE_BITS 15
#define HTP_CACHE_MIN_EXPONENT (-24)

typedef enum {
  HTP_EMBED, HTP_RMSNORM, HTP_MATMUL, HTP_ROPE, HTP_ATTENTION, HTP_GATE, HTP_CONV, HTP_DELTA, HTP_ADD, HTP_SIDE,
} htp_op_kind;

#define HTP_AXES 3

typedef enum { HTP_LINEAR, HTP_SILU, HTP_SIGMOID, HTP_GELU, HTP_GELU_TANH, HTP_TANH } htp_activation;

/* Floats are passed as their bits: the DSP has no use for them in a scalar register. */
typedef struct {
  uint32_t kind;
  htp_value input, output;
  htp_address state;     /* of slot 0 */
  uint32_t slot_vectors; /* from one slot's state to the next */
  union {
    struct {
      htp_address table;
      uint32_t type, row_bytes;
    } embed; /* rows as in the file */
    struct {
      htp_address gain;
      uint32_t length, inverse_length, epsilon;
    } rmsnorm;
    struct {
      htp_address tiles, bias;
      uint32_t format, accumulate;
      htp_value quantized;
      uint32_t already_quantized; /* by the product before */
    } matmul;
    /* For adjacent pairs each frequency comes twice, first negated. Each `period` of positions has its magnitude. */
    struct {
      htp_address frequencies, magnitudes, axes; /* `axes` is 0, or has each frequency's coordinate */
      uint32_t count, head_size, halves, period;
    } rope;
    /* State: htp_cache_tile [KV head][tile], where a window's tiles are a ring. A shared cache is the stage's. */
    struct {
      htp_value key, value;
      uint32_t heads, kv_heads, head_size, scale, head_tiles, window, shared;
    } attention;
    /* The activation of `input`, times `factor` unless that has no width. */
    struct {
      htp_value factor;
      uint32_t activation;
    } gate;
    /* An `addend` that is absent has no width. */
    struct {
      htp_value addend;
      htp_address bias;
      uint32_t scale;
    } add;
    struct {
      uint32_t offset;
    } side;
    /* Kernel and state: floats [32 channels][tap, oldest first][lane]. */
    struct {
      htp_address kernel;
      uint32_t taps, silu;
    } conv;
    /* State: floats [value head][32 value dimensions][key dimension][lane]. */
    struct {
      htp_value alpha, beta;
      htp_address decay, alpha_bias;
      uint32_t key_heads, value_heads, head_size, epsilon, output_scale;
    } delta;
  };
} htp_op;

typedef struct {
  uint32_t magic;
  uint32_t stateful, op_count;
  htp_value input, output;
  htp_op ops[];
} htp_layer;

#endif
