/** The kernel of the ops that work out each result by itself, such as glu and add. */
import type { Kernel, Launch } from '../kernels.js';
import type { Step } from '../step.js';
import { CELL } from '../weights/layout.js';
import type { Encode } from './op.js';
import { quantizer, roundedBinding } from './quantize.js';

const LANES = 128;

export interface Elementwise {
  readonly name: string;
  readonly output: string;
  readonly width: number;
  /** An expression of type `V`. The element is at `i` in a value, and at `column` in a vector. */
  readonly formula: string;
  readonly functions?: string;
  readonly operands: (step: Step) => Pick<Launch, 'reads' | 'integers' | 'floats'>;
  /** An element must not straddle a run of this many values. */
  readonly run?: number;
  /** The result is also rounded to int8. */
  readonly quantizes: boolean;
}

/** Kernels take four floats at a time where the width allows. */
export function elementOf(width: number): { type: string; floats: number } {
  return width % 4 === 0 ? { type: 'vec4f', floats: 4 } : { type: 'f32', floats: 1 };
}

export function elementwise({ name, output, width, formula, functions = '', quantizes, ...op }: Elementwise): Encode {
  const { type, floats } = elementOf(op.run ?? width);
  const cells = (4 * LANES) / CELL;
  const rounding = /* wgsl */ `
    storageBarrier();
    let cell = group.x * ${cells} + lane;
    if (lane < ${cells} && cell < p.width / ${CELL}) { quantize(group.y, cell); }`;
  const code = /* wgsl */ `
    alias V = ${type};
    ${functions}${quantizes ? quantizer('output') : ''}
    fn run(group: vec3u, lane: u32) {
      let column = group.x * ${LANES} + lane;
      let i = group.y * (p.width / ${floats}) + column;
      if (column < p.width / ${floats}) { output[i] = ${formula}; }
      ${quantizes ? rounding : ''}
    }`;
  const kernel: Kernel = { name, lanes: LANES, code };
  return (step) => {
    const operands = op.operands(step);
    step.launch({
      ...operands,
      kernel,
      writes: { output: ['V', step.value(output)], ...roundedBinding(step, quantizes) },
      integers: { ...operands.integers, width },
      groups: [Math.ceil(width / floats / LANES), step.shape.rows],
    });
  };
}
