/* Facts that follow from an op, and reading its weight from the model file. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "plugin.h"

const hx_weight *hx_op_weight(const hx_op *op) {
  return op->kind == HX_EMBED ? &op->embed.weight : op->kind == HX_MATMUL ? &op->matmul.weight : NULL;
}

static uint32_t bit_if(bool condition, int form) { return condition ? HX_BIT(form) : 0; }

static uint32_t activation_forms(hx_activation activation) {
  return bit_if(activation == HX_GELU || activation == HX_GELU_TANH, HX_WITH_GELU) |
         bit_if(activation == HX_TANH, HX_WITH_TANH);
}

static uint32_t variants_of(const hx_op *op) {
  switch (op->kind) {
    case HX_EMBED: return bit_if(op->embed.by_position, HX_POSITION_EMBED);
    case HX_NORM:
      return bit_if(op->norm.centres, HX_LAYER_NORM) | bit_if(!op->norm.gain.data, HX_GAINLESS_NORM) |
             bit_if(op->norm.bias.data, HX_BIASED_NORM);
    case HX_ROPE:
      return bit_if(op->rope.axes, HX_MULTI_AXIS_ROPE) | bit_if(op->rope.temperature != 0, HX_TEMPERATURE_ROPE);
    case HX_ATTENTION:
      return bit_if(op->attention.window > 0, HX_WINDOW_ATTENTION) | bit_if(op->attention.int8, HX_INT8_ATTENTION) |
             bit_if(op->attention.cache == HX_SHARED_CACHE, HX_SHARED_ATTENTION) |
             bit_if(op->attention.cache == HX_CROSS_CACHE, HX_CROSS_ATTENTION) |
             bit_if(op->attention.cache == HX_NO_CACHE, HX_UNMASKED_ATTENTION);
    case HX_GLU: return bit_if(op->glu.activation == HX_LINEAR, HX_LINEAR_GLU) | activation_forms(op->glu.activation);
    case HX_ACTIVATION: return activation_forms(op->activation.activation);
    case HX_CONV: return bit_if(!op->conv.silu, HX_LINEAR_CONV);
    default: return 0;
  }
}

uint32_t hx_op_forms(const hx_op *op) { return HX_BIT(op->kind) | variants_of(op); }

bool hx_op_is_stateful(const hx_op *op) {
  if (op->kind == HX_ATTENTION) return op->attention.cache == HX_OWN_CACHE || op->attention.cache == HX_CROSS_CACHE;
  return op->kind == HX_CONV || op->kind == HX_DELTA;
}

static uint32_t saved_positions(const hx_op *op, uint32_t positions) {
  if (op->attention.cache != HX_OWN_CACHE) return op->attention.length;
  return op->attention.window > 0 && op->attention.window < positions ? op->attention.window : positions;
}

uint64_t hx_op_state_bytes(const hx_op *op, uint32_t positions) {
  switch (op->kind) {
    case HX_ATTENTION:
      return UINT64_C(4) * saved_positions(op, positions) * op->attention.kv_heads * op->attention.head_size;
    case HX_CONV: return UINT64_C(4) * (op->conv.taps - 1) * (op->conv.kernel.count / op->conv.taps);
    case HX_DELTA: return UINT64_C(4) * op->delta.value_heads * op->delta.head_size * op->delta.head_size;
    default: return 0;
  }
}

static bool read_at(int file, const char *path, uint64_t offset, size_t size, uint8_t *into) {
  while (size > 0) {
    ssize_t got = pread(file, into, size, (off_t)offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return hx_fail("cannot read %s: %s", path, strerror(errno));
    if (got == 0) return hx_fail("%s ends before its weights do; fetch it again", path);
    into += got;
    offset += (uint64_t)got;
    size -= (size_t)got;
  }
  return true;
}

static bool read_range(const hx_row_range *range, size_t row_bytes, uint32_t first, uint32_t count, uint8_t *into) {
  int file = open(range->path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return hx_fail("cannot open %s: %s", range->path, strerror(errno));
  uint32_t rows_per_read = range->stride == row_bytes ? count : 1;
  bool ok = true;
  for (uint32_t row = 0; ok && row < count; row += rows_per_read) {
    uint64_t offset = range->offset + (uint64_t)(first + row) * range->stride;
    ok = read_at(file, range->path, offset, rows_per_read * row_bytes, into + row * row_bytes);
  }
  close(file);
  return ok;
}

bool hx_read_rows(const hx_weight *weight, uint32_t first, uint32_t count, void *into) {
  if (first > weight->rows || count > weight->rows - first)
    return hx_fail("%s has no %u rows from row %u on", weight->name, count, first);
  uint8_t *next = into;
  for (const hx_row_range *range = weight->ranges; count > 0; range++) {
    if (first >= range->rows) {
      first -= range->rows;
      continue;
    }
    uint32_t rows = count < range->rows - first ? count : range->rows - first;
    if (!read_range(range, weight->row_bytes, first, rows, next)) return false;
    next += (size_t)rows * weight->row_bytes;
    count -= rows;
    first = 0;
  }
  return true;
}
