/** Copies the step's rows out of a buffer that has all of the run's. */
import type { Kernel } from '../kernels.js';
import { TABLE } from '../rows.js';
import type { Step } from '../step.js';

const LANES = 128;

const KERNEL: Kernel = {
  name: 'gather',
  lanes: LANES,
  code: /* wgsl */ `${TABLE}
    fn run(group: vec3u, lane: u32) {
      let column = group.x * ${LANES} + lane;
      if (column < p.width) { output[group.y * p.width + column] = input[sourceOf(group.y) * p.width + column]; }
    }`,
};

export function gather(step: Step, from: GPUBuffer, to: GPUBuffer, width: number): void {
  step.launch({
    kernel: KERNEL,
    reads: { ...step.table, input: ['u32', from] },
    writes: { output: ['u32', to] },
    integers: { width },
    groups: [Math.ceil(width / LANES), step.shape.rows],
  });
}
