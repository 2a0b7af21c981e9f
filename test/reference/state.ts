// What a stateful op remembers of one sequence, and its saved form.
import type { OpState } from '../../agent/backend/backend.js';
import { opStateBytes, savedPositions } from '../../agent/model/layer.js';
import type { Op } from '../../agent/model/ops.js';
import { dequantize } from '../../agent/model/quant/dequantize.js';
import { floatToHalf } from '../../agent/model/quant/half.js';
import { type KvCache, part } from './ops.js';

/** Attention uses the cache; conv and delta use `recurrent`. */
export interface Memory extends KvCache {
  readonly recurrent: Float32Array;
}

export function emptyMemory(op: Op): Memory {
  return { keys: [], values: [], recurrent: new Float32Array(op.op === 'attention' ? 0 : opStateBytes(op, 0) / 4) };
}

/** The positions in the saved state of a sequence of `length`: from `first` up to `end`. */
function savedSpan(op: Op, length: number): [first: number, end: number] {
  if (op.op !== 'attention') return [0, 0];
  const count = savedPositions(op, length);
  return op.cache === 'cross' ? [0, count] : [length - count, length];
}

/** A window forgets as early as it may, so that a caller who goes back too far gets an error. */
export function forgetBefore(op: Op, { keys, values }: Memory, length: number): void {
  for (let position = savedSpan(op, length)[0] - 1; keys[position]; position--) {
    delete keys[position];
    delete values[position];
  }
}

export function checkRemembered(op: Op, { keys }: Memory, length: number): void {
  const [first, end] = savedSpan(op, length);
  if (first < end && !keys[first] && keys.length > first) throw new Error(`position ${first} has left the window`);
}

export function copyMemory(op: Op, memory: Memory, length: number): Memory {
  checkRemembered(op, memory, length);
  const [, end] = savedSpan(op, length);
  return { keys: memory.keys.slice(0, end), values: memory.values.slice(0, end), recurrent: memory.recurrent.slice() };
}

export function saveMemory(op: Op, memory: Memory, length: number): OpState {
  const { keys, values, recurrent } = copyMemory(op, memory, length);
  if (op.op !== 'attention') return { elementType: 'f32', bytes: new Uint8Array(recurrent.buffer) };
  const [first] = savedSpan(op, length);
  const floats = [...keys.slice(first), ...values.slice(first)].flatMap((row) => [...row]);
  return { elementType: 'f16', bytes: new Uint8Array(Uint16Array.from(floats, floatToHalf).buffer) };
}

export function stateValues({ elementType, bytes }: OpState): Float32Array {
  const values = new Float32Array(bytes.length / (elementType === 'f16' ? 2 : 4));
  dequantize(elementType === 'f16' ? 'F16' : 'F32', bytes, values);
  return values;
}

export function restoreMemory(op: Op, state: OpState, length: number): Memory {
  const saved = stateValues(state);
  if (op.op !== 'attention') return { keys: [], values: [], recurrent: saved };
  const memory = emptyMemory(op);
  const [first, end] = savedSpan(op, length);
  for (let position = first; position < end; position++) {
    memory.keys[position] = part(saved, position - first, op.kvHeads * op.headSize);
    memory.values[position] = part(saved, end + position - 2 * first, op.kvHeads * op.headSize);
  }
  return memory;
}
