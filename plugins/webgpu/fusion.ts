/** Which neighbouring ops share a launch. With this, a Llama or Qwen3 block decodes in 10. */
import type { SessionOptions } from '../../agent/backend/backend.js';
import { outputOf } from '../../agent/model/layer.js';
import type { AttentionOp, MatmulOp, Op } from '../../agent/model/ops.js';
import type { HeadOps } from './ops/attention-heads.js';
import { takesInt8 } from './ops/matmul.js';
import { MOST_STACKED } from './ops/products.js';
import { CELL } from './weights/layout.js';

export interface Stage {
  readonly op: Op;
  /** Of a product: itself, and those after it that run with it as one taller matrix. */
  readonly stack: MatmulOp[];
  /** Of attention: the norms and ropes before it. */
  readonly headOps: Map<string, HeadOps>;
  /** It also rounds its result to int8, for the product that follows. */
  quantizes: boolean;
  /** A product whose input needs rounding by a launch of its own. */
  quantizesFirst: boolean;
}

function canStack({ stack }: Stage, op: MatmulOp): boolean {
  const fits = (other: MatmulOp) =>
    other.input === op.input && other.weight.type === op.weight.type && other.output !== op.output && !other.accumulate;
  return !op.accumulate && stack.length > 0 && stack.length < MOST_STACKED && stack.every(fits);
}

function canQuantize(op: Op): boolean {
  if (op.op === 'norm') return op.size % CELL === 0;
  if (op.op === 'attention') return op.headSize % 4 === 0;
  return op.op === 'glu' || op.op === 'activation' || op.op === 'add';
}

/** Takes from the end of `stages` the ops that treat whole heads in place: for each value a norm, then a rope. */
function takeHeadOps(attention: AttentionOp, stages: Stage[]): Map<string, HeadOps> {
  const taken = new Map<string, HeadOps>();
  const values = [attention.query, ...('key' in attention ? [attention.key, attention.value] : [])];
  if (new Set(values).size < values.length) return taken;
  for (let op = stages.at(-1)?.op; op && values.includes(outputOf(op)); op = stages.at(-1)?.op) {
    const later = taken.get(outputOf(op));
    const isPlainNorm = op.op === 'norm' && op.kind === 'rms' && !op.bias && op.input === op.output;
    if (op.op === 'rope' && op.headSize === attention.headSize && !later) taken.set(op.value, { rope: op });
    else if (op.op === 'norm' && isPlainNorm && op.size === attention.headSize && !later?.norm) {
      taken.set(op.output, { ...later, norm: op });
    } else break;
    stages.pop();
  }
  return taken;
}

export function stagesOf(ops: readonly Op[], session: SessionOptions): Stage[] {
  const stages: Stage[] = [];
  /** The value whose int8 form is in the scratch buffer. */
  let rounded: string | undefined;
  for (const op of ops) {
    const last = stages.at(-1);
    if (op.op === 'matmul' && last && canStack(last, op)) last.stack.push(op);
    else {
      const headOps = op.op === 'attention' ? takeHeadOps(op, stages) : new Map();
      const stage = { op, stack: op.op === 'matmul' ? [op] : [], headOps, quantizes: false, quantizesFirst: false };
      if (op.op === 'matmul' && takesInt8(op, session) && rounded !== op.input) {
        if (last && outputOf(last.op) === op.input && canQuantize(last.op)) last.quantizes = true;
        else stage.quantizesFirst = true;
        rounded = op.input;
      }
      stages.push(stage);
    }
    if (outputOf(op) === rounded) rounded = undefined;
  }
  return stages;
}
