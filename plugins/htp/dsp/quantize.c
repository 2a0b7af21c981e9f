/* Quantizes rows to 8 bits. What is per block is worked out for 32 blocks at once, a lane each. A task is one row. */
#include "quantize.h"

#define MANTISSA_BITS 12

static floats scales_of(const floats *input, uint32_t blocks) {
  const int32_t one_127th = 0x3c010204, dropped = (1 << (24 - MANTISSA_BITS)) - 1;
  floats largest = splat(0);
  for (uint32_t block = 0; block < blocks; block++)
    largest = with_lane(largest, block, lane_maximum(magnitude(input[block])));
  return (multiply(largest, splat(one_127th)) + dropped / 2) & ~dropped;
}

/* Interleaves four vectors into 32 records. */
INLINE void store_scales(block_group *group, vec bias, vec mantissa, vec shift, vec offset_factor) {
  HVX_VectorPair front = Q6_W_vshuff_VVR(mantissa, bias, -4), back = Q6_W_vshuff_VVR(offset_factor, shift, -4);
  HVX_VectorPair early = Q6_W_vshuff_VVR(Q6_V_lo_W(back), Q6_V_lo_W(front), -8);
  HVX_VectorPair late = Q6_W_vshuff_VVR(Q6_V_hi_W(back), Q6_V_hi_W(front), -8);
  vec *records = (vec *)group->scales;
  records[0] = Q6_V_lo_W(early);
  records[1] = Q6_V_hi_W(early);
  records[2] = Q6_V_lo_W(late);
  records[3] = Q6_V_hi_W(late);
}

static void quantize_group(const floats *input, uint32_t blocks, floats scales, vec row_exponent, block_group *group) {
  vec significands = significand_of(scales), sums = splat(0);
  vec exponents = exponent_of(scales) - 22, inverses = fixed_reciprocal(significands | 1 << 30);
  for (uint32_t block = 0; block < blocks; block++) {
    vec fixed = to_fixed(input[block], splat(((const word *)&exponents)[block]));
    vec quants = (multiply_q31(fixed, splat(((const word *)&inverses)[block])) + (1 << 20)) >> 21;
    vec halves = Q6_Vh_vpacke_VwVw(quants, quants);
    store_bytes(group->quants[block], Q6_Vb_vpacke_VhVh(halves, halves), HTP_LANES);
    /* Two sums at once: of all quants, and 2^16 times that of the first 16. */
    sums = with_lane(sums, block, lane_sum(quants + choose(first_lanes(16), quants << 16, splat(0))));
  }
  vec half_sums = (sums + (1 << 15)) >> 16;
  sums -= half_sums << 16;
  vec mantissas = significands >> (31 - MANTISSA_BITS);
  vec shifts = minimum(row_exponent - exponent_of(scales) + MANTISSA_BITS - 1, splat(31));
  store_scales(group, -(sums << 7), mantissas | mantissas << 16, shifts - (half_sums << 7),
               Q6_Vw_vmpyie_VwVuh(sums << 7, mantissas));
}

static void quantize_rows(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  uint32_t blocks = job->op->input.vectors, groups = htp_vectors(blocks);
  (void)worker;
  for (uint32_t row = first; row < end; row++) {
    const floats *input = row_of(job, job->op->input, row);
    quantized_row *output = quantized_row_of(job, row);
    floats total = splat(0);
    for (uint32_t g = 0, done = 0; g < groups; g++, done += GROUP_BLOCKS) {
      floats *parked = (floats *)output->groups[g].scales; /* until the total is known */
      *parked = scales_of(input + done, smaller(GROUP_BLOCKS, blocks - done));
      total = add(total, *parked);
    }
    /* A block adds less than 2^20 × its scale, offsets included, and the sum must stay below 2^31. */
    output->exponent = exponent_of(total_of(total)) + 1 + 20 - 31;
    for (uint32_t g = 0, done = 0; g < groups; g++, done += GROUP_BLOCKS) {
      block_group *group = &output->groups[g];
      quantize_group(input + done, smaller(GROUP_BLOCKS, blocks - done), *(floats *)group->scales, output->exponent,
                     group);
    }
  }
}

void quantize_input(const op_job *job) { share_out(quantize_rows, job, job->rows, 1); }
