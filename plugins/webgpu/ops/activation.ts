import type { Activation, ActivationOp } from '../../../agent/model/ops.js';
import { elementwise } from './elementwise.js';
import type { Encode, Loading } from './op.js';

/** No `exp` here can overflow, and NaN stays NaN. */
export const SIGMOID = /* wgsl */ `
  fn sigmoid(x: V) -> V {
    let e = exp(-abs(x));
    return select(e, V(1), x >= V()) / (1 + e);
  }`;

const BODIES: Readonly<Record<Activation, string>> = {
  none: 'return x;',
  silu: 'return x * sigmoid(x);',
  sigmoid: 'return sigmoid(x);',
  tanh: 'return 2 * sigmoid(2 * x) - 1;',
  gelu_tanh: 'return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x));',
  // WGSL has no erf. This is formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
  gelu: /* wgsl */ `
    let t = 1 / (1 + 0.2316418882 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return x * select(tail, 1 - tail, x >= V());`,
};

/** Defines `activate(x)` for the type `V`. */
export function activator(activation: Activation): string {
  return `${SIGMOID}\nfn activate(x: V) -> V { ${BODIES[activation]} }`;
}

export function loadActivation(
  { input, output, activation }: ActivationOp,
  { layer }: Loading,
  quantizes: boolean,
): Encode {
  return elementwise({
    ...{ name: activation, output, width: layer.widths[output], quantizes },
    functions: activator(activation),
    formula: 'activate(input[i])',
    operands: (step) => ({ reads: { input: ['V', step.value(input)] } }),
  });
}
