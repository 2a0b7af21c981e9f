/* Converts an int8 cache's records (see kernels/layout.h) to and from the halves in which state is saved. */
#ifndef HEXLING_OPENCL_INT8_CACHE_H
#define HEXLING_OPENCL_INT8_CACHE_H

#include "device.h"

/* `halves` need not be aligned. Both fail only for want of memory. */
bool records_to_halves(const hx_op *op, size_t count, const uint32_t *records, void *halves);
bool halves_to_records(const hx_op *op, size_t count, const void *halves, uint32_t *records);

#endif
