/* Picks the top k of an output head's values on the device, so that its rows need not leave it. */
#ifndef HEXLING_OPENCL_CHOICE_H
#define HEXLING_OPENCL_CHOICE_H

#include "step.h"

/* Each is one more round of one work-group. */
#define MAX_TOP_K 128

/* Its results fit where one row's top-k values would. */
#define MAX_CHAIN (MAX_TOP_K / 2 - 1)

bool choice_reserve(const hx_layer *head, uint32_t rows);

/* Chooses among the first output_count rows of the head's output. `link` is the row's place in a chain, else 0. */
bool choice_enqueue(const hx_run *run, const hx_layer *head, uint32_t link);

/* Makes the next row of a chain from what was chosen for `link`: its input, and a table of one row. */
bool choice_feed_back(const hx_run *run, const hx_layer *head, uint32_t link, const buffer *table);

/* Enqueues the reading of all that the run has chosen. */
bool choice_read(const hx_run *run);

#endif
