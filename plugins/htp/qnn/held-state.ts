/** All that a layer remembers of its sequences: keys and values, and the inputs of its convolutions. */
import type { LayerState, SessionOptions } from '../../../agent/backend/backend.js';
import { HexlingError } from '../../../agent/errors.js';
import { isStatefulOp, opStateBytes, type StatefulOp } from '../../../agent/model/layer.js';
import { ConvHistory } from './conv-history.js';
import { bytesOf } from './graph/onnx.js';
import type { RangedLayer } from './graph/ranges.js';
import { KvCache } from './kv-cache.js';
import type { Memory } from './ort/memory.js';

export interface HeldLayer {
  readonly layer: RangedLayer;
  readonly held: HeldState;
}

export class HeldState {
  readonly cache: KvCache;
  /** One for each convolution. */
  readonly histories: readonly ConvHistory[];
  private readonly ops: readonly StatefulOp[];

  constructor(layer: RangedLayer, cacheType: 'f16' | 'u16', session: SessionOptions, memory: Memory) {
    this.ops = layer.ops.filter(isStatefulOp);
    this.cache = new KvCache(layer, cacheType, session, memory);
    this.histories = this.ops.flatMap((op) => (op.op === 'conv' ? new ConvHistory(op, session.slots) : []));
  }

  copy(from: number, to: number, length: number): void {
    this.cache.copy(from, to, length);
    for (const { slots } of this.histories) slots[to].set(slots[from]);
  }

  save(slot: number, length: number): LayerState {
    const caches = this.cache.save(slot, length);
    const histories = this.histories.map(({ slots }) => bytesOf(slots[slot].slice()));
    const ops = this.ops.map((op) => ({
      elementType: savedType(op),
      bytes: (op.op === 'conv' ? histories : caches).shift() as Uint8Array,
    }));
    return { length, ops };
  }

  restore(slot: number, { length, ops }: LayerState): void {
    const fits = (op: StatefulOp, index: number) =>
      ops[index].elementType === savedType(op) && ops[index].bytes.length === opStateBytes(op, length);
    if (ops.length !== this.ops.length || !this.ops.every(fits)) {
      throw new HexlingError('internal', 'the state does not fit the layer; please report this');
    }
    const savedBy = (name: StatefulOp['op']) =>
      ops.filter((_, index) => this.ops[index].op === name).map(({ bytes }) => bytes);
    this.cache.restore(slot, length, savedBy('attention'));
    for (const [index, bytes] of savedBy('conv').entries()) bytesOf(this.histories[index].slots[slot]).set(bytes);
  }
}

function savedType({ op }: StatefulOp): 'f16' | 'f32' {
  return op === 'attention' ? 'f16' : 'f32';
}
