#include "run-check.h"

static bool check_rows(const hx_run *run, const hx_session *session) {
  bool seen[HX_MAX_SLOTS] = {false};
  for (uint32_t row = 0; row < run->rows; row++) {
    uint32_t slot = (uint32_t)run->slots[row], position = (uint32_t)run->positions[row];
    if (slot >= session->slots || position >= session->context)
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

static bool check_tentative(const hx_run *run) {
  for (uint32_t i = 0, in_slot = 0; i < run->tentative_count; i++) {
    const uint32_t row = (uint32_t)run->tentative[i];
    const bool follows = row > 0 && row < run->rows && run->slots[row - 1] == run->slots[row] &&
                         (i == 0 || run->tentative[i - 1] < run->tentative[i]);
    const bool ends_slot = follows && (row + 1 == run->rows || run->slots[row + 1] != run->slots[row]);
    const bool goes_on = i + 1 < run->tentative_count && (uint32_t)run->tentative[i + 1] == row + 1;
    if (!follows || !(ends_slot || goes_on) || ++in_slot > HX_MAX_TENTATIVE_ROWS)
      return hx_fail("tentative rows must be the last of their slot's, not its first, and at most %d",
                     HX_MAX_TENTATIVE_ROWS);
    if (ends_slot) in_slot = 0;
  }
  return true;
}

static bool check_chain(const hx_run *run, const hx_session *session, const hx_layer *head) {
  const uint32_t row = run->rows - 1;
  if (run->best != 1 || run->output_count != 1 || (uint32_t)run->outputs[0] != row || run->tentative_count > 0)
    return hx_fail("a chain takes the best value of the last row alone, and no tentative rows");
  if (run->chain >= session->context - (uint32_t)run->positions[row]) return hx_fail("the chain leaves the context");
  const hx_op *product = &head->ops[head->op_count - 1];
  bool fits = product->kind == HX_MATMUL && product->matmul.weight.columns == run->layers[0]->input_width;
  for (uint32_t i = 0; i < run->layer_count; i++)
    for (const hx_op *op = run->layers[i]->ops; op < run->layers[i]->ops + run->layers[i]->op_count; op++)
      fits &= op->kind != HX_EMBED || op->embed.weight.rows >= head->output_width;
  return fits || hx_fail("layer %s does not give what layer %s takes", head->name, run->layers[0]->name);
}

static bool check_shortcuts(const hx_run *run, const hx_session *session, const hx_capabilities *offered,
                            bool wants_hidden) {
  const hx_layer *last = run->layers[run->layer_count - 1];
  if (run->best > offered->max_best || run->chain > offered->max_chain ||
      (run->tentative_count > 0 && !offered->keeps_tentative) || (wants_hidden && !offered->returns_hidden))
    return hx_fail("the run asks for a shortcut that this plugin does not offer");
  if (run->best > (last->is_head ? last->output_width : 0))
    return hx_fail("layer %s is no output head with %u values to choose", last->name, run->best);
  return check_tentative(run) && (run->chain == 0 || check_chain(run, session, last));
}

static bool check_tokens(const hx_run *run, const hx_layer *layer) {
  for (const hx_op *op = layer->ops; op < layer->ops + layer->op_count; op++)
    for (uint32_t row = 0; op->kind == HX_EMBED && row < run->rows; row++)
      if ((uint32_t)run->tokens[row] >= op->embed.weight.rows)
        return hx_fail("token %d is not in %s", run->tokens[row], op->embed.weight.name);
  return true;
}

bool hx_check_run(const hx_run *run, const hx_session *session, const hx_capabilities *offered, bool wants_hidden) {
  if (!check_rows(run, session) || !check_shortcuts(run, session, offered, wants_hidden)) return false;
  for (uint32_t i = 0; i < run->layer_count; i++)
    if (!check_tokens(run, run->layers[i])) return false;
  return true;
}
