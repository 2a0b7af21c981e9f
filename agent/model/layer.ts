/** Building a layer from op records, and the facts that follow from them. */
import { HexlingError } from '../errors.js';
import { type AttentionOp, type ConvOp, type DeltaOp, type Layer, type Op, RESIDUAL, type Weight } from './ops.js';
import { storedBytes } from './weight-types.js';

/** The values that an op reads, in the order of its record. */
export function inputsOf(op: Op): string[] {
  switch (op.op) {
    case 'embed':
      return [];
    case 'rmsnorm':
    case 'conv':
      return [op.input];
    case 'matmul':
      return op.accumulate ? [op.input, op.output] : [op.input];
    case 'rope':
      return [op.value];
    case 'attention':
      return [op.query, op.key, op.value];
    case 'gate':
      return [op.gate, op.input];
    case 'delta':
      return [op.input, op.alpha, op.beta];
  }
}

export function outputOf(op: Op): string {
  return op.op === 'rope' ? op.value : op.output;
}

/** The width of an op's result, or undefined when its operands do not fit together. */
function resultWidth(op: Op, [first, second, third]: number[]): number | undefined {
  const when = (fits: boolean, width: number) => (fits && width > 0 ? width : undefined);
  switch (op.op) {
    case 'embed':
      return op.weight.columns;
    case 'rmsnorm':
      return when(first % op.gain.length === 0, first);
    case 'matmul':
      return when(first === op.weight.columns && (!op.bias || op.bias.length === op.weight.rows), op.weight.rows);
    case 'rope':
      return when(first % op.headSize === 0 && 2 * op.frequencies.length <= op.headSize, first);
    case 'attention': {
      const keysFit = second === op.kvHeads * op.headSize && third === second && op.heads % op.kvHeads === 0;
      return when(first === op.heads * op.headSize && keysFit, first);
    }
    case 'gate':
      return when(first === second, first);
    case 'conv':
      return when(op.kernel.length === first * op.taps, first);
    case 'delta': {
      const perHead = [second, third, op.decay.length, op.alphaBias.length].every((width) => width === op.valueHeads);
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

/** Bytes of weights that one pass over the layer reads. Of an embedding table that is one row. */
export function bytesPerStep(layer: Layer): number {
  let bytes = 0;
  for (const op of layer.ops) {
    if (op.op === 'matmul') bytes += weightBytes(op.weight);
    if (op.op === 'embed') bytes += weightBytes(op.weight) / op.weight.rows;
  }
  return bytes;
}

/** Bytes that an op keeps for one sequence of `positions` tokens: a KV cache, or a recurrent state. */
export function opStateBytes(op: Op, positions: number): number {
  if (op.op === 'attention') return 2 * 2 * positions * op.kvHeads * op.headSize;
  if (op.op === 'conv') return 4 * (op.taps - 1) * (op.kernel.length / op.taps);
  if (op.op === 'delta') return 4 * op.valueHeads * op.headSize * op.headSize;
  return 0;
}

export function stateBytes(layer: Layer, positions: number): number {
  return layer.ops.reduce((sum, op) => sum + opStateBytes(op, positions), 0);
}

/** Its state has one size for any number of rows, so it cannot be cut back to an earlier one. */
export function isRecurrentOp(op: { readonly op: string }): op is ConvOp | DeltaOp {
  return op.op === 'conv' || op.op === 'delta';
}

export function isStatefulOp(op: Op): op is AttentionOp | ConvOp | DeltaOp {
  return op.op === 'attention' || isRecurrentOp(op);
}

export function isRecurrent(layer: Layer): boolean {
  return layer.ops.some(isRecurrentOp);
}

/** Whether the layer remembers earlier rows. One that does not can skip the rows that nobody asked for. */
export function isStateful(layer: Layer): boolean {
  return layer.ops.some(isStatefulOp);
}
