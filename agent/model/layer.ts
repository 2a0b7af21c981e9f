/** Building a layer from op records, and the facts that follow from them. */
import { HexlingError } from '../errors.js';
import {
  type AttentionOp,
  AXES,
  type CausalAttentionOp,
  type ConvOp,
  type CrossAttentionOp,
  type DeltaOp,
  type KvType,
  type Layer,
  LOGITS,
  type Op,
  RESIDUAL,
  type Weight,
} from './ops.js';
import { storedBytes } from './weight-types.js';

/** The values that an op reads, in the order of its record. */
export function inputsOf(op: Op): string[] {
  switch (op.op) {
    case 'embed':
    case 'side':
      return [];
    case 'norm':
    case 'activation':
    case 'conv':
      return [op.input];
    case 'matmul':
      return op.accumulate ? [op.input, op.output] : [op.input];
    case 'rope':
      return [op.value];
    case 'attention':
      return op.cache === 'own' || op.cache === 'none' ? [op.query, op.key, op.value] : [op.query];
    case 'glu':
      return [op.gate, op.input];
    case 'add':
      return op.addend ? [op.input, op.addend] : [op.input];
    case 'delta':
      return [op.input, op.alpha, op.beta];
  }
}

export function outputOf(op: Op): string {
  return op.op === 'rope' ? op.value : op.output;
}

/** The width of an op's result, or undefined when its operands do not fit together. */
function resultWidth(op: Op, [first, ...others]: number[]): number | undefined {
  const when = (fits: boolean, width: number) => (fits && width > 0 ? width : undefined);
  const has = (length: number, vector?: ArrayLike<number>) => !vector || vector.length === length;
  const othersAre = (width: number) => others.every((other) => other === width);
  switch (op.op) {
    case 'embed':
      return op.weight.columns;
    case 'side':
      return op.width;
    case 'norm':
      return when(first % op.size === 0 && has(op.size, op.gain) && has(op.size, op.bias), first);
    case 'matmul':
      return when(first === op.weight.columns && has(op.weight.rows, op.bias), op.weight.rows);
    case 'rope': {
      const pairs = op.frequencies.length;
      const axesFit = has(pairs, op.axes) && !op.axes?.some((axis) => axis < 0 || axis >= AXES);
      return when(first % op.headSize === 0 && 2 * pairs <= op.headSize && axesFit, first);
    }
    case 'attention': {
      const keysFit = othersAre(op.kvHeads * op.headSize) && op.heads % op.kvHeads === 0;
      return when(first === op.heads * op.headSize && keysFit, first);
    }
    case 'glu':
    case 'activation':
      return when(othersAre(first), first);
    case 'add':
      return when(othersAre(first) && has(first, op.bias), first);
    case 'conv':
      return when(op.kernel.length === first * op.taps, first);
    case 'delta': {
      const perHead = othersAre(op.valueHeads) && has(op.valueHeads, op.decay) && has(op.valueHeads, op.alphaBias);
      return when(perHead && first === (2 * op.keyHeads + op.valueHeads) * op.headSize, op.valueHeads * op.headSize);
    }
  }
}

/** Derives every value's width, and refuses ops whose shapes disagree, so that no back end has to. */
export function defineLayer(id: number, name: string, inputWidth: number, ops: readonly Op[]): Layer {
  const widths: Record<string, number> = inputWidth > 0 ? { [RESIDUAL]: inputWidth } : {};
  for (const op of ops) {
    const operands = inputsOf(op).map((value) => widths[value]);
    const width = operands.every((known) => known !== undefined) ? resultWidth(op, operands) : undefined;
    const output = outputOf(op);
    if (width === undefined || (widths[output] ?? width) !== width) {
      const subject = 'weight' in op ? `${op.weight.name} (${op.weight.columns} × ${op.weight.rows})` : op.op;
      throw new HexlingError(
        'invalid_model',
        `layer ${name}: ${subject} does not fit values of width ${operands.join(', ')}; the file's tensors and metadata disagree, so fetch or convert it again`,
      );
    }
    widths[output] = width;
  }
  return { id, name, inputWidth, output: outputOf(ops[ops.length - 1]), widths, ops };
}

export function outputWidth(layer: Layer): number {
  return layer.widths[layer.output];
}

export function weightsOf(layer: Layer): Weight[] {
  return layer.ops.flatMap((op) => ('weight' in op ? [op.weight] : []));
}

/** A weight's size in the file. */
export function weightBytes(weight: Weight): number {
  return weight.rows * storedBytes(weight.type, weight.columns);
}

/** Bytes of weights that one run of the layer reads. Of an embedding table that is one row. */
export function bytesPerStep(layer: Layer): number {
  let bytes = 0;
  for (const op of layer.ops) {
    if (op.op === 'matmul') bytes += weightBytes(op.weight);
    if (op.op === 'embed') bytes += weightBytes(op.weight) / op.weight.rows;
  }
  return bytes;
}

/** Keys, and as many values, in the saved state of a sequence of `positions` tokens. A window has the last ones. */
export function savedPositions(op: AttentionOp, positions: number): number {
  if (op.cache === 'own') return Math.min(positions, op.window ?? positions);
  return op.cache === 'cross' ? op.length : 0;
}

/** Bytes of an op's saved state for one sequence of `positions` tokens: a KV cache, or a recurrent state. */
export function opStateBytes(op: Op, positions: number): number {
  if (op.op === 'attention') return 2 * 2 * savedPositions(op, positions) * op.kvHeads * op.headSize;
  if (op.op === 'conv') return 4 * (op.taps - 1) * (op.kernel.length / op.taps);
  if (op.op === 'delta') return 4 * op.valueHeads * op.headSize * op.headSize;
  return 0;
}

/** Bytes that an op holds for such a sequence, and reads in a step. An int8 head has a 32-bit scale. */
export function heldBytes(op: Op, positions: number): number {
  if (op.op !== 'attention' || op.kvType === 'f16') return opStateBytes(op, positions);
  return 2 * savedPositions(op, positions) * op.kvHeads * (op.headSize + 4);
}

export function stateBytes(layer: Layer, positions: number): number {
  return layer.ops.reduce((sum, op) => sum + heldBytes(op, positions), 0);
}

export function savedBytes(layer: Layer, positions: number): number {
  return layer.ops.reduce((sum, op) => sum + opStateBytes(op, positions), 0);
}

/** The layer with caches of this type; the same object if that changes nothing. */
export function withKvType(layer: Layer, kvType: KvType): Layer {
  if (!layer.ops.some((op) => op.op === 'attention' && op.kvType !== kvType)) return layer;
  return { ...layer, ops: layer.ops.map((op) => (op.op === 'attention' ? { ...op, kvType } : op)) };
}

/** Its state has one size for any number of rows, so it cannot be cut back to an earlier one. */
export function isRecurrentOp(op: { readonly op: string }): op is ConvOp | DeltaOp {
  return op.op === 'conv' || op.op === 'delta';
}

export type StatefulOp = CausalAttentionOp | CrossAttentionOp | ConvOp | DeltaOp;

export function isStatefulOp(op: Op): op is StatefulOp {
  return op.op === 'attention' ? op.cache === 'own' || op.cache === 'cross' : isRecurrentOp(op);
}

export function isRecurrent(layer: Layer): boolean {
  return layer.ops.some(isRecurrentOp);
}

/** The shortest window among the layers, or infinity. Once a sequence is that long, it cannot be cut back either. */
export function shortestWindow(layers: readonly Layer[]): number {
  return Math.min(...layers.flatMap(({ ops }) => ops.flatMap((op) => ('window' in op && op.window) || [])));
}

/** The id of the layer whose cache this one reads, if not its own. */
export function cacheOwnerOf(layer: Layer): number | undefined {
  return layer.ops.flatMap((op) => (op.op === 'attention' && op.cache === 'shared' ? op.layer : []))[0];
}

export function sharesCache(layer: Layer): boolean {
  return cacheOwnerOf(layer) !== undefined;
}

/** The columns of side input that the layers need. */
export function sideWidthOf(layers: readonly Layer[]): number {
  return Math.max(0, ...layers.flatMap(({ ops }) => ops.map((op) => (op.op === 'side' ? op.offset + op.width : 0))));
}

/** Whether the layer has state to save, copy and restore. */
export function isStateful(layer: Layer): boolean {
  return layer.ops.some(isStatefulOp);
}

/** Whether a row's result depends on that row alone. Such a layer can skip the rows that nobody asked for. */
export function isRowWise(layer: Layer): boolean {
  return !layer.ops.some((op) => op.op === 'attention' || isRecurrentOp(op));
}

/** Whether a row sees later rows too, so that a sequence must run whole. */
export function runsWhole(layer: Layer): boolean {
  return layer.ops.some((op) => op.op === 'attention' && op.cache === 'none');
}

export function isHead(layer: Layer): boolean {
  return layer.output === LOGITS;
}
