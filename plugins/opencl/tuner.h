/* Chooses a matrix's variant by timing the candidates on that matrix. The choice is cached by type and shape. */
#ifndef HEXLING_OPENCL_TUNER_H
#define HEXLING_OPENCL_TUNER_H

#include "variant.h"

/* Never fails: the portable variant stands when nothing can be measured. */
variant tuner_choose(const matrix *weights, batch size);

/* The first hardware dot product that was chosen for a product, and so is known to work. Otherwise the portable one. */
uint8_t tuner_trusted_dot(void);

#endif
