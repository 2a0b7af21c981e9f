// The back end that all others are compared with: one op and row at a time, float activations, weights expanded at load.
import type {
  Backend,
  Capabilities,
  LayerState,
  RunRequest,
  RunResult,
  SessionOptions,
} from '../../agent/backend/backend.js';
import { HexlingError } from '../../agent/errors.js';
import { inputsOf, isStatefulOp, outputOf, outputWidth } from '../../agent/model/layer.js';
import { OP_FORMS } from '../../agent/model/op-forms.js';
import { type AttentionOp, AXES, type Layer, type Op, RESIDUAL } from '../../agent/model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../agent/model/weight-types.js';
import {
  ACTIVATE,
  add,
  attention,
  conv,
  delta,
  glu,
  type KvCache,
  matmul,
  norm,
  part,
  rope,
  store,
  visibleTo,
} from './ops.js';
import {
  checkRemembered,
  copyMemory,
  emptyMemory,
  forgetBefore,
  type Memory,
  restoreMemory,
  saveMemory,
} from './state.js';
import { readWeight } from './weights.js';

export interface LoadedOp {
  readonly op: Op;
  /** Empty for an op without a weight. */
  readonly matrix: Float32Array;
  /** By slot. */
  readonly memories: Memory[];
}

export interface Row {
  readonly slot: number;
  readonly position: number;
  readonly token: number;
  readonly coordinates?: Int32Array;
  readonly side: Float32Array;
}

export class ReferenceBackend implements Backend {
  private readonly layers = new Map<number, { layer: Layer; ops: LoadedOp[] }>();
  private readonly counters = { runs: 0, ops: 0 };
  private slots = 0;

  constructor(readonly name = 'reference') {}

  async open({ maxRows, slots }: SessionOptions): Promise<Capabilities> {
    this.slots = slots;
    const able = { ops: OP_FORMS, weightTypes: WEIGHT_TYPE_NAMES, returnsSide: true };
    return {
      device: 'scalar reference',
      unit: 'cpu',
      emulated: false,
      ...able,
      memoryBytes: 2 ** 40,
      maxRows,
      maxSlots: slots,
    };
  }

  async load(layer: Layer): Promise<void> {
    const ops = layer.ops.map((op) => ({
      op,
      matrix: 'weight' in op ? readWeight(op.weight) : new Float32Array(0),
      memories: Array.from({ length: this.slots }, () => emptyMemory(op)),
    }));
    this.layers.set(layer.id, { layer, ops });
  }

  async drop(layerId: number): Promise<void> {
    this.layers.delete(layerId);
  }

  async run(request: RunRequest): Promise<RunResult> {
    const { first, last, slots, positions, tokens, coordinates, input, outputs, side = new Float32Array(0) } = request;
    const split = Array.from({ length: last - first + 1 }, (_, index) => this.loaded(first + index));
    const rows = Array.from(
      slots,
      (slot, index): Row => ({
        slot,
        position: positions[index],
        token: tokens[index],
        coordinates: coordinates?.length ? coordinates.subarray(AXES * index, AXES * (index + 1)) : undefined,
        side: part(side, index, side.length / slots.length),
      }),
    );
    let carried = rows.map((_, index) => part(input, index, split[0].layer.inputWidth));
    let second: Float32Array[] | undefined;
    for (const { layer, ops } of split) {
      const values: Record<string, Float32Array[]> = { [RESIDUAL]: carried };
      for (const each of ops) {
        const operands = rows.map((_, index) => inputsOf(each.op).map((name) => values[name][index]));
        this.prepare(each, operands, rows);
        values[outputOf(each.op)] = rows.map((row, index) => this.compute(each, operands[index], row));
      }
      carried = values[layer.output];
      second = layer.sideOutput ? values[layer.sideOutput] : undefined;
    }
    const width = outputWidth(this.loaded(last).layer);
    const output = new Float32Array(outputs.length * width);
    for (const [index, row] of outputs.entries()) output.set(carried[row], index * width);
    this.counters.runs++;
    this.counters.ops += split.reduce((sum, { ops }) => sum + ops.length, 0);
    const sideRows = second && Float32Array.from([...outputs].flatMap((row) => [...second[row]]));
    return { output, side: sideRows, counters: { ...this.counters } };
  }

  async copy(from: number, to: number, length: number): Promise<void> {
    for (const { ops } of this.layers.values()) {
      for (const { op, memories } of ops) memories[to] = copyMemory(op, memories[from], length);
    }
  }

  async save(layerId: number, slot: number, length: number): Promise<LayerState> {
    return { length, ops: this.stateful(layerId).map(({ op, memories }) => saveMemory(op, memories[slot], length)) };
  }

  async restore(layerId: number, slot: number, state: LayerState): Promise<void> {
    for (const [index, { op, memories }] of this.stateful(layerId).entries()) {
      memories[slot] = restoreMemory(op, state.ops[index], state.length);
    }
  }

  /** It has one speed. */
  async setPower(): Promise<void> {}

  async close(): Promise<void> {
    this.layers.clear();
  }

  /** Tests override this to watch an op or to break it. */
  protected compute({ op, matrix, memories }: LoadedOp, operands: Float32Array[], row: Row): Float32Array {
    const outlivesSequence = op.op === 'attention' && op.cache !== 'own';
    if (row.position === 0 && !outlivesSequence) memories[row.slot] = emptyMemory(op);
    const memory = memories[row.slot];
    switch (op.op) {
      case 'embed':
        return part(matrix, op.byPosition ? row.position : row.token, op.weight.columns);
      case 'side':
        if (op.offset + op.width > row.side.length) throw new Error('the side input is too narrow');
        return row.side.slice(op.offset, op.offset + op.width);
      case 'norm':
        return norm(op, operands[0]);
      case 'matmul':
        return matmul(op, matrix, operands[0], operands[1]);
      case 'rope':
        return rope(op, operands[0], row.position, row.coordinates);
      case 'attention':
        if (op.cache === 'own') store(memory, operands[1], operands[2], row.position);
        return attention(op, this.visible(op, memories, row), operands[0]);
      case 'glu':
        return glu(op, operands[0], operands[1]);
      case 'activation':
        return operands[0].map(ACTIVATE[op.activation]);
      case 'add':
        return add(op, operands[0], operands[1]);
      case 'conv':
        return conv(op, memory.recurrent, operands[0]);
      case 'delta':
        return delta(op, memory.recurrent, operands);
    }
  }

  protected visible(op: AttentionOp, memories: Memory[], { slot, position }: Row): KvCache {
    const owner = op.cache === 'shared' && this.stateful(op.layer).find((each) => each.op.op === 'attention');
    return visibleTo(op, (owner ? owner.memories : memories)[slot], position);
  }

  /** What an attention op does once a run, before its rows. */
  private prepare({ op, memories }: LoadedOp, operands: Float32Array[][], rows: Row[]): void {
    if (op.op !== 'attention') return;
    for (const [index, { slot, position }] of rows.entries()) {
      const isFirst = rows[index - 1]?.slot !== slot;
      if (op.cache === 'own' && isFirst) {
        checkRemembered(op, memories[slot], position);
        forgetBefore(op, memories[slot], position);
      }
      if (op.cache !== 'none') continue;
      if (isFirst && position > 0) throw new HexlingError('backend_failed', `${this.name} takes whole sequences`);
      if (isFirst) memories[slot] = emptyMemory(op);
      store(memories[slot], operands[index][1], operands[index][2], position);
    }
  }

  private loaded(id: number) {
    const found = this.layers.get(id);
    if (!found) throw new HexlingError('backend_failed', `${this.name}: layer ${id} is not loaded`);
    return found;
  }

  private stateful(id: number): LoadedOp[] {
    return this.loaded(id).ops.filter(({ op }) => isStatefulOp(op));
  }
}
