/* Multiplies int8 heads by their Hadamard matrix (see layout.h). */
#define WIDTH PADDED_HEAD(HEAD_SIZE)

/* In place, on `count` heads of WIDTH values, by the whole work-group. */
INLINE void spread(__local float *heads, uint count) {
  for (uint gap = 1; gap < HADAMARD_ORDER(WIDTH); gap *= 2) {
    SYNC();
    for (uint pair = get_local_id(0); pair < count * WIDTH / 2; pair += GROUP) {
      const uint at = 2 * pair - (pair & (gap - 1));
      const float first = heads[at], second = heads[at + gap];
      heads[at] = first + second;
      heads[at + gap] = first - second;
    }
  }
  SYNC();
}
