/** A delay that doubles with each failure, drawn from the upper three quarters so that a fleet does not act in step. */
export function backoffMs(failures: number, firstMs: number, mostMs: number): number {
  return Math.min(mostMs, firstMs * 2 ** failures) * (0.25 + 0.75 * Math.random());
}
