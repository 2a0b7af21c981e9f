#include "variant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/layout.h"

/* Up to here, several passes of 8 rows beat a tile that is mostly empty. */
#define MOST_UNTILED_TOKENS 24

static const struct {
  const char *name, *option;
  const bool *offered; /* NULL: always */
  bool needs_newer_language;
} DOTS[DOT_COUNT] = {
    {"portable", "", NULL, false},
    {"khronos", "-DDOT_KHRONOS", &device.khronos_dot, true},
    {"qualcomm", "-DDOT_QUALCOMM", &device.qualcomm_dot, false},
    {"dp4a", "-DDOT_DP4A", &device.dp4a, false},
};

typedef struct {
  const char *name;
  uint32_t group, lane_rows;
  uint32_t lane_tokens, tile_rows, tile_tokens;
  bool subgroups;
} shape;

/* Named for lanes × rows of a lane. Half a stripe doubles the work-groups of a short, wide matrix. Ties go to the
 * earlier. */
static const shape MATVEC_SHAPES[] = {
    {"matvec64x1", .group = 64, .lane_rows = 1, .tile_rows = STRIPE},
    {"matvec256x2-half", .group = 256, .lane_rows = 2, .tile_rows = STRIPE / 2},
    {"matvec256x2", .group = 256, .lane_rows = 2, .tile_rows = STRIPE},
    {"matvec128x4", .group = 128, .lane_rows = 4, .tile_rows = STRIPE},
};

/* Named for rows × tokens. Each needs under 32 KB of local memory, and the first fits the Adreno 702's 16 KB. */
static const shape TILE_SHAPES[] = {
    {"tile32x32", 64, 4, 4, 32, 32, false},
    {"tile64x64", 128, 8, 4, 64, 64, false},
    {"tile128x64", 128, 8, 8, 128, 64, false},
    {"tile-subgroups", 128, 16, 1, 32, 64, true},
};

static bool is_forced;
static uint8_t forced_dot, forced_matvec, forced_tile;

batch batch_for(uint32_t tokens) {
  return tokens == 1 ? BATCH_1 : tokens <= 4 ? BATCH_4 : tokens <= MOST_UNTILED_TOKENS ? BATCH_8 : BATCH_TILED;
}

uint8_t shape_count(batch size) { return size == BATCH_TILED ? COUNT(TILE_SHAPES) : COUNT(MATVEC_SHAPES); }

static const shape *shape_of(batch size, variant way) {
  return (size == BATCH_TILED ? TILE_SHAPES : MATVEC_SHAPES) + way.shape;
}

bool type_takes_int8(hx_weight_type type) { return !session.float_activations && !IS_FLOAT(type); }

static bool has_dot(uint8_t dot) { return !DOTS[dot].offered || *DOTS[dot].offered; }

static bool has_shape(const shape *form) {
  return form->group <= device.max_group && (!form->subgroups || device.subgroups);
}

bool variant_is_offered(const matrix *weights, batch size, variant way) {
  if (way.dot >= DOT_COUNT || way.shape >= shape_count(size)) return false;
  const shape *form = shape_of(size, way);
  return has_dot(way.dot) && has_shape(form) && (takes_int8(weights) || (way.dot == 0 && !form->subgroups));
}

/* Calls `visit` with each name that this device offers, and the index to which choosing it sets `choice`. */
static void each_name(void (*visit)(const char *name, uint8_t *choice, uint8_t index, char *text), char *text) {
  for (uint8_t i = 0; i < DOT_COUNT; i++)
    if (has_dot(i)) visit(DOTS[i].name, &forced_dot, i, text);
  for (uint8_t i = 0; i < COUNT(MATVEC_SHAPES); i++)
    if (has_shape(&MATVEC_SHAPES[i])) visit(MATVEC_SHAPES[i].name, &forced_matvec, i, text);
  for (uint8_t i = 0; i < COUNT(TILE_SHAPES); i++)
    if (has_shape(&TILE_SHAPES[i])) visit(TILE_SHAPES[i].name, &forced_tile, i, text);
}

static void append_name(const char *name, uint8_t *choice, uint8_t index, char *list) {
  (void)choice, (void)index;
  strcat(strcat(list, *list ? " " : ""), name);
}

/* Empties the word once it has matched. */
static void force_if_named(const char *name, uint8_t *choice, uint8_t index, char *word) {
  if (strcasecmp(name, word) != 0) return;
  *choice = index;
  *word = '\0';
}

const char *variant_names(void) {
  static char list[256];
  list[0] = '\0';
  each_name(append_name, list);
  return list;
}

bool variants_open(void) {
  const char *setting = getenv("HEXLING_OPENCL_VARIANT");
  char words[256], *rest;
  snprintf(words, sizeof words, "%s", setting ? setting : "");
  for (char *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
    each_name(force_if_named, word);
    if (*word)
      return hx_fail("HEXLING_OPENCL_VARIANT names \"%s\", which this device lacks; choose from: %s", word,
                     variant_names());
    is_forced = true;
  }
  return true;
}

bool variant_is_forced(const matrix *weights, batch size, variant *way) {
  *way = (variant){takes_int8(weights) ? forced_dot : 0, size == BATCH_TILED ? forced_tile : forced_matvec};
  if (!variant_is_offered(weights, size, *way)) way->shape = 0;
  return is_forced;
}

/* Compilers default to OpenCL C 1.2, in which some hide the newer extensions. */
static const char *newest_language(void) {
  int major = 1;
  sscanf(device.version, "OpenCL %d", &major);
  return major >= 3 ? "-cl-std=CL3.0" : major == 2 ? "-cl-std=CL2.0" : "";
}

const char *dot_options(uint8_t dot) {
  static char options[64];
  snprintf(options, sizeof options, "%s %s", DOTS[dot].option, DOTS[dot].needs_newer_language ? newest_language() : "");
  return options;
}

product_kernel variant_kernel(const matrix *weights, batch size, variant way) {
  const shape *form = shape_of(size, way);
  const bool int8 = takes_int8(weights);
  char shared[128];
  snprintf(shared, sizeof shared, "-DTYPE=%d -DLANE_ROWS=%u %s %s", weights->type, form->lane_rows,
           DOTS[way.dot].option, DOTS[way.dot].needs_newer_language || form->subgroups ? newest_language() : "");
  product_kernel how = {
      NULL, int8 ? DOTS[way.dot].name : "float", form->name, size == BATCH_TILED, form->tile_rows, form->tile_tokens,
      0};
  if (how.tiled) {
    how.code = kernel_with(int8 ? "matmul_int8" : "matmul_float", form->group,
                           "%s -DLANE_TOKENS=%u -DTILE_ROWS=%u -DTILE_TOKENS=%u -DSUBGROUPS=%d %s", shared,
                           form->lane_tokens, form->tile_rows, form->tile_tokens, form->subgroups,
                           form->subgroups && device.qualcomm_subgroup_size ? "-DQUALCOMM_SUBGROUP_SIZE" : "");
  } else {
    how.group_tokens = size == BATCH_1 ? 1 : size == BATCH_4 ? 4 : 8;
    how.code = kernel_with("matvec", form->group, "%s -DTILE_ROWS=%u -DINT8=%d -DTOKENS=%u", shared, form->tile_rows,
                           int8, how.group_tokens);
  }
  return how;
}

bool product_launch(const product_kernel *how, const matrix *weights, const matrix_part *part, uint32_t top,
                    uint32_t rows, const product_operands *operands) {
  const uint32_t down = divide_up(rows, how->group_rows), across = divide_up(operands->tokens, how->group_tokens);
  /* Tiles that share weights are neighbours, so that all but the first find them in the cache. */
  const grid groups = how->tiled ? (grid){across, down, 1} : (grid){down, across, 1};
  const buffer *outputs = operands->outputs;
  const uint32_t *widths = operands->widths;
  return LAUNCH(how->code, groups, MEM(&part->cells), MEM(operands->input), MEM(&operands->bias), MEM(&outputs[0]),
                MEM(&outputs[1]), MEM(&outputs[2]), MEM(&outputs[3]), U32(widths[0]), U32(widths[1]), U32(widths[2]),
                U32(widths[3]), U32(part->cell_count), U32(weights->units), U32(part->rows), U32(part->first_row),
                U32(top / how->group_rows), U32(operands->tokens), U32(operands->accumulate));
}

uint64_t staged_row_bytes(const matrix *weights) {
  return (uint64_t)weights->units * (takes_int8(weights) ? UNIT + 4 * sizeof(float) : UNIT * sizeof(float));
}

bool quantize_launch(kernel *quantize, const matrix *weights, const buffer *input, const buffer *output,
                     uint32_t tokens) {
  return LAUNCH(quantize, lanes_for(weights->units * tokens, 1), MEM(input), MEM(output), U32(weights->units),
                U32(tokens));
}
