#include "run-check.h"

static bool has_causal_attention(const hx_run *run) {
  for (uint32_t i = 0; i < run->layer_count; i++)
    for (const hx_op *op = run->layers[i]->ops; op < run->layers[i]->ops + run->layers[i]->op_count; op++)
      if (op->kind == HX_ATTENTION && op->attention.cache <= HX_SHARED_CACHE) return true;
  return false;
}

static bool check_rows(const hx_run *run, const hx_session *session) {
  const bool is_bound_by_rows = session->max_rows > session->context && !has_causal_attention(run);
  const uint32_t positions = is_bound_by_rows ? session->max_rows : session->context;
  bool seen[HX_MAX_SLOTS] = {false};
  for (uint32_t row = 0; row < run->rows; row++) {
    uint32_t slot = (uint32_t)run->slots[row], position = (uint32_t)run->positions[row];
    if (slot >= session->slots || position >= positions)
      return hx_fail("slot %u, position %u is outside the session", slot, position);
    bool continues = row > 0 && run->slots[row - 1] == run->slots[row];
    if (continues ? position != (uint32_t)run->positions[row - 1] + 1 : seen[slot])
      return hx_fail("the rows of slot %u are not adjacent and consecutive", slot);
    seen[slot] = true;
  }
  for (uint32_t i = 0; i < run->output_count; i++)
    if ((uint32_t)run->outputs[i] >= run->rows || (i > 0 && run->outputs[i] <= run->outputs[i - 1]))
      return hx_fail("the rows to return are not ascending rows of the request");
  return true;
}

static bool check_speculative(const hx_run *run) {
  for (uint32_t i = 0, in_slot = 0; i < run->speculative_count; i++) {
    const uint32_t row = (uint32_t)run->speculative[i];
    const bool follows = row > 0 && row < run->rows && run->slots[row - 1] == run->slots[row] &&
                         (i == 0 || run->speculative[i - 1] < run->speculative[i]);
    const bool ends_slot = follows && (row + 1 == run->rows || run->slots[row + 1] != run->slots[row]);
    const bool goes_on = i + 1 < run->speculative_count && (uint32_t)run->speculative[i + 1] == row + 1;
    if (!follows || !(ends_slot || goes_on) || ++in_slot > HX_MAX_SPECULATIVE_ROWS)
      return hx_fail("speculative rows must be the last of their slot's, not its first, and at most %d",
                     HX_MAX_SPECULATIVE_ROWS);
    if (ends_slot) in_slot = 0;
  }
  return true;
}

static bool check_chain(const hx_run *run, const hx_session *session, const hx_layer *head) {
  const uint32_t row = run->rows - 1;
  if (run->top_k != 1 || run->output_count != 1 || (uint32_t)run->outputs[0] != row || run->speculative_count > 0 ||
      run->coordinates || run->side_width > 0)
    return hx_fail("a chain takes the top value of the last row alone, and no speculative rows or further inputs");
  if ((uint64_t)run->positions[row] + run->chain >= session->context) return hx_fail("the chain leaves the context");
  const hx_op *product = &head->ops[head->op_count - 1];
  bool fits = product->kind == HX_MATMUL && product->matmul.weight.columns == run->layers[0]->input_width;
  for (uint32_t i = 0; i < run->layer_count; i++)
    for (const hx_op *op = run->layers[i]->ops; op < run->layers[i]->ops + run->layers[i]->op_count; op++)
      fits &= op->kind != HX_EMBED ||
              op->embed.weight.rows >= (op->embed.by_position ? session->context : head->output_width);
  return fits || hx_fail("layer %s does not give what layer %s takes", head->name, run->layers[0]->name);
}

static bool check_options(const hx_run *run, const hx_session *session, const hx_capabilities *offered,
                          bool wants_hidden) {
  const hx_layer *last = run->layers[run->layer_count - 1];
  if (run->top_k > offered->max_top_k || run->chain > offered->max_chain ||
      (run->speculative_count > 0 && !offered->takes_speculative) || (wants_hidden && !offered->returns_hidden))
    return hx_fail("the run asks for a capability that this plugin does not offer");
  if (run->top_k > (last->is_head ? last->output_width : 0))
    return hx_fail("layer %s is no output head with %u values to choose", last->name, run->top_k);
  return check_speculative(run) && (run->chain == 0 || check_chain(run, session, last));
}

static bool check_table(const hx_run *run, const hx_op *op) {
  const int32_t *indices = op->embed.by_position ? run->positions : run->tokens;
  for (uint32_t row = 0; row < run->rows; row++)
    if ((uint32_t)indices[row] >= op->embed.weight.rows)
      return hx_fail("%s %d is not in %s", op->embed.by_position ? "position" : "token", indices[row],
                     op->embed.weight.name);
  return true;
}

/* Unmasked attention over a piece of a sequence would give wrong vectors and no error. */
static bool check_whole(const hx_run *run, const hx_layer *layer) {
  for (uint32_t row = 0; row < run->rows; row++)
    if (run->positions[row] > 0 && (row == 0 || run->slots[row - 1] != run->slots[row]))
      return hx_fail("layer %s takes whole sequences, from position 0", layer->name);
  return true;
}

static bool check_op(const hx_run *run, const hx_layer *layer, const hx_op *op) {
  if (op->kind == HX_SIDE && op->side.offset + op->side.width > run->side_width)
    return hx_fail("layer %s reads past the side input's %u columns", layer->name, run->side_width);
  if (op->kind == HX_ATTENTION && op->attention.cache == HX_NO_CACHE) return check_whole(run, layer);
  return op->kind != HX_EMBED || check_table(run, op);
}

bool hx_check_run(const hx_run *run, const hx_session *session, const hx_capabilities *offered, bool wants_hidden) {
  if (!check_rows(run, session) || !check_options(run, session, offered, wants_hidden)) return false;
  for (uint32_t i = 0; i < run->layer_count; i++)
    for (uint32_t op = 0; op < run->layers[i]->op_count; op++)
      if (!check_op(run, run->layers[i], &run->layers[i]->ops[op])) return false;
  return true;
}
