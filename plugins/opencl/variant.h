/* The ways to compute a matrix product, and the kernel of each. */
#ifndef HEXLING_OPENCL_VARIANT_H
#define HEXLING_OPENCL_VARIANT_H

#include "kernel.h"
#include "matrix.h"

/* Steps of up to 1, 4 and 8 rows take one pass of the matrix-vector kernel; long ones are tiled. */
typedef enum { BATCH_1, BATCH_4, BATCH_8, BATCH_TILED, BATCH_COUNT } batch;

batch batch_for(uint32_t tokens);

/* Indices into the tables of dot products and of the batch's shapes. {0, 0} runs on any device. */
typedef struct {
  uint8_t dot, shape;
} variant;

#define DOT_COUNT 4
uint8_t shape_count(batch size);

/* Whether int8 activations multiply such weights. Float weights always take floats. */
bool type_takes_int8(hx_weight_type type);
static inline bool takes_int8(const matrix *weights) { return type_takes_int8(weights->type); }

bool variant_is_offered(const matrix *weights, batch size, variant way);

/* Reads HEXLING_OPENCL_VARIANT, and refuses a name that is unknown or that the device lacks. */
bool variants_open(void);

/* Whether that variable is set; if so, what it asks for. */
bool variant_is_forced(const matrix *weights, batch size, variant *way);

/* The names that the variable takes on this device, with spaces between. */
const char *variant_names(void);

/* For the compiler of any kernel that uses dot.cl. Valid until the next call. */
const char *dot_options(uint8_t dot);

typedef struct {
  kernel *code;
  const char *dot_name, *shape_name;
  bool tiled;
  uint32_t group_rows, group_tokens; /* outputs of one work-group */
  float products_per_ns;             /* set by whoever has measured it */
} product_kernel;

product_kernel variant_kernel(const matrix *weights, batch size, variant way);

#define MAX_PRODUCT_OUTPUTS 4

/* The matrix's rows fill each output in turn. `input` is what the quantize kernel wrote, or float rows of whole units.
 */
typedef struct {
  const buffer *input;
  buffer bias, outputs[MAX_PRODUCT_OUTPUTS];
  uint32_t widths[MAX_PRODUCT_OUTPUTS], tokens;
  bool accumulate;
} product_operands;

/* Computes `rows` rows of the part from `top` on: whole work-groups, but for the part's last. */
bool product_launch(const product_kernel *how, const matrix *weights, const matrix_part *part, uint32_t top,
                    uint32_t rows, const product_operands *operands);

/* Bytes that quantizing or padding leaves for each row of a step. */
uint64_t staged_row_bytes(const matrix *weights);
bool quantize_launch(kernel *quantize, const matrix *weights, const buffer *input, const buffer *output,
                     uint32_t tokens);

#endif
