/** Takes a finished run's rows out of their arena, while the threads are idle. */
import type { RunOutput } from '../backend.js';
import { takeOutput } from '../output-buffer.js';
import type { Arena } from './arena.js';
import { FIRST_ADDRESS } from './kernels.js';
import { floatsOfRow, type Rows } from './placed-layer.js';

export const MAX_TOP_K = 128;
/** The top-k list lies under the addresses that layers use. */
const TOP_VALUES = FIRST_ADDRESS / 2;
const TOP_IDS = TOP_VALUES + 4 * (MAX_TOP_K + 1);

export function wholeRows({ memory }: Arena, value: Rows, rows: readonly number[]): RunOutput {
  const output = takeOutput(rows.length * value.width);
  const floats = new Float32Array(memory.buffer);
  for (const [at, row] of rows.entries()) output.set(floatsOfRow(floats, value, row), at * value.width);
  return { output };
}

export function topKOfRows({ memory, kernels }: Arena, value: Rows, rows: readonly number[], topK: number): RunOutput {
  const output = new Float32Array(rows.length * (topK + 1));
  const ids = new Int32Array(rows.length * topK);
  for (const [at, row] of rows.entries()) {
    kernels.topK(value.address + row * value.stride, value.width, topK, TOP_VALUES, TOP_IDS);
    output.set(new Float32Array(memory.buffer, TOP_VALUES, topK + 1), at * (topK + 1));
    ids.set(new Int32Array(memory.buffer, TOP_IDS, topK), at * topK);
  }
  return { output, ids };
}
