/** Activations, from the nodes that both kinds of graph have. */
import type { Activation } from '../../../../agent/model/ops.js';
import type { Arithmetic, Tensor } from './arithmetic.js';
import { times } from './tensors.js';

/** Beyond this, a sigmoid is 0 or 1 to 16 bits. Tanh, and the tanh form of GELU's factor, are flat from half of it. */
const SIGMOID_RANGE = 16;
const GELU_TANH = { linear: 2 * Math.sqrt(2 / Math.PI), cubic: 2 * Math.sqrt(2 / Math.PI) * 0.044715 };

export function activate(math: Arithmetic, activation: Activation, input: Tensor): Tensor {
  const sigmoid = (value: Tensor) => math.apply('Sigmoid', [math.rescale(value, SIGMOID_RANGE)], 1);
  switch (activation) {
    case 'none':
      return input;
    case 'sigmoid':
      return sigmoid(input);
    case 'silu':
      return math.apply('Mul', [input, sigmoid(input)], input.range);
    case 'tanh':
      return math.apply('Tanh', [math.rescale(input, Math.min(input.range, SIGMOID_RANGE / 2))], 1);
    case 'gelu':
      return math.apply('Gelu', [input], input.range);
    case 'gelu_tanh': {
      const near = math.rescale(input, SIGMOID_RANGE / 2);
      const cubic = times(math, math.apply('Mul', [near, near], near.range ** 2), GELU_TANH.cubic);
      const slope = math.apply('Add', [cubic, math.constant([GELU_TANH.linear])], cubic.range + GELU_TANH.linear);
      return math.apply('Mul', [input, sigmoid(math.apply('Mul', [near, slope], SIGMOID_RANGE))], input.range);
    }
  }
}
