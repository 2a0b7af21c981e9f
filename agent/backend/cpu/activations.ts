/** How a matrix product's input is prepared for each weight type. Types that share a form share the work. */
import type { WeightType } from '../../model/weight-types.js';
import { PAIR_COLUMNS, rowStride } from './formats.js';
import type { Kernels } from './kernels.js';

export interface ActivationForm {
  readonly name: string;
  rowBytes(columns: number): number;
  /** Writes one of `rows` rows into the value at `output`. */
  prepare(kernels: Kernels, input: number, columns: number, output: number, row: number, rows: number): void;
}

function floats(name: string, factor: number): ActivationForm {
  return {
    name,
    rowBytes: rowStride,
    prepare: (kernels, input, columns, output, row) =>
      kernels.scale(input, output + row * rowStride(columns), columns, factor),
  };
}

function blocks(name: string, weightBits: number, sumFactor = 0): ActivationForm {
  return {
    name,
    rowBytes: (columns) => (columns / 32) * (weightBits === 8 ? 80 : 48),
    prepare: (kernels, input, columns, output, row, rows) =>
      kernels.quantizeBlocks(input, columns, output, row, rows, weightBits, sumFactor),
  };
}

const PAIR_BYTES = 80;
const PAIRS: ActivationForm = {
  name: 'pairs',
  rowBytes: (columns) => Math.ceil(columns / PAIR_COLUMNS) * PAIR_BYTES,
  prepare: (kernels, input, columns, output, row, rows) =>
    kernels.quantizePairs(input, columns, output + row * PAIR_BYTES, rows * PAIR_BYTES),
};
const FLOAT = floats('float', 1);
const SIGNED = blocks('signed', 8);
const PLAIN_SUM = blocks('sum', 5, 1);

export const ACTIVATION_FORMS: Readonly<Record<WeightType, ActivationForm>> = {
  F32: FLOAT,
  F16: floats('for-halves', 2 ** 64),
  BF16: FLOAT,
  Q4_0: PAIRS,
  Q4_1: PAIRS,
  Q5_0: blocks('zero-at-16', 5, -16),
  Q5_1: PLAIN_SUM,
  Q8_0: SIGNED,
  Q4_K: PAIRS,
  Q5_K: PLAIN_SUM,
  Q6_K: blocks('halves', 6),
  IQ4_NL: SIGNED,
  IQ4_XS: SIGNED,
};
