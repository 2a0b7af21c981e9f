/** The sizes of what the kernels keep in memory. The layouts themselves are described in asm/. */
import type { Weight } from '../../model/ops.js';
import { storedBytes, type WeightType } from '../../model/weight-types.js';

/** Kernels take weight rows, and the floats of a value, sixteen at a time. */
export const GROUP = 16;
export const CACHE_LINE = 64;
/** 4-bit weights are multiplied two blocks at a time. */
export const PAIR_COLUMNS = 64;

export function roundUp(value: number, multiple: number): number {
  return Math.ceil(value / multiple) * multiple;
}

/** Bytes from one row of a value to the next. */
export function rowStride(width: number): number {
  return 4 * roundUp(width, GROUP);
}

/** What a super-block gains when its 6-bit scales become bytes and its 16-bit factors floats. */
const EXTRA_BYTES: Partial<Record<WeightType, number>> = { Q4_K: 8, Q5_K: 8, Q6_K: 2, IQ4_XS: 4 };

export function packedRowBytes(type: WeightType, columns: number): number {
  // Whole pairs of blocks, and the unit of the row's scales.
  if (type === 'Q4_0' || type === 'Q4_1') return storedBytes(type, roundUp(columns, PAIR_COLUMNS)) + 4;
  return storedBytes(type, columns) + (EXTRA_BYTES[type] ?? 0) * (columns / 256);
}

export function packedBytes({ type, rows, columns }: Weight): number {
  return roundUp(rows, GROUP) * packedRowBytes(type, columns);
}
