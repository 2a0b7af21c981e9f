/** The stage of everything that works on one row at a time. A task is a row, taken through all the steps. */
import { dequantize } from '../../../model/quant/dequantize.js';
import { storedBytes } from '../../../model/weight-types.js';
import { type Batch, checkRange } from '../batch.js';
import { floatsOfRow, type PlacedLayer, type Rows } from '../placed-layer.js';
import type { RowStep } from '../stage-plan.js';
import { readRows } from '../weight-file.js';
import { cacheStep } from './attention.js';
import type { Stage } from './stage.js';

type RowAction = (row: number, batch: Batch) => void;

function at({ address, stride }: Rows, row: number): number {
  return address + row * stride;
}

function actionOf(placed: PlacedLayer, step: RowStep): RowAction {
  const { kernels, floats } = placed.arena;
  switch (step.op) {
    case 'embed': {
      // The table stays in its file: a step reads one row of what is often a model's largest tensor.
      const { weight } = step;
      const stored = new Uint8Array(storedBytes(weight.type, weight.columns));
      const output = placed.rows(step.output);
      return (row, { tokens }) => {
        checkRange('token', tokens[row], 0, weight.rows - 1);
        readRows(weight, tokens[row], stored);
        dequantize(weight.type, stored, floatsOfRow(floats, output, row));
      };
    }
    case 'norm': {
      const [input, output] = [placed.rows(step.input), placed.rows(step.output)];
      const { vector } = placed.resident(step);
      return (row) => kernels.rmsnorm(at(input, row), at(output, row), input.width, vector, step.size, step.epsilon);
    }
    case 'rope': {
      const value = placed.rows(step.value);
      const { vector } = placed.resident(step);
      const { headSize, frequencies, magnitude } = step;
      const adjacent = Number(step.pairs === 'adjacent');
      return (row, { positions }) => {
        const pairs = frequencies.length;
        kernels.rope(
          at(value, row),
          value.width,
          headSize,
          vector,
          pairs,
          adjacent,
          magnitude,
          positions[row],
          placed.scratch,
        );
      };
    }
    case 'glu': {
      const [gate, input, output] = [placed.rows(step.gate), placed.rows(step.input), placed.rows(step.output)];
      const silu = Number(step.activation === 'silu');
      return (row) => kernels.gate(at(gate, row), at(input, row), at(output, row), input.width, silu);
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
