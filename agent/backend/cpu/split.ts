/** Turns a run over loaded layers into the list of jobs that every thread walks. */
import { isRecurrentOp, isRowWise } from '../../model/layer.js';
import { RESIDUAL } from '../../model/ops.js';
import { type Batch, pickRows } from './batch.js';
import type { Job } from './jobs.js';
import { floatsOfRow, type PlacedLayer } from './placed-layer.js';
import type { StagePlan } from './stage-plan.js';
import { attentionStage, type LayerFinder } from './stages/attention.js';
import { matmulsStage } from './stages/matmuls.js';
import { recurrentStage } from './stages/recurrent.js';
import { rowsStage } from './stages/rows.js';
import type { Stage } from './stages/stage.js';

export interface ReadyLayer {
  readonly placed: PlacedLayer;
  readonly stages: readonly Stage[];
  readonly rowWise: boolean;
}

function stageOf(placed: PlacedLayer, plan: StagePlan, find: LayerFinder): Stage {
  switch (plan.op) {
    case 'rows':
      return rowsStage(placed, plan.steps);
    case 'matmuls':
      return matmulsStage(placed, plan.matmuls);
    case 'attention':
      return attentionStage(placed, plan, find);
    case 'conv':
    case 'delta':
      return recurrentStage(placed, plan);
  }
}

export function readyLayer(placed: PlacedLayer, find: LayerFinder): ReadyLayer {
  const { stages, layer } = placed.plan;
  return { placed, stages: stages.map((plan) => stageOf(placed, plan, find)), rowWise: isRowWise(layer) };
}

/** Makes `rows` of `value` the input of `to`. All are read before any is written, as the two may overlap. */
function handOver(from: PlacedLayer, value: string, to: PlacedLayer, rows: () => readonly number[]): Job {
  return {
    tasks: to.plan.layer.inputWidth > 0 ? 1 : 0,
    bytes: 0,
    run() {
      const copies = rows().map((row) => floatsOfRow(from.arena.floats, from.rows(value), row).slice());
      for (const [row, copy] of copies.entries()) floatsOfRow(to.arena.floats, to.rows(RESIDUAL), row).set(copy);
    },
  };
}

/** Whether the result lies in the first rows of the output, because the last layer ran on the wanted rows alone. */
export function narrowsLast(lastIsRowWise: boolean, count: number, outputs: Int32Array): boolean {
  return lastIsRowWise && outputs.length < count;
}

function leavesInputFor(from: PlacedLayer, to: PlacedLayer): boolean {
  const { values, layer } = from.plan;
  return from.arena === to.arena && values.get(layer.output) === to.plan.values.get(RESIDUAL);
}

/** Jobs after the last one that leaves something behind are of no use to a run that returns nothing. */
function writesState(plan: StagePlan): boolean {
  return isRecurrentOp(plan) || (plan.op === 'rows' && plan.steps.at(-1)?.op === 'cache');
}

export function splitJobs(layers: readonly ReadyLayer[], batch: Batch, outputs: Int32Array): Job[] {
  const jobs: Job[] = [];
  let needed = 0;
  layers.forEach(({ placed, stages, rowWise }, index) => {
    const narrow = index === layers.length - 1 && narrowsLast(rowWise, batch.count, outputs);
    const previous = index > 0 ? layers[index - 1].placed : undefined;
    if (narrow || (previous && !leavesInputFor(previous, placed))) {
      const rows = (): number[] => [...(narrow ? outputs : batch.slots.keys())];
      jobs.push(handOver(previous ?? placed, previous?.plan.layer.output ?? RESIDUAL, placed, rows));
    }
    const rows = narrow ? pickRows(batch, outputs) : batch;
    stages.forEach((stage, at) => {
      jobs.push(stage(rows));
      if (outputs.length > 0 || writesState(placed.plan.stages[at])) needed = jobs.length;
    });
  });
  jobs.length = needed;
  return jobs;
}
