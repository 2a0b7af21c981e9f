#include "state.h"

#include <stdlib.h>

#include "int8-cache.h"

static uint32_t buffers_of(const hx_op *op) { return op->kind == HX_ATTENTION ? 2 : 1; }

static bool is_int8(const hx_op *op) { return op->kind == HX_ATTENTION && op->attention.int8; }

/* In the saved state of an attention op: one for each position's keys, then one for each position's values. */
static uint64_t saved_records(const hx_op *op, uint32_t length) {
  return hx_op_state_bytes(op, length) / (sizeof(uint16_t) * op->attention.kv_heads * op->attention.head_size);
}

/* What the saved state of `length` positions takes in one of the op's buffers. */
static uint64_t bytes_for(const hx_op *op, uint32_t length) {
  if (op->kind != HX_ATTENTION) return hx_op_state_bytes(op, length);
  return saved_records(op, length) / 2 * attention_position_bytes(op);
}

static bool has_own_cache(const hx_op *op) { return op->kind == HX_ATTENTION && op->attention.cache == HX_OWN_CACHE; }

/* How much of a slot is in use once `length` positions have run. */
static uint64_t used_bytes(const hx_op *op, uint32_t length) {
  return has_own_cache(op) ? smaller(length, attention_capacity(op)) * bytes_for(op, 1) : bytes_for(op, length);
}

static size_t offset_of(const hx_op *op, uint32_t slot) { return slot * used_bytes(op, session.context); }

/* A saved state starts at `start` in its slot. A window's may go round the ring: `head` bytes lie before the turn. */
typedef struct {
  size_t start, head, tail;
} extent;

static extent extent_of(const hx_op *op, uint32_t length) {
  const size_t size = bytes_for(op, length), ring = used_bytes(op, session.context);
  const size_t start = has_own_cache(op) ? (length * bytes_for(op, 1) - size) % ring : 0;
  const size_t head = size < ring - start ? size : ring - start;
  return (extent){start, head, size - head};
}

static const loaded_op *loaded_of(const hx_layer *layer, uint32_t op_index) {
  return (const loaded_op *)layer->user + op_index;
}

/* Clearing also makes a driver that allocates lazily do so now, where failing is cheap. */
static bool allocate_slots(buffer *self, uint64_t slot_bytes) {
  return buffer_reserve(self, session.slots * slot_bytes, "a layer's cache") && buffer_clear(self, 0, self->bytes);
}

bool state_allocate(const hx_op *op, loaded_op *loaded) {
  for (uint32_t i = 0; i < buffers_of(op); i++)
    if (!allocate_slots(&loaded->states[i], used_bytes(op, session.context))) return false;
  return allocate_slots(&loaded->replay_log, replay_bytes(op));
}

static bool copy_op(const hx_op *op, const loaded_op *loaded, uint32_t from, uint32_t to, uint32_t length) {
  for (const buffer *state = loaded->states; state < loaded->states + buffers_of(op); state++)
    if (!buffer_copy(state, offset_of(op, from), state, offset_of(op, to), used_bytes(op, length))) return false;
  const size_t size = replay_bytes(op);
  return buffer_copy(&loaded->replay_log, from * size, &loaded->replay_log, to * size, size);
}

bool state_copy(hx_layer *const *layers, uint32_t layer_count, uint32_t from, uint32_t to, uint32_t length) {
  for (uint32_t l = 0; l < layer_count; l++)
    for (uint32_t index = 0; index < layers[l]->op_count; index++)
      if (!copy_op(&layers[l]->ops[index], loaded_of(layers[l], index), from, to, length)) return false;
  /* The queue is in order, so whatever comes next sees the copy; nothing need wait for it. */
  return cl_check(cl.Flush(device.queue), "start its work");
}

static bool read_state(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, void *bytes) {
  const hx_op *op = &layer->ops[op_index];
  const buffer *states = loaded_of(layer, op_index)->states;
  const extent at = extent_of(op, length);
  bool enqueued = replay_settle(layer, op_index, slot, length);
  for (uint32_t i = 0; enqueued && i < buffers_of(op); i++) {
    char *into = (char *)bytes + i * bytes_for(op, length);
    enqueued = buffer_read(&states[i], offset_of(op, slot) + at.start, at.head, into) &&
               buffer_read(&states[i], offset_of(op, slot), at.tail, into + at.head);
  }
  return device_wait() && enqueued;
}

static bool write_state(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, const void *bytes) {
  const hx_op *op = &layer->ops[op_index];
  const loaded_op *loaded = loaded_of(layer, op_index);
  const extent at = extent_of(op, length);
  bool enqueued = buffer_clear(&loaded->replay_log, slot * replay_bytes(op), replay_bytes(op));
  for (uint32_t i = 0; enqueued && i < buffers_of(op); i++) {
    const char *from = (const char *)bytes + i * bytes_for(op, length);
    enqueued = buffer_write(&loaded->states[i], offset_of(op, slot) + at.start, at.head, from) &&
               buffer_write(&loaded->states[i], offset_of(op, slot), at.tail, from + at.head);
  }
  return device_wait() && enqueued;
}

bool state_save(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, void *bytes) {
  const hx_op *op = &layer->ops[op_index];
  if (!is_int8(op) || bytes_for(op, length) == 0) return read_state(layer, op_index, slot, length, bytes);
  uint32_t *records = malloc(2 * bytes_for(op, length));
  if (!records) return fail_for_memory();
  const bool saved = read_state(layer, op_index, slot, length, records) &&
                     records_to_halves(op, saved_records(op, length), records, bytes);
  free(records);
  return saved;
}

bool state_restore(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, const void *bytes) {
  const hx_op *op = &layer->ops[op_index];
  if (!is_int8(op) || bytes_for(op, length) == 0) return write_state(layer, op_index, slot, length, bytes);
  uint32_t *records = calloc(2, bytes_for(op, length));
  if (!records) return fail_for_memory();
  const bool restored = halves_to_records(op, saved_records(op, length), bytes, records) &&
                        write_state(layer, op_index, slot, length, records);
  free(records);
  return restored;
}
