/* Picks the best of an output head's values on the device, so that its rows need not leave it. */
#ifndef HEXLING_OPENCL_CHOICE_H
#define HEXLING_OPENCL_CHOICE_H

#include "step.h"

/* Each is one more round of one work-group. */
#define MAX_BEST 128

bool choice_reserve(const hx_layer *head, uint32_t rows);

/* Enqueues the choice among the first output_count rows of the head's output, and the reading of the results. */
bool choice_enqueue(const hx_run *run, const hx_layer *head);

#endif
