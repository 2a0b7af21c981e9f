/**
 * A row of a weight has one 8-bit scale, and its rounding errors are multiplied by the input, whose loudest columns can be
 * a hundred times the rest. The input has bits to spare, so those are turned down and their weights up.
 */
import { median } from '../../../../agent/util/median.js';

const STEPS = 1024;
const MOST_DAMPING = 16;
/** The powers that are tried, of a column's level and of the size of its weights. */
const POWERS = [0, 0.25, 0.5, 0.75].flatMap((power) => [
  [power, 0],
  [power, power],
]);

/** In proportion to the variance that rounding adds to the product. */
function errorOf(rows: readonly Float32Array[], levels: Float32Array, damping: Float32Array): number {
  let [steps, loudness] = [0, 0];
  for (const row of rows) {
    let peak = 0;
    for (let at = 0; at < row.length; at++) peak = Math.max(peak, Math.abs(row[at]) / damping[at]);
    steps += peak ** 2;
  }
  for (let at = 0; at < levels.length; at++) loudness += (levels[at] * damping[at]) ** 2;
  return steps * loudness;
}

/** A factor for each column of the input. None is above 1, so the input stays in its range. */
export function dampingFor(rows: readonly Float32Array[], levels: Float32Array): Float32Array {
  const sizes = levels.map((_, at) => Math.sqrt(rows.reduce((sum, row) => sum + row[at] ** 2, 0)));
  const typical = median([...sizes]);
  const tried = POWERS.map(([ofLevel, ofSize]) => {
    const damping = levels.map((level, at) => {
      const boost = level ** ofLevel * (typical / sizes[at]) ** ofSize;
      return boost > 1 ? Math.round(STEPS / Math.min(boost, MOST_DAMPING)) / STEPS : 1;
    });
    return { damping, error: errorOf(rows, levels, damping) };
  });
  return tried.reduce((best, each) => (each.error < best.error ? each : best)).damping;
}
