/* Common to the two kernels that find a row's top k. The higher value wins, and the lower index among equals. */
#define NO_INDEX 0x7fffffff
#define TEAM 8 /* lanes whose candidates one lane compares */

typedef struct {
  float value;
  int index;
} candidate;

INLINE candidate candidate_of(float value, int index) {
  candidate result;
  result.value = value;
  result.index = index;
  return result;
}

INLINE bool beats(const candidate a, const candidate b) {
  return a.value > b.value || (a.value == b.value && a.index < b.index);
}

INLINE candidate better(const candidate a, const candidate b) {
  const bool first = beats(a, b);
  return candidate_of(first ? a.value : b.value, first ? a.index : b.index);
}

#define NO_CANDIDATE candidate_of(-MAXFLOAT, NO_INDEX)

/* The work-group's best, for every lane. The arrays have SHARED_ENTRIES each. */
#define SHARED_ENTRIES (GROUP + GROUP / TEAM)
INLINE candidate group_best(candidate own, __local float *values, __local int *indices) {
  const int lane = get_local_id(0);
  values[lane] = own.value;
  indices[lane] = own.index;
  SYNC();
  if (lane < GROUP / TEAM) {
    for (int i = lane; i < GROUP; i += GROUP / TEAM) own = better(candidate_of(values[i], indices[i]), own);
    values[GROUP + lane] = own.value;
    indices[GROUP + lane] = own.index;
  }
  SYNC();
  candidate best = NO_CANDIDATE;
  for (int i = GROUP; i < SHARED_ENTRIES; i++) best = better(candidate_of(values[i], indices[i]), best);
  return best;
}

/* The lower of two, or NaN if either is. fmin would drop that. */
INLINE float lower(float a, float b) { return a < b || isnan(a) ? a : b; }

/* In the first lane, the lowest of the work-group's values. `values` has GROUP entries. */
INLINE float group_lowest(float own, __local float *values) {
  values[get_local_id(0)] = own;
  SYNC();
  if (get_local_id(0) == 0) for (int i = 1; i < GROUP; i++) own = lower(values[i], own);
  return own;
}

/* What chunk_peaks.cl leaves for choose.cl, of each chunk of each row. */
typedef struct {
  float value;
  int index;
  float lowest; /* NaN unless all are finite */
} chunk_peak;
