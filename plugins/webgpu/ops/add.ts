import type { AddOp } from '../../../agent/model/ops.js';
import { elementwise } from './elementwise.js';
import type { Encode, Loading } from './op.js';

export function loadAdd({ input, addend, output, scale, ...op }: AddOp, loading: Loading, quantizes: boolean): Encode {
  const bias = loading.vector(op.bias);
  return elementwise({
    ...{ name: 'add', output, width: loading.layer.widths[output], quantizes },
    formula: `p.scale * input[i]${addend ? ' + addend[i]' : ''}${op.bias ? ' + bias[column]' : ''}`,
    operands: (step) => ({
      reads: { input: ['V', step.value(input)], addend: ['V', step.value(addend ?? input)], bias: ['V', bias] },
      floats: { scale },
    }),
  });
}
