/*
 * All that a plugin in C needs: fill in an hx_plugin and `return hx_serve(&plugin);` from main. One process serves one
 * session, one call at a time, so a plugin may keep its state in statics. The wire format is in docs/plugins.md.
 *
 * A call fails by `return hx_fail("cause; remedy")`. The agent then ends the process, except after `load`, which must
 * free what it took. Requests are checked first: layers are loaded, slots, positions, tokens and rows are in range.
 */
#ifndef HEXLING_PLUGIN_H
#define HEXLING_PLUGIN_H

#include "half.h"
#include "layer.h"

#define HX_PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

#define HX_MAX_SPECULATIVE_ROWS 7 /* of one slot in a run */

typedef struct {
  uint32_t index;       /* 1 for `htp.1`; each session has its own process */
  uint32_t context;     /* positions per sequence */
  uint32_t slots;       /* sequences kept at once */
  uint32_t max_rows;    /* in one run */
  uint32_t max_outputs; /* rows that one run returns from an output head */
  uint32_t threads;
  bool float_activations;
  const char *cache_folder; /* exists, is this plugin's own and survives restarts; "" when there is none */
  const char *binary_hash;  /* SHA-256 of the executable in hex, for cache keys */
} hx_session;

typedef enum { HX_CPU, HX_GPU, HX_NPU } hx_unit;

typedef struct {
  char device[256]; /* for people: the device and its driver */
  hx_unit unit;
  bool emulated;
  uint32_t ops, weight_types; /* masks of HX_BIT() */
  uint64_t memory_bytes;
  uint32_t max_rows, max_slots; /* preset to the session's */
  /* The rest are optional. A run asks for none that is not offered here. */
  uint32_t max_top_k, max_chain;
  bool takes_speculative, returns_hidden;
  bool shares_weights; /* layers that name the same matrix hold it once */
} hx_capabilities;

/* Row i belongs to slots[i] at positions[i]. A slot's rows are adjacent and consecutive; position 0 starts it afresh. */
typedef struct {
  uint32_t layer_count;
  hx_layer *const *layers;
  uint32_t rows;
  const int32_t *slots, *positions, *tokens;
  const int32_t *coordinates; /* rows × HX_AXES, or NULL: each of a row's coordinates is its position */
  const float *input;         /* rows × the first layer's input_width */
  const float *side;          /* rows × side_width, which covers the columns of every `side` op */
  uint32_t side_width;
  uint32_t output_count;
  const int32_t *outputs;    /* the rows to return, ascending; may be none */
  float *output;             /* to fill: output_count × the last layer's output_width */
  uint64_t bytes_per_second; /* 0: no limit */

  /* For optional capabilities; docs/plugins.md has their rules. Each count is 0 when it is not asked for. */
  uint32_t top_k; /* `output` then has top_k + 1 values a row: the highest, falling, and the lowest or NaN */
  int32_t *ids;   /* to fill: output_count × top_k */
  uint32_t speculative_count;
  const int32_t *speculative; /* rows that may be taken back, ascending: the last of their slot's, never its first */
  float *hidden;  /* to fill, unless NULL: the last layer's input for every row */
  uint32_t chain; /* further rows, each fed from the one before; `output` and `ids` have room for them */
} hx_run;

typedef enum {
  HX_POWER_BURST,
  HX_POWER_SUSTAINED_HIGH_PERFORMANCE,
  HX_POWER_HIGH_PERFORMANCE,
  HX_POWER_BALANCED,
  HX_POWER_LOW_BALANCED,
  HX_POWER_HIGH_POWER_SAVER,
  HX_POWER_POWER_SAVER,
  HX_POWER_LOW_POWER_SAVER,
} hx_power;

typedef struct {
  const char *name;
  bool (*open)(const hx_session *session, hx_capabilities *capabilities); /* `session` outlives the call */
  bool (*load)(hx_layer *layer);
  bool (*drop)(hx_layer *layer);
  bool (*run)(const hx_run *run);
  /* Gives slot `to` the first `length` cached positions of `from` (never the same slot), and all its other state. */
  bool (*copy)(hx_layer *const *layers, uint32_t layer_count, uint32_t from, uint32_t to, uint32_t length);
  /* Called for each stateful op, with hx_op_state_bytes(op, length) bytes in the layout of docs/plugins.md. */
  bool (*save)(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, void *bytes);
  bool (*restore)(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, const void *bytes);
  bool (*set_power)(hx_power mode);

  /* The rest may be NULL. */
  void (*diagnose)(void); /* for `doctor`, before any `open`: calls hx_finding for each thing that it checks */
  void (*close)(void);    /* at an orderly end, after a successful `open` and once every layer is dropped */
  void (*idle)(void);     /* once, when no request has come for idle_ms after the last */
  uint32_t idle_ms;
} hx_plugin;

/* Answers requests until the agent closes the channel or dies. Returns the exit status. */
int hx_serve(const hx_plugin *plugin);

/* Sets the failing call's message and returns false. An argument may be hx_error(), to add context. */
bool hx_fail(const char *format, ...) HX_PRINTF(1, 2);
const char *hx_error(void);

/* Running totals and gauges that go out with each run. `name` must be a literal. `runs` and `ops` are kept for you. */
void hx_count(const char *name, int64_t change);
void hx_set_counter(const char *name, int64_t value);

/* A figure for the planner: in `open` about the device (`vtcm_bytes`), in `load` about the layer. A literal name. */
void hx_fact(const char *name, int64_t value);

typedef enum { HX_OK, HX_WARNING, HX_PROBLEM } hx_severity;

/* One line of `doctor`. `remedy` may be NULL for HX_OK. Strings are copied. */
void hx_finding(hx_severity severity, const char *subject, const char *remedy, const char *format, ...) HX_PRINTF(4, 5);

/* Before slow work such as compiling: moves the current call's deadline to at least `seconds` from now. */
void hx_busy(uint32_t seconds, const char *what);

/* Keeps a run's byte rate: call hx_pace after each piece of work, with its part of the layer's step_bytes. */
typedef struct {
  uint64_t bytes_per_second;
  uint64_t due_ns;
} hx_pacer;

hx_pacer hx_pacer_start(uint64_t bytes_per_second);
void hx_pace(hx_pacer *pacer, uint64_t bytes);

/* Monotonic. */
uint64_t hx_now_ns(void);

#endif
