import type { GluOp } from '../../../agent/model/ops.js';
import { activator } from './activation.js';
import { elementwise } from './elementwise.js';
import type { Encode, Loading } from './op.js';

export function loadGlu({ gate, input, output, activation }: GluOp, { layer }: Loading, quantizes: boolean): Encode {
  return elementwise({
    ...{ name: 'glu', output, width: layer.widths[output], quantizes },
    functions: activator(activation),
    formula: 'activate(gate[i]) * input[i]',
    operands: (step) => ({ reads: { gate: ['V', step.value(gate)], input: ['V', step.value(input)] } }),
  });
}
