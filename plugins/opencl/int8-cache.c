#include "int8-cache.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/layout.h"

static void spread(float *head, size_t width) {
  for (size_t gap = 1; gap < HADAMARD_ORDER(width); gap *= 2)
    for (size_t run = 0; run < width; run += 2 * gap)
      for (size_t at = run; at < run + gap; at++) {
        const float first = head[at], second = head[at + gap];
        head[at] = first + second;
        head[at + gap] = first - second;
      }
}

bool records_to_halves(const hx_op *op, size_t count, const uint32_t *records, void *halves) {
  const size_t heads = op->attention.kv_heads, size = op->attention.head_size, width = PADDED_HEAD(size);
  float *head = malloc(width * sizeof *head);
  if (!head) return fail_for_memory();
  for (size_t n = 0; n < count * heads; n++) {
    const uint32_t *record = records + n / heads * RECORD_WORDS(heads, size);
    const uint8_t *codes = (const uint8_t *)record + n % heads * width;
    const hx_float_bits step = {.bits = record[STEP_WORD(heads, size, n % heads)]};
    for (size_t d = 0; d < width; d++) head[d] = (float)(codes[d] - 128);
    spread(head, width);
    for (size_t d = 0; d < size; d++) {
      const uint16_t half = hx_float_to_half(head[d] * (step.value / (float)HADAMARD_ORDER(width)));
      memcpy((char *)halves + (n * size + d) * sizeof half, &half, sizeof half);
    }
  }
  free(head);
  return true;
}

/* As attention_prepare.cl does. Returns the step. */
static hx_float_bits round_head(const float *head, size_t width, uint8_t *codes) {
  hx_float_bits step = {0};
  float poison = 0;
  for (size_t d = 0; d < width; d++) {
    if (fabsf(head[d]) > step.value) step.value = fabsf(head[d]);
    poison += head[d] * 0;
  }
  step.value /= 127;
  step.bits = SHORT_STEP_BITS(step.bits);
  step.value += poison;
  for (size_t d = 0; d < width; d++) codes[d] = (uint8_t)(128 + (step.value > 0 ? lrintf(head[d] / step.value) : 0));
  return step;
}

bool halves_to_records(const hx_op *op, size_t count, const void *halves, uint32_t *records) {
  const size_t heads = op->attention.kv_heads, size = op->attention.head_size, width = PADDED_HEAD(size);
  float *head = malloc(width * sizeof *head);
  if (!head) return fail_for_memory();
  for (size_t n = 0; n < count * heads; n++) {
    uint32_t *record = records + n / heads * RECORD_WORDS(heads, size);
    for (size_t d = 0; d < width; d++) {
      uint16_t half = 0;
      if (d < size) memcpy(&half, (const char *)halves + (n * size + d) * sizeof half, sizeof half);
      head[d] = hx_half_to_float(half);
    }
    spread(head, width);
    record[STEP_WORD(heads, size, n % heads)] = round_head(head, width, (uint8_t *)record + n % heads * width).bits;
  }
  free(head);
  return true;
}
