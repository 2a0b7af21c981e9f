/* Makes the next row of a chain: its input, which `state` may already be, and its entry in the table. */

KERNEL void feed_back(__global const float *state, __global float *input, __global const int *ids,
                      __global step_row *table, uint width, uint link, int slot, int position) {
  const uint column = get_global_id(0);
  if (column < width) input[column] = state[column];
  if (column > 0) return;
  table->slot = slot;
  table->position = table->coordinates[0] = table->coordinates[1] = table->coordinates[2] = position;
  table->token = ids[link];
  table->source = table->span_first = table->span_speculative = 0;
  table->span_rows = 1;
}
