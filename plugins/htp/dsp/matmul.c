/*
 * Matrix products: unsigned weight bytes times signed activation bytes, four terms per lane and instruction, with both
 * block scales applied in fixed point. A task is one tile (program.h) against all rows.
 */
#include "quantize.h"

#define SEGMENT_PAIRS 8 /* pairs of blocks from one prefetch to the next; half a block_group */

static uint32_t staged_products, slices;

/* Columns 4j to 4j + 3 of a block. */
INLINE vec weight_bytes(const vec *quants, uint32_t format, uint32_t j) {
  if (!(format & HTP_NIBBLES)) return quants[j];
  vec bytes = (j < 4 ? quants[j] << 4 : quants[j - 4]) & (int32_t)0xf0f0f0f0;
  uint32_t bits = htp_further_bits(format);
  if (bits == 0) return bytes;
  /* Field j moves to just below the nibble. */
  uint32_t from = j * bits % 8, to = 4 - bits;
  vec fields = quants[4 + j * bits / 8];
  fields = from > to ? fields >> (from - to) : fields << (to - from);
  return bytes | (fields & (bits == 1 ? 0x08080808 : 0x0c0c0c0c));
}

/* Adds columns 8 × first up to 8 × end to a dot product. */
INLINE vec add_columns(vec dot, const vec *weights, const int64_t *quants, uint32_t first, uint32_t end) {
#pragma unroll
  for (uint32_t j = first; j < end; j++) {
    dot = Q6_Vw_vrmpyacc_VwVubRb(dot, weights[2 * j], (int32_t)quants[j]);
    dot = Q6_Vw_vrmpyacc_VwVubRb(dot, weights[2 * j + 1], (int32_t)(quants[j] >> 32));
  }
  return dot;
}

INLINE vec add_scaled(vec sum, vec dot, vec scales, const block_scale *scale) {
  return Q6_Vw_vasracc_VwVwR(sum, Q6_Vw_vmpyo_VwVh_s1_sat(Q6_Vw_vmpyi_VwRh(dot, scale->mantissa), scales),
                             scale->shift);
}

/* One block's part of 32 outputs. `scales` and `offsets` are in the upper halves. */
INLINE vec add_block(vec sum, const vec *weights, vec scales, vec offsets, uint32_t format, const int64_t *quants,
                     const block_scale *scale) {
  if (format & HTP_HALVES) {
    int32_t first_bias = scale->shift & ~31;
    sum = add_scaled(sum, add_columns(splat(first_bias), weights, quants, 0, 2), scales, scale);
    return add_scaled(sum, add_columns(splat(scale->bias - first_bias), weights, quants, 2, 4), offsets, scale);
  }
  sum = add_scaled(sum, add_columns(splat(scale->bias), weights, quants, 0, 4), scales, scale);
  if (!(format & HTP_OFFSETS)) return sum;
  return Q6_Vw_vasracc_VwVwR(sum, Q6_Vw_vmpyo_VwVh_s1_sat(splat(scale->offset_factor), offsets), scale->shift);
}

/* Adds `pairs` pairs of blocks, from block `first` of each row's group, to the rows' sums. */
INLINE void dot_pairs(const vec *tile, uint32_t pairs, const block_group *const *groups, uint32_t first, vec *sums,
                      uint32_t format, uint32_t batch) {
  const int64_t *quants[HTP_BATCH];
  const block_scale *scales[HTP_BATCH];
  vec held[HTP_BATCH];
#pragma unroll
  for (uint32_t r = 0; r < batch; r++) {
    quants[r] = groups[r]->quants[first];
    scales[r] = &groups[r]->scales[first];
    held[r] = sums[r];
  }
#pragma nounroll
  for (; pairs > 0; pairs--) {
    vec weight_scales = *tile++, offsets = htp_header_vectors(format) > 1 ? *tile++ : splat(0);
#pragma unroll
    for (uint32_t block = 0; block < 2; block++) {
      vec weights[8];
#pragma unroll
      for (uint32_t j = 0; j < 8; j++) weights[j] = weight_bytes(tile, format, j);
      tile += htp_block_vectors(format);
#pragma unroll
      for (uint32_t r = 0; r < batch; r++) {
        held[r] = add_block(held[r], weights, weight_scales, offsets, format, quants[r], scales[r]++);
        quants[r] += 4;
      }
      weight_scales <<= 16;
      offsets <<= 16;
    }
  }
#pragma unroll
  for (uint32_t r = 0; r < batch; r++) sums[r] = held[r];
}

typedef void kernel(const vec *tile, uint32_t pairs, const block_group *const *groups, uint32_t first, vec *sums);

/* scripts/htp-packets.ts finds the kernels by these names. */
#define KERNELS(name, format)                                                                                          \
  static void dot_##name##_x1(const vec *t, uint32_t p, const block_group *const *g, uint32_t f, vec *s) {             \
    dot_pairs(t, p, g, f, s, format, 1);                                                                               \
  }                                                                                                                    \
  static void dot_##name##_x4(const vec *t, uint32_t p, const block_group *const *g, uint32_t f, vec *s) {             \
    dot_pairs(t, p, g, f, s, format, HTP_BATCH);                                                                       \
  }

/* Q4_K and Q5_K have the tiles of Q4_1 and Q5_1. */
#define EACH_FORMAT(X)                                                                                                 \
  X(q8_0, HTP_BYTES)                                                                                                   \
  X(q4_0, HTP_NIBBLES)                                                                                                 \
  X(q4_1, HTP_NIBBLES | HTP_OFFSETS)                                                                                   \
  X(q5_0, HTP_NIBBLES | HTP_FIVE_BITS)                                                                                 \
  X(q5_1, HTP_NIBBLES | HTP_FIVE_BITS | HTP_OFFSETS)                                                                   \
  X(q6_k, HTP_NIBBLES | HTP_SIX_BITS | HTP_HALVES)                                                                     \
  X(widened_q4_1, HTP_OFFSETS)                                                                                         \
  X(widened_q6_k, HTP_HALVES)

EACH_FORMAT(KERNELS)

static kernel *kernel_for(uint32_t format, bool single) {
#define IF_OF_FORMAT(name, flags)                                                                                      \
  if (format == (flags)) return single ? dot_##name##_x1 : dot_##name##_x4;
  EACH_FORMAT(IF_OF_FORMAT)
  __builtin_trap();
}

typedef struct {
  const vec *vectors;
  uint32_t index, format;
} weight_tile;

INLINE void prefetch_next_segment(const vec *segment, uint32_t pairs, uint32_t format) {
  prefetch(segment + pairs * htp_pair_vectors(format), SEGMENT_PAIRS * htp_pair_vectors(format) + 1);
}

/* One tile against `count` rows, at most HTP_BATCH. `cold` says that the tile has yet to come from memory. */
static void multiply_batch(const op_job *job, weight_tile tile, uint32_t first_row, uint32_t count, bool cold) {
  const htp_op *op = job->op;
  uint32_t pairs = htp_pairs(op->input.width), batch = count == 1 ? 1 : HTP_BATCH;
  kernel *dot = kernel_for(tile.format, count == 1);
  const quantized_row *rows[HTP_BATCH];
  vec sums[HTP_BATCH];
  for (uint32_t r = 0; r < batch; r++) {
    rows[r] = quantized_row_of(job, first_row + smaller(r, count - 1));
    sums[r] = splat(0);
  }
  for (uint32_t done = 0; done < pairs; done += SEGMENT_PAIRS) {
    const vec *segment = tile.vectors + 1 + done * htp_pair_vectors(tile.format);
    uint32_t length = smaller(SEGMENT_PAIRS, pairs - done);
    const block_group *groups[HTP_BATCH];
    for (uint32_t r = 0; r < batch; r++) groups[r] = &rows[r]->groups[2 * done / GROUP_BLOCKS];
    if (cold) prefetch_next_segment(segment, length, tile.format);
    dot(segment, length, groups, 2 * done % GROUP_BLOCKS, sums);
  }
  for (uint32_t r = 0; r < count; r++) {
    floats *output = row_of(job, op->output, first_row + r) + tile.index;
    floats result = from_fixed(sums[r], rows[r]->exponent + tile.vectors[0]);
    if (op->matmul.bias) result = add(result, ((const floats *)at(op->matmul.bias))[tile.index]);
    *output = op->matmul.accumulate ? add(*output, result) : result;
  }
}

INLINE void widen(const vec *from, uint32_t pairs, uint32_t format, vec *into) {
  *into++ = *from++;
  for (uint32_t pair = 0; pair < pairs; pair++) {
    if (pair % SEGMENT_PAIRS == 0) prefetch_next_segment(from, smaller(SEGMENT_PAIRS, pairs - pair), format);
    for (uint32_t header = 0; header < htp_header_vectors(format); header++) *into++ = *from++;
    for (uint32_t block = 0; block < 2; block++, from += htp_block_vectors(format))
#pragma unroll
      for (uint32_t j = 0; j < 8; j++) *into++ = weight_bytes(from, format, j);
  }
}

/* Copies a tile into VTCM, widening its quants once for all the batches that will read it. */
static weight_tile stage(weight_tile tile, uint32_t pairs, vec *into) {
#define WIDEN_IF_OF_FORMAT(name, flags)                                                                                \
  if (tile.format == (flags)) widen(tile.vectors, pairs, flags, into);
  EACH_FORMAT(WIDEN_IF_OF_FORMAT)
  return (weight_tile){into, tile.index, htp_widened(tile.format)};
}

/* A single batch reads each weight once, so a copy could only slow it down. */
static bool worth_staging(const op_job *job) {
  uint32_t tile_bytes = htp_staged_vectors(job->op->matmul.format, job->op->input.width) * HTP_VECTOR_BYTES;
  return job->rows > HTP_BATCH && tile_bytes * worker_count() <= job->vtcm.bytes;
}

typedef struct {
  const op_job *job;
  uint32_t first_tile;
} matrix_slice;

static void multiply_tiles(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const matrix_slice *slice = context;
  const op_job *job = slice->job;
  first += slice->first_tile;
  end += slice->first_tile;
  uint32_t format = job->op->matmul.format, columns = job->op->input.width;
  bool staging = worth_staging(job);
  for (uint32_t index = first; index < end; index++) {
    weight_tile tile = {(const vec *)at(job->op->matmul.tiles) + index * htp_tile_vectors(format, columns), index,
                        format};
    if (index == first) prefetch_next_segment(tile.vectors, 0, format);
    if (staging)
      tile = stage(tile, htp_pairs(columns), (vec *)job->vtcm.base + worker * htp_staged_vectors(format, columns));
    for (uint32_t row = 0; row < job->rows; row += HTP_BATCH)
      multiply_batch(job, tile, row, smaller(HTP_BATCH, job->rows - row), !staging && row == 0);
  }
}

void matmul(const op_job *job) {
  if (!job->op->matmul.already_quantized) quantize_input(job);
  staged_products += worth_staging(job);
  /* Half a pair for each block. */
  uint32_t tile_bytes = job->op->input.vectors * htp_pair_vectors(job->op->matmul.format) * HTP_VECTOR_BYTES / 2;
  for (uint32_t done = 0, tiles; done < job->op->output.vectors; done += tiles) {
    tiles = pace_slice(job->pacer, job->op->output.vectors - done, tile_bytes);
    share_out(multiply_tiles, &(matrix_slice){job, done}, tiles, 1);
    slices++;
  }
}

uint32_t matmul_staged_products(void) { return staged_products; }

uint32_t matmul_slices(void) { return slices; }
