/** Moves a slot's KV cache: to another slot, and to and from the 16-bit format that back ends share. */
import { savedPositions } from '../../model/layer.js';
import type { AttentionOp } from '../../model/ops.js';
import { GROUP, roundUp } from './formats.js';
import { slotLayout } from './kv-layout.js';
import type { PlacedLayer } from './placed-layer.js';

/** Passes each saved head through the thread's scratch memory, in which the kernels have its key and then its value. */
export function convertCache(
  to: 'save' | 'restore',
  placed: PlacedLayer,
  op: AttentionOp,
  slot: number,
  length: number,
  saved: Uint8Array,
): void {
  const { kernels, bytes } = placed.arena;
  const { int8, capacity, headBytes } = slotLayout(op, placed.session);
  const { state, slotBytes } = placed.resident(op);
  const { scratch } = placed;
  const size = 2 * op.headSize;
  const [key, value] = [0, 2 * roundUp(op.headSize, GROUP)].map((at) =>
    bytes.subarray(scratch + at, scratch + at + size),
  );
  const [keys, values] = [saved, saved.subarray(saved.length / 2)];
  const count = savedPositions(op, length);
  const first = op.cache === 'cross' ? 0 : length - count;
  for (let head = 0; head < op.kvHeads; head++) {
    const cache = state + slot * slotBytes + head * headBytes;
    for (let index = 0; index < count; index++) {
      const at = (index * op.kvHeads + head) * size;
      if (to === 'save') {
        kernels.saveCache(int8, cache, capacity, op.headSize, first + index, scratch);
        keys.set(key, at);
        values.set(value, at);
      } else {
        key.set(keys.subarray(at, at + size));
        value.set(values.subarray(at, at + size));
        kernels.restoreCache(int8, cache, capacity, op.headSize, first + index, scratch);
      }
    }
  }
}

/** Only the positions in use, so that the rest of the target's pages stay untouched. */
export function copyCache(
  placed: PlacedLayer,
  op: AttentionOp,
  source: Uint8Array,
  target: Uint8Array,
  length: number,
): void {
  const copy = (at: number, bytes: number): void => target.set(source.subarray(at, at + bytes), at);
  const { int8, capacity, headBytes } = slotLayout(op, placed.session);
  const used = Math.min(capacity, roundUp(op.cache === 'cross' ? op.length : length, GROUP));
  const elementBytes = int8 ? 1 : 2;
  const [keyBytes, panelBytes] = [elementBytes * roundUp(op.headSize, GROUP), elementBytes * GROUP];
  for (let head = 0; head < source.length; head += headBytes) {
    copy(head, keyBytes * used);
    const [values, steps] = [head + keyBytes * capacity, head + 2 * keyBytes * capacity];
    for (let at = values; at < steps; at += panelBytes * capacity) copy(at, panelBytes * used);
    for (let at = steps; at < head + headBytes; at += 4 * capacity) copy(at, 4 * used);
  }
}
