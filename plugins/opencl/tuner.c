#include "tuner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "kernels/layout.h"

#define FEWEST_WEIGHTS (1 << 17) /* below this, a launch costs more than any variant saves */
#define MOST_ROWS 32768
#define FIRST_PRODUCTS (1 << 24) /* safe on the slowest GPU */
#define ROW_STEP 256
#define FEWEST_TILE_TOKENS 64
#define MOST_TILE_TOKENS 512
#define SAMPLE_NS 2e6
#define SAMPLES 3
#define WINNING_SHARE 0.98 /* of the best time so far; nearer than that is noise */
#define TRIAL_SECONDS 60
#define MAX_KEY 128
#define REMEMBERED 256

/* One matrix with made-up activations, and what the portable variant makes of them. */
typedef struct {
  const matrix *weights;
  batch size;
  matrix_part part;
  uint32_t tokens, launches;
  buffer floats, quantized, output;
  float *expected, *actual;
} trial;

static size_t output_count(const trial *self) { return (size_t)self->tokens * self->part.rows; }

static bool fill_input(trial *self) {
  const size_t count = (size_t)self->tokens * self->weights->units * UNIT;
  float *values = buffer_map_new(&self->floats, count * sizeof(float), "a measurement");
  if (!values) return false;
  uint32_t state = 1;
  for (size_t i = 0; i < count; i++) values[i] = (float)(int32_t)(state = state * 1664525 + 1013904223) * 0x1p-31f;
  return buffer_unmap(&self->floats, values);
}

static bool launch(const trial *self, const product_kernel *how, uint32_t times) {
  const product_operands operands = {.input = takes_int8(self->weights) ? &self->quantized : &self->floats,
                                     .outputs = {self->output},
                                     .widths = {self->part.rows},
                                     .tokens = self->tokens};
  bool launched = true;
  while (launched && times-- > 0)
    launched = product_launch(how, self->weights, &self->part, 0, self->part.rows, &operands);
  return launched;
}

static bool compute(const trial *self, const product_kernel *how, float *into) {
  return (!takes_int8(self->weights) ||
          quantize_launch(kernel_named("quantize"), self->weights, &self->floats, &self->quantized, self->tokens)) &&
         buffer_clear(&self->output, 0, self->output.bytes) && launch(self, how, 1) &&
         buffer_read(&self->output, 0, output_count(self) * sizeof(float), into) && device_wait();
}

/* Nanoseconds per launch: the least of several samples, since other programs only ever add time. */
static double time_of(const trial *self, const product_kernel *how) {
  double least = INFINITY;
  for (int sample = 0; sample < SAMPLES; sample++) {
    const uint64_t start = hx_now_ns();
    if (!launch(self, how, self->launches) || !device_wait()) return INFINITY;
    least = fmin(least, (double)(hx_now_ns() - start) / self->launches);
  }
  return least;
}

static bool agrees(const trial *self) {
  double error = 0, size = 0;
  for (size_t i = 0; i < output_count(self); i++) {
    const double difference = fabs((double)self->actual[i] - self->expected[i]);
    if (isnan(difference)) return false;
    error = fmax(error, difference);
    size = fmax(size, fabs(self->expected[i]));
  }
  return error <= 1e-3 * size;
}

/*
 * Infinite for a variant that the driver refuses or computes wrongly. A mark stays in the cache while it is tried, so
 * one that takes the process down with it is not tried by the next.
 */
static double try_variant(const trial *self, variant way) {
  const product_kernel how = variant_kernel(self->weights, self->size, way);
  char mark[MAX_KEY];
  size_t bytes;
  snprintf(mark, sizeof mark, "trying %d %d %s %s", self->weights->type, self->size, how.dot_name, how.shape_name);
  void *crashed = cache_get(mark, &bytes);
  double time = INFINITY;
  if (!crashed) {
    cache_put(mark, "!", 1);
    hx_busy(TRIAL_SECONDS, "measuring OpenCL kernels");
    if (compute(self, &how, self->actual) && agrees(self)) time = time_of(self, &how);
    cache_remove(mark);
  }
  free(crashed);
  hx_count(isinf(time) ? "variants_rejected" : "variants_measured", 1);
  return time;
}

/* Sizes the work for this device by the portable variant's time, which it returns. */
static double calibrate(trial *self, uint32_t most_tokens) {
  const product_kernel portable = variant_kernel(self->weights, self->size, (variant){0, 0});
  self->tokens = smaller(most_tokens, FEWEST_TILE_TOKENS);
  self->launches = 1;
  const uint32_t most_rows = self->part.rows, affordable = FIRST_PRODUCTS / self->tokens / self->weights->columns;
  self->part.rows = smaller(most_rows, ROW_STEP * larger(1, affordable / ROW_STEP));
  hx_busy(TRIAL_SECONDS, "measuring OpenCL kernels");
  for (;;) {
    if (!compute(self, &portable, self->expected)) return INFINITY;
    const double time = time_of(self, &portable);
    if (isinf(time)) return time;
    if (4 * time < LONGEST_LAUNCH_NS && self->part.rows < most_rows) {
      self->part.rows = smaller(most_rows, 4 * self->part.rows);
    } else if (time < SAMPLE_NS && self->tokens < most_tokens) {
      self->tokens = smaller(most_tokens, 2 * self->tokens);
    } else {
      self->launches = (uint32_t)ceil(SAMPLE_NS / time);
      return self->launches > 1 ? time_of(self, &portable) : time;
    }
  }
}

/* Whether the variant works at all. */
static bool challenge(const trial *self, variant way, variant *best, double *best_time) {
  if (!variant_is_offered(self->weights, self->size, way)) return false;
  const double time = try_variant(self, way);
  if (time < WINNING_SHARE * *best_time) {
    *best = way;
    *best_time = time;
  }
  return !isinf(time);
}

/*
 * Returns the best time. Trying all pairs would compile too much. Shapes go first, with the first hardware dot product
 * that works: on a poor shape, waiting for memory hides which dot product is faster.
 */
static double search(const trial *self, variant *best, double best_time) {
  uint8_t first_dot = 0;
  for (uint8_t dot = 1; dot < DOT_COUNT && first_dot == 0; dot++)
    if (challenge(self, (variant){dot, 0}, best, &best_time)) first_dot = dot;
  for (uint8_t form = 1; form < shape_count(self->size); form++)
    challenge(self, (variant){first_dot, form}, best, &best_time);
  for (uint8_t dot = first_dot + 1; first_dot > 0 && dot < DOT_COUNT; dot++)
    challenge(self, (variant){dot, best->shape}, best, &best_time);
  return best_time;
}

static bool measure(const matrix *weights, batch size, tuning *best) {
  trial self = {.weights = weights, .size = size, .part = weights->parts[0]};
  const uint32_t most_tokens = size == BATCH_TILED ? smaller(session.max_rows, MOST_TILE_TOKENS)
                                                   : variant_kernel(weights, size, best->way).group_tokens;
  self.part.rows = smaller(self.part.rows, MOST_ROWS);
  self.tokens = most_tokens;
  const size_t output_bytes = output_count(&self) * sizeof(float);
  double best_time = INFINITY;
  if ((self.expected = malloc(output_bytes)) && (self.actual = malloc(output_bytes)) && fill_input(&self) &&
      buffer_reserve(&self.output, output_bytes, "a measurement") &&
      buffer_reserve(&self.quantized, takes_int8(weights) ? most_tokens * staged_row_bytes(weights) : 0,
                     "a measurement"))
    best_time = calibrate(&self, most_tokens);

  const bool measurable = !isinf(best_time);
  if (measurable)
    best->products_per_ns =
        (float)((double)output_count(&self) * weights->columns / search(&self, &best->way, best_time));

  device_wait();
  buffer_release(&self.floats);
  buffer_release(&self.quantized);
  buffer_release(&self.output);
  free(self.expected);
  free(self.actual);
  return measurable;
}

static tuning recall_or_measure(const matrix *weights, batch size, const char *key) {
  tuning found = {{0, 0}, INFINITY};
  size_t bytes;
  tuning *stored = cache_get(key, &bytes);
  if (stored && bytes == sizeof found && variant_is_offered(weights, size, stored->way) && stored->products_per_ns > 0)
    found = *stored;
  else if (measure(weights, size, &found)) cache_put(key, &found, sizeof found);
  free(stored);
  const product_kernel how = variant_kernel(weights, size, found.way);
  fprintf(stderr, "%s: %s,%s\n", key, how.dot_name, how.shape_name);
  return found;
}

static tuning choose(const matrix *weights, batch size) {
  /* Without a cache folder, too, a model's layers share one measurement. */
  static struct {
    char key[MAX_KEY];
    tuning found;
  } remembered[REMEMBERED];
  static uint32_t choices;

  variant way;
  if (variant_is_forced(weights, size, &way)) return (tuning){way, INFINITY};
  /* A CPU device only stands in for a GPU, and compiles slowly. */
  if (device.is_cpu || (uint64_t)weights->rows * weights->columns < FEWEST_WEIGHTS) return (tuning){{0, 0}, INFINITY};

  static const char *const BATCH_NAMES[] = {"1 row", "4 rows", "8 rows", "prefill"};
  char key[MAX_KEY];
  snprintf(key, sizeof key, "variant for type %d, %u x %u, %s, %s, chunks of %u", weights->type, weights->rows,
           weights->columns, takes_int8(weights) ? "int8" : "float", BATCH_NAMES[size],
           size == BATCH_TILED ? session.max_rows : 8);
  for (uint32_t i = 0; i < smaller(choices, REMEMBERED); i++)
    if (strcmp(remembered[i].key, key) == 0) return remembered[i].found;
  const tuning found = recall_or_measure(weights, size, key);
  strcpy(remembered[choices % REMEMBERED].key, key);
  return remembered[choices++ % REMEMBERED].found = found;
}

static uint8_t trusted_dot;
static float prefill_rate = INFINITY;

tuning tuner_choose(const matrix *weights, batch size) {
  const tuning found = choose(weights, size);
  if (trusted_dot == 0) trusted_dot = found.way.dot;
  if (size == BATCH_TILED) prefill_rate = fminf(prefill_rate, found.products_per_ns);
  return found;
}

float tuner_prefill_rate(void) { return prefill_rate; }

uint8_t tuner_trusted_dot(void) { return trusted_dot; }
