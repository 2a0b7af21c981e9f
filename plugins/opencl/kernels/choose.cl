/*
 * A work-group takes one row's `count` top values, one in each round: the highest of the chunks' peaks. The next best
 * of that chunk then becomes its peak. A chunk's peak is read and written by one lane only.
 */

KERNEL void choose(__global const float *restrict rows, __global chunk_peak *all_peaks,
                   __global float *restrict chosen, __global int *restrict ids, int width, int chunks, int count,
                   int first_result) {
  __local float values[SHARED_ENTRIES], lows[GROUP];
  __local int indices[SHARED_ENTRIES];
  const int lane = get_local_id(0), row = get_group_id(0), result = first_result + row;
  __global chunk_peak *peaks = all_peaks + row * chunks;

  float lowest = MAXFLOAT;
  for (int chunk = lane; chunk < chunks; chunk += GROUP) lowest = lower(peaks[chunk].lowest, lowest);
  lowest = group_lowest(lowest, lows);
  if (lane == 0) chosen[result * (count + 1) + count] = lowest;

  for (int rank = 0; rank < count; rank++) {
    candidate own = NO_CANDIDATE;
    for (int chunk = lane; chunk < chunks; chunk += GROUP)
      own = better(candidate_of(peaks[chunk].value, peaks[chunk].index), own);
    const candidate best = group_best(own, values, indices);
    /* A row with NaN can run out of candidates. */
    const int id = min(best.index, width - 1), chunk = id / CHOICE_CHUNK;
    if (lane == 0) {
      chosen[result * (count + 1) + rank] = best.value;
      ids[result * count + rank] = id;
    }

    own = NO_CANDIDATE;
    if (rank + 1 < count) UNROLL for (int i = 0; i < CHOICE_CHUNK; i += GROUP) {
      const int index = min(chunk * CHOICE_CHUNK + i + lane, width - 1);
      const candidate other = candidate_of(rows[row * width + index], index);
      if (beats(best, other)) own = better(other, own);
    }
    const candidate next = group_best(own, values, indices);
    if (lane == chunk % GROUP) {
      peaks[chunk].value = next.value;
      peaks[chunk].index = next.index;
    }
  }
}
