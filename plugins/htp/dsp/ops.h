/* What an op sees of the run that it is part of. Each op has a file; agent/model/ops.ts defines the arithmetic. */
#ifndef HTP_OPS_H
#define HTP_OPS_H

#include "floats.h"
#include "pace.h"
#include "vtcm.h"
#include "workers.h"

typedef struct {
  const htp_op *op;
  uint32_t rows;
  const int32_t *slots, *positions, *tokens;
  const int32_t (*coordinates)[HTP_AXES]; /* by row of the run */
  const word *side;
  uint32_t side_width;
  const uint32_t *picked; /* which of the run's rows these are, or null for all */
  htp_address shared_cache;
  vec *values;
  vec *worker_scratch;
  uint32_t worker_vectors;
  vtcm_grant vtcm;
  layer_pacer *pacer;
} op_job;

INLINE void *at(htp_address address) { return (void *)(uintptr_t)address; }

INLINE vec *row_of(const op_job *job, htp_value value, uint32_t row) {
  return job->values + value.before * job->rows + row * value.vectors;
}

/* Run number `index` of `length` floats in a row: a head, say. */
INLINE word *part_of(const op_job *job, htp_value value, uint32_t row, uint32_t index, uint32_t length) {
  return (word *)row_of(job, value, row) + index * length;
}

INLINE vec *slot_in(htp_address state, const op_job *job, uint32_t row) {
  return (vec *)at(state) + (uint32_t)job->slots[row] * job->op->slot_vectors;
}

INLINE vec *state_of(const op_job *job, uint32_t row) { return slot_in(job->op->state, job, row); }

void embed(const op_job *job);
void rmsnorm(const op_job *job);
void matmul(const op_job *job);
void rope(const op_job *job);
void attention(const op_job *job);
void gate(const op_job *job);
void conv(const op_job *job);
void delta(const op_job *job);
void scaled_add(const op_job *job);
void side(const op_job *job);

/* Matrix products so far whose tiles went through VTCM. */
uint32_t matmul_staged_products(void);
/* Slices so far: one for each product, or more under a byte rate. */
uint32_t matmul_slices(void);

#endif
