/** Takes a finished run's rows out of their arena, while the threads are idle. */
import type { RunOutput } from '../backend.js';
import { takeOutput } from '../output-pool.js';
import type { Arena } from './arena.js';
import { FIRST_ADDRESS } from './kernels.js';
import { floatsOfRow, type Rows } from './placed-layer.js';

export const MOST_BEST = 128;
/** The list of the best lies under the addresses that layers use. */
const BEST_VALUES = FIRST_ADDRESS / 2;
const BEST_IDS = BEST_VALUES + 4 * (MOST_BEST + 1);

export function wholeRows({ memory }: Arena, value: Rows, rows: readonly number[]): RunOutput {
  const output = takeOutput(rows.length * value.width);
  const floats = new Float32Array(memory.buffer);
  for (const [at, row] of rows.entries()) output.set(floatsOfRow(floats, value, row), at * value.width);
  return { output };
}

export function bestOfRows({ memory, kernels }: Arena, value: Rows, rows: readonly number[], best: number): RunOutput {
  const output = new Float32Array(rows.length * (best + 1));
  const ids = new Int32Array(rows.length * best);
  for (const [at, row] of rows.entries()) {
    kernels.best(value.address + row * value.stride, value.width, best, BEST_VALUES, BEST_IDS);
    output.set(new Float32Array(memory.buffer, BEST_VALUES, best + 1), at * (best + 1));
    ids.set(new Int32Array(memory.buffer, BEST_IDS, best), at * best);
  }
  return { output, ids };
}
