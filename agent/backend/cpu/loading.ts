/** The jobs that bring a layer into its arena. Matrices go from the file to their packed form a piece at a time. */
import type { MatmulOp, Op } from '../../model/ops.js';
import { storedBytes, WEIGHT_TYPES } from '../../model/weight-types.js';
import { GROUP, packedRowBytes, roundUp, rowStride } from './formats.js';
import type { Job } from './jobs.js';
import { rowsPerRead } from './layer-plan.js';
import type { PlacedLayer } from './placed-layer.js';
import { openFilesOf, readRows } from './weight-file.js';

function repackJob(placed: PlacedLayer, op: MatmulOp): Job {
  const { type, rows, columns } = op.weight;
  const { arena, scratch } = placed;
  const rowBytes = storedBytes(type, columns);
  const step = rowsPerRead(rowBytes);
  const { weights } = placed.resident(op);
  return {
    tasks: Math.ceil(rows / step),
    bytes: rows * rowBytes,
    run(task) {
      const first = task * step;
      const count = Math.min(step, roundUp(rows, GROUP) - first);
      readRows(op.weight, first, arena.bytes.subarray(scratch, scratch + count * rowBytes));
      for (let row = 0; row < count; row += GROUP) {
        const target = weights + (first + row) * packedRowBytes(type, columns);
        arena.kernels.repack(WEIGHT_TYPES[type].id, scratch + row * rowBytes, rowBytes, columns, target);
      }
    },
  };
}

function storeVector(placed: PlacedLayer, op: Op): void {
  const target = placed.arena.floats.subarray(placed.resident(op).vector / 4);
  const storePair = (first: Float32Array, second: ArrayLike<number> = []): void => {
    target.set(first);
    target.set(second, rowStride(first.length) / 4);
  };
  if (op.op === 'norm') storePair(op.gain ?? new Float32Array(op.size).fill(1), op.bias);
  if (op.op === 'rope') storePair(op.frequencies, op.axes);
  if ((op.op === 'matmul' || op.op === 'add') && op.bias) target.set(op.bias);
  if (op.op === 'conv') {
    const tapStride = rowStride(op.kernel.length / op.taps) / 4;
    op.kernel.forEach((value, index) => {
      target[(index % op.taps) * tapStride + Math.floor(index / op.taps)] = value;
    });
  }
}

export function loadingJobs(placed: PlacedLayer): Job[] {
  const { ops } = placed.plan.layer;
  for (const op of ops) if ('weight' in op) openFilesOf(op.weight);
  const vectors: Job = { tasks: ops.length, bytes: 0, run: (task) => storeVector(placed, ops[task]) };
  return [vectors, ...ops.flatMap((op) => (op.op === 'matmul' ? [repackJob(placed, op)] : []))];
}
