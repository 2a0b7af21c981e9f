/** The stage of matrix products that share an input. A task is some rows of one weight, for all tokens. */
import type { MatmulOp } from '../../../model/ops.js';
import { WEIGHT_TYPES } from '../../../model/weight-types.js';
import { GROUP, packedBytes, packedRowBytes, roundUp } from '../formats.js';
import type { PlacedLayer } from '../placed-layer.js';
import { preparedInput } from '../stage-plan.js';
import type { Stage } from './stage.js';

/** Small enough for fast and slow cores to finish together. */
const TASK_BYTES = 32 * 1024;
/** Longer slices stream no better, and a paced run can pause only between them. */
const SLICE_BYTES = 2 * 2 ** 20;

interface Product {
  readonly firstTask: number;
  readonly endTask: number;
  readonly taskRows: number;
  multiply(firstRow: number, endRow: number, tokens: number): void;
}

function productOf(placed: PlacedLayer, op: MatmulOp, firstTask: number): Product {
  const { type, columns } = op.weight;
  const { id } = WEIGHT_TYPES[type];
  const rows = roundUp(op.weight.rows, GROUP);
  const rowBytes = packedRowBytes(type, columns);
  const taskRows = roundUp(TASK_BYTES / rowBytes, GROUP);
  const { weights, vector } = placed.resident(op);
  const input = placed.rows(preparedInput(op)).address;
  const { address, stride } = placed.rows(op.output);
  const accumulate = op.accumulate ? 1 : 0;
  const { matmul } = placed.arena.kernels;
  return {
    firstTask,
    endTask: firstTask + Math.ceil(rows / taskRows),
    taskRows,
    multiply(row, endRow, tokens) {
      const bias = op.bias ? vector + 4 * row : 0;
      // biome-ignore format: the kernel's arguments, by subject
      matmul(
        id, weights + row * rowBytes, Math.min(endRow, rows) - row, columns,
        input, tokens, address + 4 * row, stride, bias, accumulate, placed.scratch,
      );
    },
  };
}

export function matmulsStage(placed: PlacedLayer, matmuls: readonly MatmulOp[]): Stage {
  const products: Product[] = [];
  for (const op of matmuls) products.push(productOf(placed, op, products.at(-1)?.endTask ?? 0));
  const tasks = products[products.length - 1].endTask;
  const bytes = matmuls.reduce((sum, op) => sum + packedBytes(op.weight), 0);
  const joins = Math.ceil((SLICE_BYTES * tasks) / bytes);
  return (batch) => ({
    tasks,
    bytes,
    joins,
    run(task, count) {
      for (const { firstTask, endTask, taskRows, multiply } of products) {
        if (task >= endTask || task + count <= firstTask) continue;
        multiply(Math.max(0, task - firstTask) * taskRows, (task + count - firstTask) * taskRows, batch.count);
      }
    },
  });
}
