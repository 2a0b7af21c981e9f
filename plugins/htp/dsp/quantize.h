/* A matrix product's input: blocks of 32 signed bytes, with scales shaped so that the product needs no floats. */
#ifndef HTP_QUANTIZE_H
#define HTP_QUANTIZE_H

#include "ops.h"

/*
 * A block's scale is mantissa × 2^(row's exponent − shift). The mantissa has 12 bits, which times a block's 19-bit dot
 * product fills a lane. The row's exponent comes from the sum of all its scales, so no input can overflow the row's
 * sum.
 */
typedef struct {
  int32_t bias;     /* −128 × the sum of the quants: weights are stored 128 too high */
  int32_t mantissa; /* in both halves */
  int32_t shift;    /* in the five bits that a shift reads; above them, the first 16 quants' part of `bias` */
  int32_t offset_factor; /* −bias × mantissa */
} __attribute__((may_alias, aligned(8))) block_scale;

#define GROUP_BLOCKS 32

typedef struct {
  int64_t quants[GROUP_BLOCKS][4];
  block_scale scales[GROUP_BLOCKS];
} __attribute__((may_alias)) block_group;

typedef struct {
  vec exponent;
  block_group groups[];
} quantized_row;

INLINE quantized_row *quantized_row_of(const op_job *job, uint32_t row) {
  return (quantized_row *)row_of(job, job->op->matmul.quantized, row);
}

void quantize_input(const op_job *job);

#endif
