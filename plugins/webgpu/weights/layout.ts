/**
 * How a matrix lies on the device. A cell is 32 neighbouring weights of a row, and a stripe is 16 rows. A stripe has up
 * to four planes, each as [cell of the row][part of the cell][row], so that neighbouring lanes read neighbouring bytes:
 *
 *     vectors   16 bytes each: floats, byte codes, or nibbles with weight i below weight i + 16
 *     high      words of the codes' fifth and sixth bits, placed so that a shift and a mask serve four codes
 *     scales    2 or 4 bytes
 *     supers    a word for every eighth cell: the half floats that multiply a block of 256 weights' integer scales
 *
 * Codes are unsigned: a weight is scale × (code − zero) + minimum.
 */
import type { WeightType } from '../../../agent/model/weight-types.js';

export const CELL = 32;
export const STRIPE = 16;

export interface Layout {
  readonly vectors: number;
  readonly highWords: number;
  readonly scaleBytes: number;
  readonly hasSupers: boolean;
  readonly zero: number;
  /** What a cell has besides its scale: a minimum, or a scale for its second half. */
  readonly second?: 'minimum' | 'scale';
  /** A nibble stands for one of `IQ4_LEVELS`. */
  readonly hasLevels?: boolean;
}

const FLOATS = { highWords: 0, scaleBytes: 0, hasSupers: false, zero: 0 };
const NIBBLES = { vectors: 1, highWords: 0, scaleBytes: 2, hasSupers: false, zero: 0 };

export const LAYOUTS: Readonly<Record<WeightType, Layout>> = {
  F32: { ...FLOATS, vectors: 8 },
  F16: { ...FLOATS, vectors: 4 },
  BF16: { ...FLOATS, vectors: 4 },
  Q4_0: { ...NIBBLES, zero: 8 },
  Q4_1: { ...NIBBLES, scaleBytes: 4, second: 'minimum' },
  Q5_0: { ...NIBBLES, highWords: 1, zero: 16 },
  Q5_1: { ...NIBBLES, highWords: 1, scaleBytes: 4, second: 'minimum' },
  Q8_0: { ...NIBBLES, vectors: 2, zero: 128 },
  Q4_K: { ...NIBBLES, hasSupers: true, second: 'minimum' },
  Q5_K: { ...NIBBLES, highWords: 1, hasSupers: true, second: 'minimum' },
  Q6_K: { ...NIBBLES, highWords: 2, hasSupers: true, zero: 32, second: 'scale' },
  IQ4_NL: { ...NIBBLES, zero: 128, hasLevels: true },
  IQ4_XS: { ...NIBBLES, hasSupers: true, zero: 128, hasLevels: true },
};

/** Where each plane starts in a stripe, and where the stripe ends, in words for each cell of a row. */
export function planesOf({ vectors, highWords, scaleBytes, hasSupers }: Layout) {
  const high = 4 * vectors * STRIPE;
  const scales = high + highWords * STRIPE;
  const supers = scales + (scaleBytes * STRIPE) / 4;
  return { high, scales, supers, end: supers + (hasSupers ? STRIPE / 8 : 0) };
}
