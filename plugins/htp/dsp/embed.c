/* Looks up each token's row in a table that is stored as in the file, and decodes it a block at a time. */
#include "blocks.h"
#include "ops.h"

/* quants × a 16-bit float, exactly. */
static floats times_half(vec quants, uint16_t half) {
  int32_t field = half >> 10 & 0x1f, significand = (half & 0x3ff) | (field ? 0x400 : 0);
  vec product = Q6_Vw_vmpyie_VwVuh(half & 0x8000 ? -quants : quants, splat(significand));
  return from_fixed(product, splat((field ? field : 1) - 25));
}

static floats decode_block(const htp_block *block) {
  vec bytes = Q6_V_lo_W(Q6_Wuw_vunpack_Vuh(Q6_V_lo_W(Q6_Wuh_vunpack_Vub(load_bytes(block->bytes)))));
  vec codes = (bytes - block->zero) >> block->spare_bits;
  floats scaled =
      times_half(codes * choose(first_lanes(16), splat(block->scales[0]), splat(block->scales[1])), block->d);
  return block->m ? add(scaled, times_half(splat(block->minimum), block->m)) : scaled;
}

static void embed_rows(const void *context, uint32_t worker, uint32_t first, uint32_t end) {
  const op_job *job = context;
  const htp_op *op = job->op;
  /* A vector load reads on past the block. */
  union {
    htp_block block;
    vec room[2];
  } read;
  (void)worker;
  for (uint32_t row = first; row < end; row++) {
    const uint8_t *stored = (const uint8_t *)at(op->embed.table) + (uint32_t)job->tokens[row] * op->embed.row_bytes;
    vec *output = row_of(job, op->output, row);
    for (uint32_t index = 0; index < op->output.vectors; index++) {
      htp_read_block(op->embed.type, stored, index, &read.block);
      output[index] = decode_block(&read.block);
    }
  }
}

void embed(const op_job *job) { share_out(embed_rows, job, job->rows, 2); }
