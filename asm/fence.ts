/**
 * Never true, as no operand lies at address 0. V8 loads all the operands of a stretch of code first, and spills those
 * that find no register. `if (fence(pointer)) break;` ends the stretch, at the cost of one branch.
 */
export function fence(pointer: usize): bool {
  return pointer === 0;
}
