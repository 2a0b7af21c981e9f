/** Single nodes whose range follows from their operand's. */
import type { Arithmetic, Dimensions, Tensor } from './arithmetic.js';

export function reshape(math: Arithmetic, value: Tensor, shape: Dimensions): Tensor {
  return math.apply('Reshape', [value, math.graph.integers(shape)], value.range);
}

export function transpose(math: Arithmetic, value: Tensor, ...perm: number[]): Tensor {
  return math.apply('Transpose', [value], value.range, { perm });
}

export function highest(math: Arithmetic, value: Tensor, axis: number): Tensor {
  return math.apply('ReduceMax', [value, math.graph.integers([axis])], value.range);
}

export function times(math: Arithmetic, value: Tensor, factor: number): Tensor {
  return math.apply('Mul', [value, math.constant([factor])], Math.abs(factor) * value.range);
}
