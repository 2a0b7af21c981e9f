/*
 * Opens every program. The kernels keep to what old Adreno compilers get right: one kernel to a program, GROUP in
 * place of get_local_size(), 32-bit indices, bit operations on scalars only, no vload4, no pointers into private
 * vectors and no fast-math. Their text is plain ASCII.
 */

/* Lanes run along dimension 0; the other two only number work-groups. */
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

/* Stands for minus infinity, and survives a subtraction. */
#define LOWEST (-3e38f)

INLINE float sigmoid(float x) { return 1.0f / (1.0f + exp(fmin(-x, 88.0f))); }

/* How many rows of a replay log a span at `position` replays. */
INLINE int rows_to_replay(int mark, int position) { return mark > 0 ? clamp(position - mark, 0, REPLAY_ROWS) : 0; }

/* Where a row's key and value go. A slot is a ring of `capacity` places; with none, each row has a place of its own. */
INLINE uint cache_place(__global const step_row *table, uint row, uint capacity) {
  return capacity ? table[row].slot * capacity + table[row].position % capacity : row;
}

INLINE float add_products(float4 a, float4 b, float sum) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
