/** The parts from which families make their op lists. */
import {
  type Activation,
  type KvType,
  type Layer,
  type MatmulOp,
  type NormOp,
  type Op,
  RESIDUAL,
  type RopeOp,
} from '../ops.js';
import type { Rotation } from './rope.js';
import type { Settings } from './settings.js';
import { type Span, selectRows, type Tensors } from './tensors.js';

/** The sizes that every family has. */
export interface Dimensions {
  readonly width: number;
  readonly feedForward: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly epsilon: number;
}

export interface Source extends Dimensions {
  readonly settings: Settings;
  readonly tensors: Tensors;
  readonly rotation: Rotation;
  readonly kvType: KvType;
  readonly context: number;
}

export interface Family {
  block(block: Block): Op[];
  /** The block inside the multi-token prediction module, in a family that has one. */
  draftBlock?(block: Block): Op[];
  /** In place of the usual ends. */
  embed?(source: Source): Layer;
  head?(source: Source, id: number): Layer;
  /** Its blocks apply `attention.sliding_window`. In other families that is a limit on the context. */
  readonly hasWindows?: boolean;
  /** See `Layer.exceeds16Bits`. */
  readonly exceeds16Bits?: boolean;
}

/** Where a block's attention departs from the plainest. */
export interface AttentionForm {
  /** In place of 1 / √headSize. */
  readonly scale?: number;
  readonly window?: number;
  /** The layer whose keys and values it reads, in place of its own. */
  readonly owner?: number;
}

/** The value that holds a sublayer's normalized input. */
export const NORMED = 'normed';

/** One block's tensors, named without `blk.N.` and `.weight`. Any projection may have a bias. */
export class Block {
  constructor(
    readonly source: Source,
    readonly index: number,
  ) {}

  /** The same block, with other sizes or settings. */
  with(changes: Partial<Source>): Block {
    return new Block({ ...this.source, ...changes }, this.index);
  }

  has(tensor: string): boolean {
    return this.source.tensors.has(this.name(tensor));
  }

  name(tensor: string): string {
    return `blk.${this.index}.${tensor}`;
  }

  vector(tensor: string, ...shape: number[]): Float32Array {
    return this.source.tensors.vector(this.name(tensor), ...shape);
  }

  norm(tensor: string, input = RESIDUAL, output = NORMED, size = this.source.width): NormOp {
    const gain = this.vector(`${tensor}.weight`, size);
    return { op: 'norm', kind: 'rms', input, output, size, gain, epsilon: this.source.epsilon };
  }

  /** From the normalized input to `output`. */
  project(tensor: string, output: string, rows: number): MatmulOp {
    return this.matmul(tensor, NORMED, output, this.source.width, rows);
  }

  /** One projection for each part of a fused tensor; the parts cover its rows. */
  split(tensor: string, parts: Readonly<Record<string, readonly Span[]>>): MatmulOp[] {
    const rows = Object.values(parts).reduce((sum, spans) => spans.reduce((total, [, count]) => total + count, sum), 0);
    const whole = this.source.tensors.matrix(this.name(`${tensor}.weight`), this.source.width, rows);
    // A bias can be shared as a view only where each part is one run of rows.
    const bias = Object.values(parts).every((spans) => spans.length === 1) ? this.bias(tensor, rows) : undefined;
    return Object.entries(parts).map(([output, spans]) => {
      const [[first, count]] = spans;
      const weight = selectRows(whole, output, spans);
      return {
        op: 'matmul',
        input: NORMED,
        output,
        weight,
        ...(bias && { bias: bias.subarray(first, first + count) }),
      };
    });
  }

  /** Projects `input` back into the residual stream. */
  addBack(tensor: string, input: string, columns: number): MatmulOp {
    return { ...this.matmul(tensor, input, RESIDUAL, columns, this.source.width), accumulate: true };
  }

  /** Gives `q`, `k` and `v`, from three tensors or from a fused one. */
  queryKeyValue(): Op[] {
    const { heads, kvHeads, headSize } = this.source;
    const [q, kv] = [heads * headSize, kvHeads * headSize];
    if (this.has('attn_qkv.weight')) {
      return this.split('attn_qkv', { q: [[0, q]], k: [[q, kv]], v: [[q + kv, kv]] });
    }
    return [this.project('attn_q', 'q', q), ...this.keyValue()];
  }

  keyValue(): Op[] {
    const rows = this.source.kvHeads * this.source.headSize;
    return [this.project('attn_k', 'k', rows), this.project('attn_v', 'v', rows)];
  }

  headNorms(): Op[] {
    const { headSize } = this.source;
    return [this.norm('attn_q_norm', 'q', 'q', headSize), this.norm('attn_k_norm', 'k', 'k', headSize)];
  }

  /** Rotates `q` and `k`, and gives `attended`. */
  attend(pairs: RopeOp['pairs'], form?: AttentionForm): Op[] {
    return [this.rotate('q', pairs), this.rotate('k', pairs), this.attention(form)];
  }

  rotate(value: string, pairs: RopeOp['pairs']): RopeOp {
    return { op: 'rope', value, headSize: this.source.headSize, pairs, ...this.source.rotation };
  }

  /** Gives `attended`. */
  attention({ scale, window, owner }: AttentionForm = {}): Op {
    const { heads, kvHeads, headSize, kvType, context } = this.source;
    const shape = { heads, kvHeads, headSize, scale: scale ?? 1 / Math.sqrt(headSize), kvType };
    // A window that holds the whole context forgets nothing.
    const reach = window !== undefined && window < context && { window };
    const op = { op: 'attention', query: 'q', output: 'attended', ...shape, ...reach } as const;
    return owner === undefined
      ? { ...op, cache: 'own', key: 'k', value: 'v' }
      : { ...op, cache: 'shared', layer: owner };
  }

  attentionOutput(): Op {
    return this.addBack('attn_output', 'attended', this.source.heads * this.source.headSize);
  }

  /** SwiGLU. When `fused`, `ffn_up` holds the gate's rows and then its own. */
  feedForward({ norm = 'ffn_norm', fused = false } = {}): Op[] {
    return [this.norm(norm), ...this.gated('silu', fused), this.addBack('ffn_down', 'up', this.source.feedForward)];
  }

  /** The first half of a feed-forward: from the normalized input to `up`. */
  gated(activation: Activation, fused = false): Op[] {
    const rows = this.source.feedForward;
    return [
      ...(fused
        ? this.split('ffn_up', { gate: [[0, rows]], up: [[rows, rows]] })
        : [this.project('ffn_gate', 'gate', rows), this.project('ffn_up', 'up', rows)]),
      { op: 'glu', gate: 'gate', input: 'up', output: 'up', activation },
    ];
  }

  matmul(tensor: string, input: string, output: string, columns: number, rows: number): MatmulOp {
    const weight = this.source.tensors.matrix(this.name(`${tensor}.weight`), columns, rows);
    const bias = this.bias(tensor, rows);
    return { op: 'matmul', input, output, weight, ...(bias && { bias }) };
  }

  private bias(tensor: string, rows: number): Float32Array | undefined {
    return this.has(`${tensor}.bias`) ? this.vector(`${tensor}.bias`, rows) : undefined;
  }
}
