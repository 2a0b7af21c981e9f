/* A layer as a plugin receives it. The arithmetic of each op is defined in agent/model/ops.ts and docs/plugins.md. */
#ifndef HEXLING_LAYER_H
#define HEXLING_LAYER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* GGML's ids. All are below 32, so a set of them is a mask of HX_BIT()s. */
typedef enum {
  HX_F32 = 0,
  HX_F16 = 1,
  HX_Q4_0 = 2,
  HX_Q4_1 = 3,
  HX_Q5_0 = 6,
  HX_Q5_1 = 7,
  HX_Q8_0 = 8,
  HX_Q4_K = 12,
  HX_Q5_K = 13,
  HX_Q6_K = 14,
  HX_IQ4_NL = 20,
  HX_IQ4_XS = 23,
  HX_BF16 = 30,
} hx_weight_type;

typedef enum {
  HX_EMBED, HX_NORM, HX_MATMUL, HX_ROPE, HX_ATTENTION, HX_GLU, HX_CONV, HX_DELTA, HX_ACTIVATION, HX_ADD, HX_SIDE,
} hx_op_kind;

/* In a plugin's `ops`, an op's own bit stands for its plainest form, and these for the others. */
enum {
  HX_POSITION_EMBED = HX_SIDE + 1,
  HX_LAYER_NORM, HX_GAINLESS_NORM, HX_BIASED_NORM,
  HX_MULTI_AXIS_ROPE, HX_TEMPERATURE_ROPE,
  HX_WINDOW_ATTENTION, HX_SHARED_ATTENTION, HX_CROSS_ATTENTION, HX_UNMASKED_ATTENTION, HX_INT8_ATTENTION,
  HX_LINEAR_GLU, HX_LINEAR_CONV,
  HX_WITH_GELU, HX_WITH_TANH, /* in `glu` and `activation` */
  HX_FORM_COUNT,
};

typedef enum { HX_LINEAR, HX_SILU, HX_SIGMOID, HX_GELU, HX_GELU_TANH, HX_TANH } hx_activation;

typedef enum { HX_OWN_CACHE, HX_SHARED_CACHE, HX_CROSS_CACHE, HX_NO_CACHE } hx_cache;

#define HX_BIT(id) (UINT32_C(1) << (id))
#define HX_ALL_OPS (HX_BIT(HX_FORM_COUNT) - 1)
#define HX_PLAIN_OPS (HX_BIT(HX_DELTA + 1) - 1) /* all that Llama, Phi and Qwen need for text */
#define HX_ALL_WEIGHT_TYPES                                                                                 \
  (HX_BIT(HX_F32) | HX_BIT(HX_F16) | HX_BIT(HX_BF16) | HX_BIT(HX_Q4_0) | HX_BIT(HX_Q4_1) | HX_BIT(HX_Q5_0) | \
   HX_BIT(HX_Q5_1) | HX_BIT(HX_Q8_0) | HX_BIT(HX_Q4_K) | HX_BIT(HX_Q5_K) | HX_BIT(HX_Q6_K) |                 \
   HX_BIT(HX_IQ4_NL) | HX_BIT(HX_IQ4_XS))

/* Bounds that every layer has been checked against, so that a plugin may size arrays by them. */
#define HX_MAX_LAYERS 1024 /* ids are below this */
#define HX_MAX_VALUES 64
#define HX_MAX_OPS 128
#define HX_MAX_WIDTH (UINT32_C(1) << 24)

#define HX_AXES 3 /* coordinates per row */

/* A vector of floats per row, named by its index in the layer's `widths`. */
typedef uint32_t hx_value;
#define HX_NO_VALUE UINT32_MAX

typedef struct {
  uint32_t count;
  const float *data; /* NULL when count is 0 */
} hx_floats;

typedef struct {
  const char *path;
  uint64_t offset;
  uint32_t rows;
  uint32_t stride;
} hx_row_range;

/* `rows` outputs by `columns` inputs, still in the file. */
typedef struct {
  const char *name;
  hx_weight_type type;
  uint32_t rows, columns;
  uint32_t block_values, block_bytes;
  uint32_t row_bytes;
  uint32_t range_count;
  hx_row_range *ranges;
} hx_weight;

typedef struct {
  hx_op_kind kind;
  union {
    struct { hx_value output; hx_weight weight; bool by_position; } embed;
    struct { hx_value output; uint32_t offset, width; } side;
    struct { hx_value input, output; bool centres; /* else RMS */ uint32_t size; hx_floats gain, bias; float epsilon; } norm;
    struct { hx_value input, output; hx_weight weight; hx_floats bias; bool accumulate; } matmul;
    struct {
      hx_value value;
      uint32_t head_size;
      bool halves;
      hx_floats frequencies;
      float magnitude;
      const int32_t *axes; /* one for each frequency, or NULL */
      float temperature;   /* 0 if there is none */
      uint32_t period;     /* never 0 */
    } rope;
    struct {
      hx_cache cache;
      hx_value query, key, value, output; /* key and value are HX_NO_VALUE for a shared or cross cache */
      uint32_t heads, kv_heads, head_size;
      float scale;
      bool int8;
      uint32_t window; /* 0 if there is none */
      uint32_t length; /* of a cross cache */
      uint32_t layer;  /* the id of a shared cache's owner */
      /* During a run: that layer, and which of its ops holds the cache. */
      const struct hx_layer *owner;
      uint32_t owner_op;
    } attention;
    struct { hx_value gate, input, output; hx_activation activation; } glu;
    struct { hx_value input, output; hx_activation activation; } activation;
    struct { hx_value input, addend /* or HX_NO_VALUE */, output; float scale; hx_floats bias; } add;
    struct { hx_value input, output; hx_floats kernel; uint32_t taps; bool silu; } conv;
    struct {
      hx_value input, alpha, beta, output;
      uint32_t key_heads, value_heads, head_size;
      hx_floats decay, alpha_bias;
      float epsilon;
    } delta;
  };
} hx_op;

/* Shapes are checked before a plugin sees them. All of it, vectors included, stays valid until `drop` returns. */
typedef struct hx_layer {
  uint32_t id;
  const char *name;
  hx_value input; /* HX_NO_VALUE in a layer that reads only tokens */
  hx_value output;
  uint32_t input_width, output_width;
  uint32_t value_count;
  uint32_t widths[HX_MAX_VALUES];
  uint32_t op_count;
  hx_op *ops;
  bool row_wise;         /* no row depends on another, so those that nobody asked for may be skipped at a run's end */
  bool is_head;          /* row-wise, and a run returns at most max_outputs rows of it */
  uint64_t weight_bytes; /* that one run reads */
  uint64_t step_bytes;   /* during a run: those, and the state that its rows read */
  void *user;            /* the plugin's own */
} hx_layer;

/* Copies `count` rows from row `first` on, as stored and back to back: count × row_bytes bytes. */
bool hx_read_rows(const hx_weight *weight, uint32_t first, uint32_t count, void *into);

/* The op's weight, or NULL. */
const hx_weight *hx_op_weight(const hx_op *op);

/* The bits that a plugin's `ops` must have for it. */
uint32_t hx_op_forms(const hx_op *op);

bool hx_op_is_stateful(const hx_op *op);

/* The size of an op's saved state for a sequence of `positions` tokens. */
uint64_t hx_op_state_bytes(const hx_op *op, uint32_t positions);

#endif
