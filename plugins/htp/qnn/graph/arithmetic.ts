/** What differs between a graph of 16-bit floats and one of integers with fixed scales. */
import type { MatmulOp } from '../../../../agent/model/ops.js';
import type { Attributes, OnnxGraph } from './onnx.js';

export type Dimensions = readonly number[];

export interface Tensor {
  readonly name: string;
  /** The largest magnitude that it can hold. Floats take no notice of it. */
  readonly range: number;
}

export interface Arithmetic {
  readonly graph: OnnxGraph;
  /** How many cached heads, of all positions together, one op may read. */
  readonly mostCachedHeads: number;
  /** `wide` is for rows that the agent has as 32-bit floats, which a float graph converts itself. */
  input(port: string, shape: Dimensions, range: number, wide?: boolean): Tensor;
  output(port: string, shape: Dimensions, value: Tensor, wide?: boolean): void;
  constant(values: ArrayLike<number>, shape?: Dimensions): Tensor;
  /** For operands that the NPU takes only in 8 bits. The values are −1, 0 or 1. */
  signs(values: ArrayLike<number>, shape?: Dimensions): Tensor;
  /** One node. An operand that is a name holds indices or sizes. */
  apply(op: string, operands: readonly (Tensor | string)[], range: number, attributes?: Attributes): Tensor;
  /** The same value in another range, to which it may be clipped. */
  rescale(value: Tensor, range: number): Tensor;
  /** [1, rows, columns] by the op's weight. `levels` are the usual sizes of the columns. */
  weigh(op: MatmulOp, input: Tensor, rows: number, range: number, levels: Float32Array): Tensor;
  /** The matrix product of two computed values. */
  multiply(left: Tensor, right: Tensor, range: number): Tensor;
  /** A value in a form that can share an output with those of other ranges, and what its range has become. */
  comparable(value: Tensor): Tensor;
}

export function largestOf(values: ArrayLike<number> = []): number {
  return Array.from(values).reduce((most, value) => Math.max(most, Math.abs(value)), 0);
}
