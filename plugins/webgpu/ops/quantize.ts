/**
 * Rounds activations to int8, with a scale for each 32. The buffer is [cell][plane][row] of 16 bytes: two planes of
 * codes, which are unsigned with zero at 128, and one with the scale and the sums of each half's signed values.
 */
import { type Bindings, type Kernel, unrolled } from '../kernels.js';
import type { Step } from '../step.js';
import { CELL } from '../weights/layout.js';
import type { Encode, Loading } from './op.js';

export const ROUNDED = 'int8 activations';
const LANES = 64;

/** Defines `quantize(row, cell)`, which reads `source`, of vec4f and `p.width` floats a row. */
export function quantizer(source: string): string {
  const sumOf = (first: number) => unrolled(4, (i) => `dot4U8Packed(c${first + i}, 0x01010101)`, ' + ');
  return /* wgsl */ `
    fn quantize(row: u32, cell: u32) {
      let at = row * p.width / 4 + 8 * cell;
      ${unrolled(8, (i) => `let x${i} = ${source}[at + ${i}];`)}
      // Compared as integers, a NaN is the largest, and so reaches the result through the scale.
      var most = vec4u();
      ${unrolled(8, (i) => `most = max(most, bitcast<vec4u>(x${i}) & vec4u(0x7fffffff));`)}
      let peak = bitcast<f32>(max(max(most.x, most.y), max(most.z, most.w)));
      let inverse = select(0, 127 / peak, peak > 1e-30);
      ${unrolled(8, (i) => `let c${i} = pack4xU8(vec4u(round(x${i} * inverse) + 128));`)}
      let sums = vec2u(${sumOf(0)}, ${sumOf(4)});
      let to = 3 * cell * p.rows + row;
      rounded[to] = vec4u(c0, c1, c2, c3);
      rounded[to + p.rows] = vec4u(c4, c5, c6, c7);
      rounded[to + 2 * p.rows] = vec4u(bitcast<u32>(peak / 127), sums - 16 * 128, 0);
    }`;
}

/** The binding that a kernel with a `quantizer` needs. */
export function roundedBinding(step: Step, quantizes = true): Bindings {
  return quantizes ? { rounded: ['vec4u', step.scratch.get(ROUNDED)] } : {};
}

export function reserveRounded({ scratch, rows }: Loading, width: number): void {
  scratch.reserve(ROUNDED, (3 * 16 * rows * width) / CELL);
}

const KERNEL: Kernel = {
  name: 'quantize',
  lanes: LANES,
  code: /* wgsl */ `${quantizer('input')}
    fn run(group: vec3u, lane: u32) {
      let cell = group.x * ${LANES} + lane;
      if (cell < p.width / ${CELL}) { quantize(group.y, cell); }
    }`,
};

/** For a value whose own op cannot round it. */
export function quantize(value: string, width: number): Encode {
  return (step) =>
    step.launch({
      kernel: KERNEL,
      reads: { input: ['vec4f', step.value(value)] },
      writes: roundedBinding(step),
      integers: { width },
      groups: [Math.ceil(width / CELL / LANES), step.shape.rows],
    });
}
