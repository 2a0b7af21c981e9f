import type { AttentionOp } from '../../../agent/model/ops.js';
import { roundUp } from '../gpu.js';
import type { Shape } from '../step.js';
import { type HeadOpsOf, loadHeads } from './attention-heads.js';
import { attentionKernel, KEYS, merging, segmentFloats } from './attention-kernels.js';
import { elementwise } from './elementwise.js';
import { type Cache, pitchOf } from './kv-cache.js';
import type { Encode, Loading } from './op.js';
import { quantize } from './quantize.js';

const SEGMENTS = 'segments of attention';
/** A step of so few rows would leave most of a GPU idle, so its keys are cut into segments. */
const FEW_ROWS = 16;
const MOST_SEGMENTS = 32;
/** Floats of queries in workgroup memory, and of sums in its lanes' registers. */
const MOST_HELD = 2048;
/** A multiplication here takes about as long as this many in a matrix product. */
const SLOWNESS = 4;
const NO_WINDOW = 2 ** 31;

export function loadAttention(
  op: AttentionOp,
  headOps: HeadOpsOf,
  cache: Cache,
  loading: Loading,
  quantizes: boolean,
): Encode {
  const { heads, kvHeads, headSize, output } = op;
  const [sharing, width, window] = [heads / kvHeads, heads * headSize, ('window' in op && op.window) || NO_WINDOW];
  const most = Math.min(16, Math.max(4, 4 * Math.floor(MOST_HELD / 4 / pitchOf(op))));
  const few = Math.min(most, roundUp(sharing, 4));
  const [whole, segmented] = [attentionKernel(op, most, false), attentionKernel(op, few, true)];
  const keysOf = ({ reach, longestSpan }: Shape) =>
    op.cache === 'cross' ? op.length : op.cache === 'none' ? longestSpan : Math.min(reach, window + longestSpan);
  const segmentsOf = (shape: Shape) => Math.min(MOST_SEGMENTS, Math.ceil(keysOf(shape) / (KEYS / 2)));
  loading.scratch.reserve(SEGMENTS, 4 * Math.min(FEW_ROWS, loading.rows) * heads * MOST_SEGMENTS * segmentFloats(op));
  const prepareHeads = loadHeads(op, headOps, loading);
  const merge = elementwise({
    ...{ name: 'attention merge', output, width, run: headSize, quantizes },
    functions: merging(op),
    formula: 'merged(group.y, column)',
    operands: ({ scratch, shape }) => ({
      reads: { segments: ['f32', scratch.get(SEGMENTS)] },
      integers: { segments: segmentsOf(shape) },
    }),
  });

  return (step) => {
    const { rows, spans, longestSpan } = step.shape;
    const isFew = rows <= FEW_ROWS;
    const [queries, segments] = isFew ? [few, segmentsOf(step.shape)] : [most, 1];
    const banks = cache.banks();
    const numbers = 2 * keysOf(step.shape) * kvHeads * headSize;
    for (const bank of banks) prepareHeads(step, bank);
    for (const bank of banks) {
      step.launch({
        kernel: isFew ? segmented : whole,
        reads: {
          ...step.table,
          query: ['f32', step.value(op.query)],
          keys: ['vec4u', bank.keys],
          values: ['u32', bank.values],
        },
        writes: { output: ['f32', isFew ? step.scratch.get(SEGMENTS) : step.value(output)] },
        integers: { ...bank.integers, segments, window },
        floats: { scale: op.scale },
        groups: [Math.ceil((longestSpan * sharing) / queries) * segments * kvHeads, spans],
        // All of the step's slots may be in this bank.
        work: SLOWNESS * numbers * Math.max(rows * sharing, spans * queries),
        bytes: (2 * numbers * spans) / banks.length,
      });
    }
    if (isFew) merge(step);
    else if (quantizes) quantize(output, width)(step);
  };
}
