/* Appends each row's key and value to the caches, which are [slot][position][kvHead][dimension] in halves. */

KERNEL void attention_store(__global const float *key, __global const float *value, __global half *keys,
                            __global half *values, __global const step_row *table, uint width, uint capacity) {
  const uint column = get_global_id(0), row = get_group_id(1);
  if (column >= width) return;
  const uint place = cache_place(table, row, capacity) * width + column;
  vstore_half_rte(key[row * width + column], place, keys);
  vstore_half_rte(value[row * width + column], place, values);
}
