/**
 * The gated delta rule. The rows of a head's M change independently, so a few lanes hold each in registers for a whole
 * span. After M ← a M + d kᵀ, the output is a (M q) + d (k · q) with the old M, so a token needs one exchange of sums.
 *
 * Each work-group has its own log: a mark, then for each speculative row k, its rows' d, and a.
 */
import { MAX_SPECULATIVE_ROWS } from '../../../agent/backend/backend.js';
import type { DeltaOp } from '../../../agent/model/ops.js';
import { type Kernel, unrolled } from '../kernels.js';
import { SIGMOID } from './activation.js';
import type { Loading, StatefulOp } from './op.js';
import { loadRecurrent, RECURRENT } from './recurrent.js';

const LANES_PER_ROW = 8;
const ROWS = 32;
const LANES = ROWS * LANES_PER_ROW;
/** For each element of M and each token. */
const WORK = 32;

const entryFloats = ({ headSize }: DeltaOp) => headSize + ROWS + 1;
const logFloats = (op: DeltaOp) => 1 + MAX_SPECULATIVE_ROWS * entryFloats(op);
const groupsPerHead = ({ headSize }: DeltaOp) => Math.ceil(headSize / ROWS);

function kernelOf(op: DeltaOp): Kernel {
  const { headSize, keyHeads, valueHeads } = op;
  const eachHeld = (line: (i: number, column: string) => string) =>
    unrolled(Math.ceil(headSize / LANES_PER_ROW), (i) => {
      const column = `part + ${i * LANES_PER_ROW}`;
      return (i + 1) * LANES_PER_ROW <= headSize
        ? line(i, column)
        : `if (${column} < ${headSize}) { ${line(i, column)} }`;
    });
  const keep = `if (isInside) { ${eachHeld((i, column) => `states[rowAt + ${column}] = m${i};`)} }`;
  const summing = (i: number, column: string) => /* wgsl */ `{
    let k = input[keyAt + ${column}];
    let q = input[queryAt + ${column}];
    own += vec4f(m${i}, m${i}, k, q) * vec4f(k, q, k, q);
    ownOverlap += k * q;
  }`;
  const code = /* wgsl */ `${RECURRENT}
    alias V = f32;
    ${SIGMOID}
    fn softplus(x: f32) -> f32 {
      let e = exp(-abs(x));
      return max(x, 0) + select(log(1 + e), e - 0.5 * e * e, e < 0.005);
    }
    // M · k, M · q, k · k and q · q; and k · q
    var<workgroup> laneSums: array<vec4f, ${LANES}>;
    var<workgroup> laneOverlaps: array<f32, ${LANES}>;
    fn run(group: vec3u, lane: u32) {
      let span = table[group.y].span;
      if (!isHere(span)) { return; }
      let head = group.x / ${groupsPerHead(op)};
      let part = lane % ${LANES_PER_ROW};
      let ownRow = lane / ${LANES_PER_ROW};
      let wanted = group.x % ${groupsPerHead(op)} * ${ROWS} + ownRow;
      let isInside = wanted < ${headSize};
      let dimension = min(wanted, ${headSize - 1});
      let rowAt = recordOf(span) + (head * ${headSize} + dimension) * ${headSize};
      let markAt = recordOf(span) + ${valueHeads * headSize ** 2} + group.x * ${logFloats(op)};
      let sure = span.count - span.speculative;

      ${unrolled(Math.ceil(headSize / LANES_PER_ROW), (i) => `var m${i} = 0f;`)}
      if (span.position > 0) { ${eachHeld((i, column) => `m${i} = states[rowAt + ${column}];`)} }
      let replayed = rowsToReplay(span, markAt);
      for (var row = 0u; row < replayed; row++) {
        let entry = markAt + 1 + row * ${entryFloats(op)};
        let change = states[entry + ${headSize} + ownRow];
        let fade = states[entry + ${headSize + ROWS}];
        ${eachHeld((i, column) => `m${i} = fade * m${i} + change * states[entry + ${column}];`)}
      }
      storageBarrier();
      if (lane == 0) { states[markAt] = markOf(span); }

      for (var row = 0u; row < span.count; row++) {
        if (row == sure) { ${keep} }
        let heads = (span.first + row) * ${(2 * keyHeads + valueHeads) * headSize};
        let queryAt = heads + head % ${keyHeads} * ${headSize};
        let keyAt = queryAt + ${keyHeads * headSize};
        let gateAt = (span.first + row) * ${valueHeads} + head;
        let value = input[heads + (${2 * keyHeads} + head) * ${headSize} + dimension];
        let fade = exp(decay[head] * softplus(alpha[gateAt] + alphaBias[head]));
        var own = vec4f();
        var ownOverlap = 0f;
        ${eachHeld(summing)}
        laneSums[lane] = own;
        laneOverlaps[lane] = ownOverlap;
        workgroupBarrier();
        let sums = ${unrolled(LANES_PER_ROW, (i) => `laneSums[lane - part + ${i}]`, ' + ')};
        let overlap = ${unrolled(LANES_PER_ROW, (i) => `laneOverlaps[lane - part + ${i}]`, ' + ')};
        workgroupBarrier();
        let scales = inverseSqrt(sums.zw + p.epsilon);
        let change = sigmoid(beta[gateAt]) * (value - fade * sums.x * scales.x) * scales.x;
        ${eachHeld((i, column) => `m${i} = fade * m${i} + change * input[keyAt + ${column}];`)}
        if (isInside && part == 0) {
          let sum = fade * sums.y + change * overlap;
          output[gateAt * ${headSize} + dimension] = sum * scales.y * ${1 / Math.sqrt(headSize)};
        }
        if (row >= sure) {
          let entry = markAt + 1 + (row - sure) * ${entryFloats(op)};
          for (var i = lane; i < ${headSize}; i += ${LANES}) { states[entry + i] = input[keyAt + i]; }
          if (part == 0) { states[entry + ${headSize} + ownRow] = change; }
          if (lane == 0) { states[entry + ${headSize + ROWS}] = fade; }
        }
      }
      if (span.speculative == 0) { ${keep} }
    }`;
  return { name: 'delta', lanes: LANES, code };
}

export function loadDelta(op: DeltaOp, loading: Loading): StatefulOp {
  const [kernel, decay, alphaBias] = [kernelOf(op), loading.vector(op.decay), loading.vector(op.alphaBias)];
  const groups = op.valueHeads * groupsPerHead(op);
  return loadRecurrent(op, groups * logFloats(op), loading, (step) => ({
    kernel,
    reads: {
      input: ['f32', step.value(op.input)],
      alpha: ['f32', step.value(op.alpha)],
      beta: ['f32', step.value(op.beta)],
      decay: ['f32', decay],
      alphaBias: ['f32', alphaBias],
    },
    writes: { output: ['f32', step.value(op.output)] },
    floats: { epsilon: op.epsilon },
    groups: [groups, step.shape.spans],
    work: WORK * op.valueHeads * op.headSize ** 2 * step.shape.rows,
  }));
}
