/** Where everything of one layer lies in its arena. A pure function, so every thread works out the same plan. */
import { isHead, isRecurrentOp, isStatefulOp } from '../../model/layer.js';
import { type Layer, type Op, RESIDUAL } from '../../model/ops.js';
import { storedBytes } from '../../model/weight-types.js';
import type { SessionOptions } from '../backend.js';
import { CACHE_LINE, GROUP, packedBytes, roundUp, rowStride } from './formats.js';
import { FIRST_ADDRESS } from './kernels.js';
import { attentionThreadBytes, runCacheBytes, runCacheName, slotLayout } from './kv-layout.js';
import { replayLayout } from './replay-log.js';
import { planScratch } from './scratch-plan.js';
import { planStages, type StagePlan, valuesOf } from './stage-plan.js';

/** Bytes of a file that a thread reads at once while loading; small enough to stay in its cache. */
const READ_BYTES = 256 * 1024;
/** Kernels may read a little past what they use. */
const OVERREAD_BYTES = CACHE_LINE;

/** What an op keeps for as long as its layer is loaded, as offsets from the layer's base. */
export interface Resident {
  readonly weights: number;
  /** Its gain and bias, its frequencies and axes, or its convolution kernel, each part a row's stride after the last. */
  readonly vector: number;
  readonly state: number;
  readonly slotBytes: number;
}

export interface LayerPlan {
  readonly layer: Layer;
  readonly stages: readonly StagePlan[];
  /** Addresses of values. The layers of an arena share its scratch memory, and all find their input in one place. */
  readonly values: ReadonlyMap<string, number>;
  /** Most rows that the layer's output can hold. */
  readonly outputRows: number;
  readonly threadScratch: number;
  readonly threadScratchBytes: number;
  readonly scratchEnd: number;
  readonly residents: ReadonlyMap<Op, Resident>;
  readonly residentBytes: number;
}

/** Rows of weights that a thread reads at once. */
export function rowsPerRead(rowBytes: number): number {
  return GROUP * Math.max(1, Math.floor(READ_BYTES / rowBytes / GROUP));
}

function vectorBytes(op: Op): number {
  if (op.op === 'norm') return 2 * rowStride(op.size);
  if (op.op === 'matmul' || op.op === 'add') return rowStride(op.bias?.length ?? 0);
  if (op.op === 'rope') return 2 * rowStride(op.frequencies.length);
  if (op.op === 'conv') return op.taps * rowStride(op.kernel.length / op.taps);
  return 0;
}

function slotBytes(op: Op, session: SessionOptions): number {
  if (!isStatefulOp(op)) return 0;
  return op.op === 'attention' ? slotLayout(op, session).bytes : replayLayout(op).slotBytes;
}

/** What one thread needs for the op, as the kernels state it. */
function threadBytes(op: Op, session: SessionOptions): number {
  if (op.op === 'matmul') {
    const rowBytes = storedBytes(op.weight.type, op.weight.columns);
    return Math.max(64 * session.maxRows + 1536, rowsPerRead(rowBytes) * rowBytes);
  }
  if (op.op === 'attention') return attentionThreadBytes(op, session);
  if (op.op === 'rope') return 2 * rowStride(op.frequencies.length);
  if (isRecurrentOp(op)) return replayLayout(op).threadBytes;
  return 0;
}

export function planLayer(layer: Layer, session: SessionOptions): LayerPlan {
  const stages = planStages(layer.ops);
  const outputRows = isHead(layer) ? session.maxOutputs : session.maxRows;
  const sizes = new Map<string, number>();
  for (const [value, width] of Object.entries(layer.widths)) {
    sizes.set(value, rowStride(width) * (value === layer.output ? outputRows : session.maxRows));
  }
  for (const step of stages.flatMap((stage) => (stage.op === 'rows' ? stage.steps : []))) {
    if (step.op !== 'prepare') continue;
    sizes.set(step.output, step.form.rowBytes(layer.widths[step.input]) * session.maxRows);
  }
  for (const op of layer.ops) {
    if (op.op === 'attention' && op.cache === 'none') sizes.set(runCacheName(op), runCacheBytes(op, session));
  }
  const results = [layer.output, layer.sideOutput ?? layer.output];
  const uses = [layer.inputWidth > 0 ? [RESIDUAL] : [], ...stages.map(valuesOf), results];
  const scratch = planScratch(uses, (value) => sizes.get(value) ?? 0);
  const threadScratch = FIRST_ADDRESS + scratch.bytes;
  const threadScratchBytes = roundUp(Math.max(...layer.ops.map((op) => threadBytes(op, session))), CACHE_LINE);

  let residentBytes = 0;
  const reserve = (bytes: number): number => {
    const offset = residentBytes;
    residentBytes += roundUp(bytes, CACHE_LINE);
    return offset;
  };
  const residents = new Map<Op, Resident>();
  for (const op of layer.ops) {
    const perSlot = slotBytes(op, session);
    const weights = reserve(op.op === 'matmul' ? packedBytes(op.weight) : 0);
    const vector = reserve(vectorBytes(op));
    residents.set(op, { weights, vector, state: reserve(perSlot * session.slots), slotBytes: perSlot });
  }
  return {
    layer,
    stages,
    values: new Map([...scratch.offsets].map(([value, offset]) => [value, FIRST_ADDRESS + offset])),
    outputRows,
    threadScratch,
    threadScratchBytes,
    scratchEnd: threadScratch + session.threads * threadScratchBytes + OVERREAD_BYTES,
    residents,
    residentBytes: residentBytes + OVERREAD_BYTES,
  };
}
