/** A lane follows one channel through one span. Its log continues the state: more inputs, and then a row of marks. */
import { MAX_SPECULATIVE_ROWS } from '../../../agent/backend/backend.js';
import type { ConvOp } from '../../../agent/model/ops.js';
import { type Kernel, unrolled } from '../kernels.js';
import { activator } from './activation.js';
import type { Loading, StatefulOp } from './op.js';
import { loadRecurrent, RECURRENT } from './recurrent.js';

const LANES = 64;
/** The rows of a span follow each other, and each waits for memory. */
const WORK_PER_VALUE = 256;

function kernelOf({ taps, activation }: ConvOp): Kernel {
  const kept = taps - 1;
  const keep = unrolled(kept, (i) => `states[at + ${i} * p.width] = x${i};`);
  const code = /* wgsl */ `${RECURRENT}
    alias V = f32;
    ${activator(activation)}
    fn run(group: vec3u, lane: u32) {
      let span = table[group.y].span;
      let channel = group.x * ${LANES} + lane;
      if (channel >= p.width || !isHere(span)) { return; }
      let at = recordOf(span) + channel;
      let markAt = at + ${kept + MAX_SPECULATIVE_ROWS} * p.width;
      let replayed = rowsToReplay(span, markAt);
      let sure = span.count - span.speculative;
      ${unrolled(taps, (i) => `let tap${i} = taps[channel * ${taps} + ${i}];`)}
      ${unrolled(kept, (i) => `var x${i} = select(0, states[at + (replayed + ${i}) * p.width], span.position > 0);`)}
      for (var row = 0u; row < span.count; row++) {
        if (row == sure) { ${keep} }
        let i = (span.first + row) * p.width + channel;
        let x${kept} = input[i];
        if (row >= sure) { states[at + (${kept} + row - sure) * p.width] = x${kept}; }
        output[i] = activate(${unrolled(taps, (i) => `tap${i} * x${i}`, ' + ')});
        ${unrolled(kept, (i) => `x${i} = x${i + 1};`)}
      }
      if (span.speculative == 0) { ${keep} }
      states[markAt] = markOf(span);
    }`;
  return { name: 'conv', lanes: LANES, code };
}

export function loadConv(op: ConvOp, loading: Loading): StatefulOp {
  const [kernel, taps, width] = [kernelOf(op), loading.vector(op.kernel), op.kernel.length / op.taps];
  return loadRecurrent(op, (MAX_SPECULATIVE_ROWS + 1) * width, loading, (step) => ({
    kernel,
    reads: { input: ['f32', step.value(op.input)], taps: ['f32', taps] },
    writes: { output: ['f32', step.value(op.output)] },
    integers: { width },
    groups: [Math.ceil(width / LANES), step.shape.spans],
    work: WORK_PER_VALUE * width * step.shape.rows,
  }));
}
