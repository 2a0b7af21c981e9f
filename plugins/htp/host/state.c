#include "state.h"

#include <math.h>
#include <string.h>

#include "compile.h"
#include "step.h"

#define LARGEST_HALF 65504.0f

/* The kernel synchronizes whole buffers, so the host touches none that holds every slot's state. */
static shared_buffer transfer;

/* One walk over both layouts serves both directions. */
typedef struct {
  const htp_op *op;
  char *packed;
  void *saved;
  uint32_t length;
  bool saving;
} conversion;

static void move_float(const conversion *c, size_t saved_index, uint32_t vector, uint32_t lane) {
  float *ours = (float *)c->packed + (size_t)vector * HTP_LANES + lane, *saved = (float *)c->saved + saved_index;
  if (c->saving) *saved = *ours;
  else *ours = *saved;
}

static void convert_conv(const conversion *c) {
  uint32_t remembered = c->op->conv.taps - 1, channels = c->op->input.width;
  for (uint32_t tap = 0; tap < remembered; tap++)
    for (uint32_t channel = 0; channel < channels; channel++)
      move_float(c, (size_t)tap * channels + channel, channel / HTP_LANES * remembered + tap, channel % HTP_LANES);
}

static void convert_delta(const conversion *c) {
  uint32_t size = c->op->delta.head_size;
  size_t index = 0;
  for (uint32_t head = 0; head < c->op->delta.value_heads; head++)
    for (uint32_t value = 0; value < size; value++)
      for (uint32_t key = 0; key < size; key++)
        move_float(c, index++, (head * htp_vectors(size) + value / HTP_LANES) * size + key, value % HTP_LANES);
}

static int16_t *cached(htp_cache_tile *tile, bool of_values, uint32_t lane, uint32_t dimension) {
  uint32_t group = dimension / HTP_LANES, within = dimension % HTP_LANES;
  return of_values ? &tile->groups[group].values[lane / 2][within][lane % 2]
                   : &tile->groups[group].keys[within / 2][lane][within % 2];
}

static float bounded(uint16_t half) { return fmaxf(fminf(hx_half_to_float(half), LARGEST_HALF), -LARGEST_HALF); }

/* As dsp/attention.c chooses it. */
static int32_t cache_exponent(const uint16_t *head, uint32_t size) {
  float largest = 0;
  int exponent;
  for (uint32_t i = 0; i < size; i++) largest = fmaxf(largest, fabsf(bounded(head[i])));
  frexpf(largest, &exponent);
  return largest == 0 || exponent - HTP_CACHE_BITS < HTP_CACHE_MIN_EXPONENT ? HTP_CACHE_MIN_EXPONENT
                                                                            : exponent - HTP_CACHE_BITS;
}

static void convert_head(const conversion *c, htp_cache_tile *tile, bool of_values, uint32_t lane, uint16_t *head) {
  uint32_t size = c->op->attention.head_size;
  int32_t *exponent = &(of_values ? tile->value_exponents : tile->key_exponents)[lane];
  if (!c->saving) *exponent = cache_exponent(head, size);
  float step = ldexpf(1, *exponent);
  for (uint32_t i = 0; i < size; i++) {
    int16_t *ours = cached(tile, of_values, lane, i);
    if (c->saving) head[i] = hx_float_to_half(*ours * step);
    else *ours = (int16_t)lroundf(bounded(head[i]) / step);
  }
}

static void convert_attention(const conversion *c) {
  uint32_t size = c->op->attention.head_size;
  size_t tile_bytes = htp_cache_tile_vectors(size) * HTP_VECTOR_BYTES;
  uint32_t tiles = used_tiles(c->op, c->length), window = c->op->attention.window;
  uint32_t oldest = window > 0 && c->length > window ? c->length - window : 0;
  uint16_t *head = c->saved;
  for (int of_values = 0; of_values < 2; of_values++)
    for (uint32_t position = oldest; position < c->length; position++)
      for (uint32_t kv_head = 0; kv_head < c->op->attention.kv_heads; kv_head++, head += size) {
        char *tile = c->packed + (kv_head * tiles + position / HTP_LANES % tiles) * tile_bytes;
        convert_head(c, (htp_cache_tile *)tile, of_values, position % HTP_LANES, head);
      }
}

static bool convert(const hx_layer *layer, uint32_t op_index, uint32_t slot, htp_vote vote, conversion c) {
  c.op = &((const compiled_layer *)layer->user)->ops[op_index];
  state_parts parts = used_parts(c.op, c.length);
  uint32_t bytes = parts.count * parts.vectors * HTP_VECTOR_BYTES;
  if (bytes == 0) return true;
  if (!buffer_reserve(&transfer, bytes)) return false;
  c.packed = transfer.host;
  if (c.saving && !(step_transfer(c.op, slot, parts, transfer.dsp, true, vote) &&
                    buffer_maintain_dsp(&transfer, HTP_FLUSH, 0, bytes)))
    return false;
  host_access access = c.saving ? HOST_READS : HOST_WRITES;
  if (!buffer_begin(&transfer, access)) return false;
  if (!c.saving) memset(c.packed, 0, bytes);
  (c.op->kind == HTP_ATTENTION ? convert_attention : c.op->kind == HTP_CONV ? convert_conv : convert_delta)(&c);
  if (!buffer_end(&transfer, access)) return false;
  return c.saving || (buffer_maintain_dsp(&transfer, HTP_INVALIDATE, 0, bytes) &&
                      step_transfer(c.op, slot, parts, transfer.dsp, false, vote));
}

bool save_state(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, void *bytes, htp_vote vote) {
  return convert(layer, op_index, slot, vote, (conversion){.saved = bytes, .length = length, .saving = true});
}

bool restore_state(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, const void *bytes,
                   htp_vote vote) {
  return convert(layer, op_index, slot, vote, (conversion){.saved = (void *)bytes, .length = length, .saving = false});
}

bool state_release(void) { return buffer_release(&transfer); }
