/** The stage of everything that works on one row at a time. A task is a row, taken through all the steps. */
import { ACTIVATIONS, AXES, type RopeOp } from '../../../model/ops.js';
import { dequantize } from '../../../model/quant/dequantize.js';
import { storedBytes } from '../../../model/weight-types.js';
import { type Batch, checkRange } from '../batch.js';
import { rowStride } from '../formats.js';
import { floatsOfRow, type PlacedLayer, type Rows } from '../placed-layer.js';
import type { RowStep } from '../stage-plan.js';
import { readRows } from '../weight-file.js';
import { cacheStep } from './attention.js';
import type { Stage } from './stage.js';

type RowAction = (row: number, batch: Batch) => void;

/** The address of an operand that an op does not have. */
const ABSENT = 0;

function at({ address, stride }: Rows, row: number): number {
  return address + row * stride;
}

function ropeAction(placed: PlacedLayer, op: RopeOp): RowAction {
  const value = placed.rows(op.value);
  const pairs = op.frequencies.length;
  const frequencies = placed.resident(op).vector;
  const axes = frequencies + rowStride(pairs);
  const adjacent = Number(op.pairs === 'adjacent');
  const { scale = 0, period = 1 } = op.temperature ?? {};
  return (row, { positions, coordinates }) => {
    const along = (axis: number) => (op.axes && coordinates.length ? coordinates[AXES * row + axis] : positions[row]);
    const magnitude = op.magnitude * (1 + scale * Math.log1p(Math.floor(positions[row] / period)));
    // biome-ignore format: the kernel's arguments, by subject
    placed.arena.kernels.rope(
      at(value, row), value.width, op.headSize, frequencies, axes, pairs, adjacent, magnitude,
      along(0), along(1), along(2), placed.scratch,
    );
  };
}

function actionOf(placed: PlacedLayer, step: RowStep): RowAction {
  const { kernels, floats } = placed.arena;
  switch (step.op) {
    case 'embed': {
      // The table stays in its file: a step reads one row of what is often a model's largest tensor.
      const { weight } = step;
      const stored = new Uint8Array(storedBytes(weight.type, weight.columns));
      const output = placed.rows(step.output);
      return (row, { tokens, positions }) => {
        const index = (step.byPosition ? positions : tokens)[row];
        checkRange(step.byPosition ? 'position' : 'token', index, 0, weight.rows - 1);
        readRows(weight, index, stored);
        dequantize(weight.type, stored, floatsOfRow(floats, output, row));
      };
    }
    case 'side': {
      const output = placed.rows(step.output);
      return (row, { side, count }) => {
        const start = (row * side.length) / count + step.offset;
        floatsOfRow(floats, output, row).set(side.subarray(start, start + step.width));
      };
    }
    case 'norm': {
      const [input, output] = [placed.rows(step.input), placed.rows(step.output)];
      const { size, epsilon } = step;
      const gain = placed.resident(step).vector;
      const bias = step.bias ? gain + rowStride(size) : ABSENT;
      const centres = Number(step.kind === 'layer');
      return (row) => kernels.norm(at(input, row), at(output, row), input.width, size, centres, gain, bias, epsilon);
    }
    case 'rope':
      return ropeAction(placed, step);
    case 'glu': {
      const [gate, input, output] = [placed.rows(step.gate), placed.rows(step.input), placed.rows(step.output)];
      const activation = ACTIVATIONS.indexOf(step.activation);
      return (row) => kernels.activate(activation, at(gate, row), at(input, row), at(output, row), input.width);
    }
    case 'activation': {
      const [input, output] = [placed.rows(step.input), placed.rows(step.output)];
      const activation = ACTIVATIONS.indexOf(step.activation);
      return (row) => kernels.activate(activation, at(input, row), ABSENT, at(output, row), input.width);
    }
    case 'add': {
      const [input, output] = [placed.rows(step.input), placed.rows(step.output)];
      const addend = step.addend && placed.rows(step.addend);
      const bias = step.bias ? placed.resident(step).vector : ABSENT;
      return (row) =>
        kernels.add(at(input, row), addend ? at(addend, row) : ABSENT, bias, at(output, row), input.width, step.scale);
    }
    case 'prepare': {
      const input = placed.rows(step.input);
      const { address } = placed.rows(step.output);
      const { form } = step;
      return (row, { count }) => form.prepare(kernels, at(input, row), input.width, address, row, count);
    }
    case 'cache':
      return cacheStep(placed, step.attention);
  }
}

export function rowsStage(placed: PlacedLayer, steps: readonly RowStep[]): Stage {
  const actions = steps.map((step) => actionOf(placed, step));
  return (batch) => ({
    tasks: batch.count,
    bytes: 0,
    run(row) {
      for (const action of actions) action(row, batch);
    },
  });
}
