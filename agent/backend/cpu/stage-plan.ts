/** Groups a layer's ops into stages. Threads meet only between stages, so fewer is faster. */
import { inputsOf, isRecurrentOp, outputOf } from '../../model/layer.js';
import type {
  AttentionOp,
  CausalAttentionOp,
  ConvOp,
  DeltaOp,
  MatmulOp,
  Op,
  UnmaskedAttentionOp,
} from '../../model/ops.js';
import { ACTIVATION_FORMS, type ActivationForm } from './activations.js';
import { runCacheName } from './kv-layout.js';

/** Work on one row that needs no other row. */
export type RowStep =
  | Exclude<Op, MatmulOp | AttentionOp | ConvOp | DeltaOp>
  | { readonly op: 'prepare'; readonly input: string; readonly output: string; readonly form: ActivationForm }
  | { readonly op: 'cache'; readonly attention: CausalAttentionOp | UnmaskedAttentionOp };

export type StagePlan =
  | { readonly op: 'rows'; readonly steps: RowStep[] }
  | { readonly op: 'matmuls'; readonly matmuls: readonly MatmulOp[] }
  | AttentionOp
  | ConvOp
  | DeltaOp;

/** The value that holds a matrix product's input in the form that its weights need. */
export function preparedInput(op: MatmulOp): string {
  return `${op.input} ${ACTIVATION_FORMS[op.weight.type].name}`;
}

/** Removes from `later` the products of the same input that can run beside `first`, such as K and V beside Q. */
function takeSiblings(first: MatmulOp, later: Op[]): MatmulOp[] {
  const siblings = [first];
  const touched = new Set([first.output]);
  for (const op of [...later]) {
    if (outputOf(op) === first.input) break;
    if (op.op === 'matmul' && op.input === first.input && !touched.has(op.output)) {
      siblings.push(op);
      later.splice(later.indexOf(op), 1);
    }
    for (const value of [...inputsOf(op), outputOf(op)]) touched.add(value);
  }
  return siblings;
}

export function planStages(ops: readonly Op[]): StagePlan[] {
  const stages: StagePlan[] = [];
  const addRowStep = (step: RowStep): void => {
    const last = stages.at(-1);
    if (last?.op === 'rows') last.steps.push(step);
    else stages.push({ op: 'rows', steps: [step] });
  };
  const waiting = [...ops];
  for (let op = waiting.shift(); op; op = waiting.shift()) {
    if (op.op === 'matmul') {
      const matmuls = takeSiblings(op, waiting);
      for (const [output, { input, weight }] of new Map(matmuls.map((each) => [preparedInput(each), each]))) {
        addRowStep({ op: 'prepare', input, output, form: ACTIVATION_FORMS[weight.type] });
      }
      stages.push({ op: 'matmuls', matmuls });
    } else if (op.op === 'attention' || isRecurrentOp(op)) {
      if (op.op === 'attention' && (op.cache === 'own' || op.cache === 'none'))
        addRowStep({ op: 'cache', attention: op });
      stages.push(op);
    } else {
      addRowStep(op);
    }
  }
  return stages;
}

function runCacheOf(op: Op): string[] {
  return op.op === 'attention' && op.cache === 'none' ? [runCacheName(op)] : [];
}

function valuesOfStep(step: RowStep): string[] {
  if (step.op === 'prepare') return [step.input, step.output];
  if (step.op === 'cache') return [step.attention.key, step.attention.value, ...runCacheOf(step.attention)];
  return [...inputsOf(step), outputOf(step)];
}

/** Every value that a stage reads or writes. */
export function valuesOf(stage: StagePlan): string[] {
  if (stage.op === 'rows') return stage.steps.flatMap(valuesOfStep);
  if (stage.op === 'matmuls') return stage.matmuls.flatMap((op) => [preparedInput(op), op.output]);
  return [...inputsOf(stage), outputOf(stage), ...runCacheOf(stage)];
}
