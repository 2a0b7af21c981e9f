/* Chooses a matrix's variant by timing the candidates on that matrix. The choice is cached by type and shape. */
#ifndef HEXLING_OPENCL_TUNER_H
#define HEXLING_OPENCL_TUNER_H

#include "variant.h"

/* Linux resets an Adreno whose kernel runs for half a second or so, or whose submission takes a few. */
#define LONGEST_LAUNCH_NS 1e8

typedef struct {
  variant way;
  float products_per_ns; /* infinite if it was not measured */
} tuning;

/* Never fails: the portable variant stands when nothing can be measured. */
tuning tuner_choose(const matrix *weights, batch size);

/* The first hardware dot product that was chosen for a product, and so is known to work. Otherwise the portable one. */
uint8_t tuner_trusted_dot(void);

/* The lowest rate that has been measured for a tiled product. */
float tuner_prefill_rate(void);

#endif
