/** Moves a slot's KV cache and recurrent state: to another slot, and to and from the format that back ends share. */
import { isRecurrentOp, isStatefulOp, opStateBytes, type StatefulOp } from '../../model/layer.js';
import type { AttentionOp } from '../../model/ops.js';
import type { LayerState, OpState } from '../backend.js';
import { insist } from './batch.js';
import { GROUP, roundUp, rowStride } from './formats.js';
import { journalLayout } from './journal.js';
import { cacheCapacity, headCacheBytes } from './layer-plan.js';
import type { PlacedLayer } from './placed-layer.js';
import { settleJournal } from './stages/recurrent.js';

function elementTypeOf(op: StatefulOp): OpState['elementType'] {
  return op.op === 'attention' ? 'f16' : 'f32';
}

/** Where a 16-bit panel keeps a lane; `halfSlot` in asm/panel.ts, in elements. */
function halfSlot(lane: number): number {
  return (lane & ~7) + (lane & 3) * 2 + ((lane >> 2) & 1);
}

/** Calls `visit` with each element's index in the slot, in the order of the shared format. */
function forEachElement(op: StatefulOp, context: number, length: number, visit: (index: number) => void): void {
  if (op.op === 'attention') {
    const width = roundUp(op.headSize, GROUP);
    const headSize = headCacheBytes(op, context) / 2;
    const capacity = cacheCapacity(context);
    const keyAt = (position: number, at: number) => (position & ~15) * width + halfSlot(position & 15) + at * GROUP;
    const valueAt = (position: number, at: number) =>
      headSize + (at & ~15) * capacity + position * GROUP + halfSlot(at & 15);
    for (const indexOf of [keyAt, valueAt]) {
      for (let position = 0; position < length; position++) {
        for (let head = 0; head < op.kvHeads; head++) {
          for (let at = 0; at < op.headSize; at++) visit(2 * head * headSize + indexOf(position, at));
        }
      }
    }
  } else if (op.op === 'conv') {
    const channels = op.kernel.length / op.taps;
    for (let tap = 0; tap < op.taps - 1; tap++) {
      for (let channel = 0; channel < channels; channel++) visit((tap * rowStride(channels)) / 4 + channel);
    }
  } else {
    const size = op.headSize;
    for (let head = 0; head < op.valueHeads; head++) {
      for (let value = 0; value < size; value++) {
        const start = (head * roundUp(size, GROUP) + (value & ~15)) * size + (value & 15);
        for (let key = 0; key < size; key++) visit(start + key * GROUP);
      }
    }
  }
}

function elements(op: StatefulOp, bytes: Uint8Array): Uint16Array | Uint32Array {
  const { buffer, byteOffset, length } = bytes;
  if (elementTypeOf(op) === 'f16') return new Uint16Array(buffer, byteOffset, length / 2);
  return new Uint32Array(buffer, byteOffset, length / 4);
}

function slotOf(placed: PlacedLayer, op: StatefulOp, slot: number): Uint8Array {
  const { state, slotBytes } = placed.resident(op);
  return placed.arena.bytes.subarray(state + slot * slotBytes, state + (slot + 1) * slotBytes);
}

export function saveState(placed: PlacedLayer, slot: number, length: number): LayerState {
  const ops = placed.plan.layer.ops.filter(isStatefulOp).map((op): OpState => {
    if (isRecurrentOp(op) && length > 0) settleJournal(placed, op, slot, length);
    const bytes = new Uint8Array(opStateBytes(op, length));
    const [saved, held] = [elements(op, bytes), elements(op, slotOf(placed, op, slot))];
    let next = 0;
    forEachElement(op, placed.session.context, length, (index) => {
      saved[next++] = held[index];
    });
    return { elementType: elementTypeOf(op), bytes };
  });
  return { length, ops };
}

export function restoreState(placed: PlacedLayer, slot: number, { length, ops: states }: LayerState): void {
  const ops = placed.plan.layer.ops.filter(isStatefulOp);
  const fits = (op: StatefulOp, at: number): boolean =>
    states[at].elementType === elementTypeOf(op) && states[at].bytes.length === opStateBytes(op, length);
  insist(ops.length === states.length && ops.every(fits), `the saved state is not of layer ${placed.plan.layer.name}`);
  ops.forEach((op, at) => {
    if (isRecurrentOp(op)) slotOf(placed, op, slot).fill(0, journalLayout(op).stateBytes);
    // A copy, since the caller's bytes need not be aligned.
    const [saved, held] = [elements(op, new Uint8Array(states[at].bytes)), elements(op, slotOf(placed, op, slot))];
    let next = 0;
    forEachElement(op, placed.session.context, length, (index) => {
      held[index] = saved[next++];
    });
  });
}

/** Only the first `length` positions, so that the rest of the target's pages stay untouched. */
function copyCache(op: AttentionOp, context: number, source: Uint8Array, target: Uint8Array, length: number): void {
  const copy = (at: number, bytes: number): void => target.set(source.subarray(at, at + bytes), at);
  const headBytes = headCacheBytes(op, context);
  const panelBytes = 2 * GROUP * cacheCapacity(context);
  for (let keys = 0; keys < source.length; keys += 2 * headBytes) {
    copy(keys, 2 * roundUp(op.headSize, GROUP) * roundUp(length, GROUP));
    for (let at = keys + headBytes; at < keys + 2 * headBytes; at += panelBytes) copy(at, 2 * GROUP * length);
  }
}

export function copyState(placed: PlacedLayer, from: number, to: number, length: number): void {
  for (const op of placed.plan.layer.ops.filter(isStatefulOp)) {
    const [source, target] = [slotOf(placed, op, from), slotOf(placed, op, to)];
    if (op.op === 'attention') copyCache(op, placed.session.context, source, target, length);
    else target.set(source);
  }
}
