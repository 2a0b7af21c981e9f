/** A work-group normalizes one run of values. */
import type { NormOp } from '../../../agent/model/ops.js';
import { type Kernel, unrolled } from '../kernels.js';
import { CELL } from '../weights/layout.js';
import { elementOf } from './elementwise.js';
import type { Encode, Loading } from './op.js';
import { quantizer, roundedBinding } from './quantize.js';

/** Defines `total(lane, own)`, the sum over a work-group of 64 or 256 lanes. All of them must call it. */
export function totalling(lanes: number): string {
  const side = Math.sqrt(lanes);
  return /* wgsl */ `
    var<workgroup> laneSums: array<f32, ${lanes}>;
    var<workgroup> columnSums: array<f32, ${side}>;
    fn total(lane: u32, own: f32) -> f32 {
      laneSums[lane] = own;
      workgroupBarrier();
      if (lane < ${side}) { columnSums[lane] = ${unrolled(side, (i) => `laneSums[lane + ${i * side}]`, ' + ')}; }
      workgroupBarrier();
      return ${unrolled(side, (i) => `columnSums[${i}]`, ' + ')};
    }`;
}

function kernelOf({ kind, size, gain, bias }: NormOp, quantizes: boolean): Kernel {
  const { type, floats } = elementOf(size);
  const lanes = size / floats > 256 ? 256 : 64;
  const each = `for (var i = lane; i < count; i += ${lanes})`;
  const summed = floats === 4 ? 'dot(sum, V(1))' : 'sum';
  const centring = `${each} { sum += input[at + i]; } mean = total(lane, ${summed}) / f32(p.size); sum = V();`;
  const rounding = /* wgsl */ `
    storageBarrier();
    for (var i = lane; i < p.size / ${CELL}; i += ${lanes}) { quantize(group.y, group.x * p.size / ${CELL} + i); }`;
  const code = /* wgsl */ `
    alias V = ${type};
    ${totalling(lanes)}${quantizes ? quantizer('output') : ''}
    fn run(group: vec3u, lane: u32) {
      let count = p.size / ${floats};
      let at = group.y * (p.width / ${floats}) + group.x * count;
      var sum = V();
      var mean = 0f;
      ${kind === 'layer' ? centring : ''}
      ${each} { let x = input[at + i] - mean; sum += x * x; }
      let scale = inverseSqrt(total(lane, ${summed}) / f32(p.size) + p.epsilon);
      ${each} { output[at + i] = (input[at + i] - mean) * scale${gain ? ' * gain[i]' : ''}${bias ? ' + bias[i]' : ''}; }
      ${quantizes ? rounding : ''}
    }`;
  return { name: 'norm', lanes, code };
}

export function loadNorm(op: NormOp, loading: Loading, quantizes: boolean): Encode {
  const { size, epsilon } = op;
  const [kernel, { type }, width] = [kernelOf(op, quantizes), elementOf(size), loading.layer.widths[op.output]];
  const [gain, bias] = [loading.vector(op.gain), loading.vector(op.bias)];
  return (step) =>
    step.launch({
      kernel,
      reads: { input: [type, step.value(op.input)], gain: [type, gain], bias: [type, bias] },
      writes: { output: [type, step.value(op.output)], ...roundedBinding(step, quantizes) },
      integers: { width, size },
      floats: { epsilon },
      groups: [width / size, step.shape.rows],
    });
}
