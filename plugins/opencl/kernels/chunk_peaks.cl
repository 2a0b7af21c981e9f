/* A work-group finds the best and the lowest value of one chunk of one row. */

KERNEL void chunk_peaks(__global const float *restrict rows, __global chunk_peak *restrict peaks, int width,
                        int chunks) {
  __local float values[SHARED_ENTRIES], lows[GROUP];
  __local int indices[SHARED_ENTRIES];
  const int lane = get_local_id(0), chunk = get_group_id(0), row = get_group_id(1);

  candidate own = NO_CANDIDATE;
  float lowest = MAXFLOAT;
  UNROLL for (int i = 0; i < CHOICE_CHUNK; i += GROUP) {
    const int index = min(chunk * CHOICE_CHUNK + i + lane, width - 1);
    const float value = rows[row * width + index];
    own = better(candidate_of(value, index), own);
    lowest = lower(isfinite(value) ? value : NAN, lowest);
  }
  const candidate best = group_best(own, values, indices);
  lowest = group_lowest(lowest, lows);
  if (lane > 0) return;
  __global chunk_peak *peak = peaks + row * chunks + chunk;
  peak->value = best.value;
  peak->index = best.index;
  peak->lowest = lowest;
}
