/** Two ways to steer the compilers in a hot loop. */
import { ARM64 } from './simd';

/**
 * `for (let n = 0; n < unrolled(4); n++)` is written out by the build, so that `n` is a constant in each copy.
 * The body must not `continue`.
 */
export function unrolled(count: i32): i32 {
  return count;
}

/**
 * Ends a stretch of code with a store that never happens, as no operand lies at address 0. V8 loads all the operands of
 * a stretch first, and spills those that find no register.
 *
 * A `pointer` of 1 leaves the fence out. An `if` around it may not: Binaryen merges the two conditions.
 */
export function fence(pointer: usize, sums: v128): void {
  if (pointer === 0) v128.store(pointer, sums);
}

/**
 * Joins sums for `fence`. V8 orders a stretch by the distance from its result. So a tree interleaves the sums' work,
 * which in-order cores need, and a chain staggers it, which saves x86's registers.
 */
export function joined(others: v128, a: v128, b: v128, c: v128, d: v128): v128 {
  if (ARM64) return v128.xor(others, v128.xor(v128.xor(a, b), v128.xor(c, d)));
  return v128.xor(v128.xor(v128.xor(v128.xor(others, a), b), c), d);
}
