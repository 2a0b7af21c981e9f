/* Each op's part of the device, and its launches. */
#ifndef HEXLING_OPENCL_OPS_H
#define HEXLING_OPENCL_OPS_H

#include "step.h"
#include "variant.h"

/* A layer's `user` is an array of these, one per op. */
typedef struct {
  bool absorbed;          /* a neighbour does its work */
  uint32_t op_count;      /* of products that this one launches, from itself on */
  bool quantizes;         /* a norm, glu or activation: its result, for the next op */
  bool turns, normalizes; /* attention: it does the two ropes before it, and the two norms before those */
  matrix *weights;
  product_kernel products[BATCH_COUNT];
  kernel *kernels[5];
  buffer vectors[3];
  buffer states[2];  /* each holds all slots in turn; attention has keys and values, and the others one state */
  buffer replay_log; /* of a recurrent op, likewise */
} loaded_op;

bool ops_load(hx_layer *layer);
void ops_drop(hx_layer *layer);
bool ops_enqueue(step *now);

void plan_fusions(const hx_layer *layer, loaded_op *loaded);

bool matmul_load(const hx_op *op, loaded_op *self);
bool matmul_enqueue(const hx_op *op, const loaded_op *self, step *now);
bool attention_load(const hx_op *op, loaded_op *self);
bool attention_enqueue(const hx_op *op, const loaded_op *self, step *now);
/* Positions in a slot of the cache that the op reads; 0 if there is none. */
uint32_t attention_capacity(const hx_op *op);
/* Of one position's keys, and as many for its values. */
uint64_t attention_position_bytes(const hx_op *op);
bool conv_load(const hx_op *op, loaded_op *self);
bool conv_enqueue(const hx_op *op, const loaded_op *self, step *now);
bool delta_load(const hx_op *op, loaded_op *self);
bool delta_enqueue(const hx_op *op, const loaded_op *self, step *now);

/* Of one slot; 0 for an op that is not recurrent. */
uint64_t replay_bytes(const hx_op *op);
/* Enqueues what brings a recurrent op's state to `length` positions, and empties its replay log. */
bool replay_settle(const hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length);

#endif
