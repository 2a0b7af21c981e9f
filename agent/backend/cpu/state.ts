/** Moves a slot's KV cache and recurrent state: to another slot, and to and from the format that back ends share. */
import { isStatefulOp, opStateBytes, type StatefulOp } from '../../model/layer.js';
import type { ConvOp, DeltaOp } from '../../model/ops.js';
import type { LayerState, OpState } from '../backend.js';
import { insist } from './batch.js';
import { GROUP, roundUp, rowStride } from './formats.js';
import { convertCache, copyCache } from './kv-state.js';
import type { PlacedLayer } from './placed-layer.js';
import { replayLayout } from './replay-log.js';
import { settleReplayLog } from './stages/recurrent.js';

function elementTypeOf(op: StatefulOp): OpState['elementType'] {
  return op.op === 'attention' ? 'f16' : 'f32';
}

/** Walks the slot's elements in the order of the shared format. */
function convertRecurrent(to: 'save' | 'restore', op: ConvOp | DeltaOp, slot: Uint8Array, bytes: Uint8Array): void {
  const [held, saved] = [slot, bytes].map((each) => new Uint32Array(each.buffer, each.byteOffset, each.length / 4));
  let next = 0;
  const visit = (index: number): void => {
    if (to === 'save') saved[next++] = held[index];
    else held[index] = saved[next++];
  };
  if (op.op === 'conv') {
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

function slotOf(placed: PlacedLayer, op: StatefulOp, slot: number): Uint8Array {
  const { state, slotBytes } = placed.resident(op);
  return placed.arena.bytes.subarray(state + slot * slotBytes, state + (slot + 1) * slotBytes);
}

export function saveState(placed: PlacedLayer, slot: number, length: number): LayerState {
  const ops = placed.plan.layer.ops.filter(isStatefulOp).map((op): OpState => {
    if (op.op !== 'attention' && length > 0) settleReplayLog(placed, op, slot, length);
    const bytes = new Uint8Array(opStateBytes(op, length));
    if (op.op === 'attention') convertCache('save', placed, op, slot, length, bytes);
    else convertRecurrent('save', op, slotOf(placed, op, slot), bytes);
    return { elementType: elementTypeOf(op), bytes };
  });
  return { length, ops };
}

export function restoreState(placed: PlacedLayer, slot: number, { length, ops: states }: LayerState): void {
  const ops = placed.plan.layer.ops.filter(isStatefulOp);
  const fits = (op: StatefulOp, at: number): boolean =>
    states[at].elementType === elementTypeOf(op) && states[at].bytes.length === opStateBytes(op, length);
  insist(ops.length === states.length && ops.every(fits), `the saved state is not of layer ${placed.plan.layer.name}`);
  for (const [at, op] of ops.entries()) {
    if (op.op === 'attention') {
      convertCache('restore', placed, op, slot, length, states[at].bytes);
      continue;
    }
    slotOf(placed, op, slot).fill(0, replayLayout(op).stateBytes);
    // A copy, since the caller's bytes need not be aligned.
    convertRecurrent('restore', op, slotOf(placed, op, slot), new Uint8Array(states[at].bytes));
  }
}

export function copyState(placed: PlacedLayer, from: number, to: number, length: number): void {
  for (const op of placed.plan.layer.ops.filter(isStatefulOp)) {
    const [source, target] = [slotOf(placed, op, from), slotOf(placed, op, to)];
    if (op.op === 'attention') copyCache(placed, op, source, target, length);
    else target.set(source);
  }
}
