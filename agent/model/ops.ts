/**
 * A layer as data: a flat list of op records over named values. A value holds one vector of 32-bit floats per row
 * (token). Records are plain data, so they cross to threads and plugins. Matrices stay in the file; vectors are inline.
 */
import type { WeightType } from './weight-types.js';

/** `rows` rows of a file, the first at byte `offset` and each `stride` bytes after the last. */
export interface RowRange {
  readonly path: string;
  readonly offset: number;
  readonly rows: number;
  /** Above a row's own size when the weight is a range of a wider tensor's columns. */
  readonly stride: number;
}

/** A matrix of `rows` outputs by `columns` inputs: its ranges, one under the other. */
export interface Weight {
  readonly name: string;
  readonly type: WeightType;
  readonly rows: number;
  readonly columns: number;
  readonly ranges: readonly RowRange[];
}

/** output = the table's row for the row's token, or for its position. */
export interface EmbedOp {
  readonly op: 'embed';
  readonly output: string;
  readonly weight: Weight;
  readonly byPosition?: boolean;
}

/** output = `width` values of the run's side input, from column `offset` on. This is a layer's second input. */
export interface SideOp {
  readonly op: 'side';
  readonly output: string;
  readonly offset: number;
  readonly width: number;
}

/**
 * Over each run of `size` values: output = gain ⊙ x / √(mean(x²) + epsilon) + bias. For `rms`, x is the input; for
 * `layer`, the input less its mean. May be in place.
 */
export interface NormOp {
  readonly op: 'norm';
  readonly kind: 'rms' | 'layer';
  readonly input: string;
  readonly output: string;
  readonly size: number;
  readonly gain?: Float32Array;
  readonly bias?: Float32Array;
  readonly epsilon: number;
}

/** output = weight · input + bias, added to what `output` holds under `accumulate`. Never in place. */
export interface MatmulOp {
  readonly op: 'matmul';
  readonly input: string;
  readonly output: string;
  readonly weight: Weight;
  readonly bias?: Float32Array;
  readonly accumulate?: boolean;
}

/**
 * In place, in each head: turns pair i by position × frequencies[i] (a 32-bit product) and scales it by `magnitude`.
 * Every kind of RoPE scaling is folded into those two. With n frequencies, pair i is (2i, 2i + 1) when `adjacent` and
 * (i, i + n) when `halves`; dimensions from 2n on are left alone.
 */
export interface RopeOp {
  readonly op: 'rope';
  readonly value: string;
  readonly headSize: number;
  readonly pairs: 'adjacent' | 'halves';
  readonly frequencies: Float32Array;
  readonly magnitude: number;
  /** For each pair, which of the row's coordinates (0 to 2) stands for the position. */
  readonly axes?: Int32Array;
  /** Multiplies `magnitude` by 1 + scale × ln(1 + ⌊position / period⌋). */
  readonly temperature?: { readonly scale: number; readonly period: number };
}

/** Coordinates per row, for `RopeOp.axes`. */
export const AXES = 3;

export const KV_TYPES = ['f16', 'int8'] as const;

export type KvType = (typeof KV_TYPES)[number];

/** output = softmax(scale × query · K) V. Query head h reads KV head ⌊h / (heads / kvHeads)⌋. */
interface Attention {
  readonly op: 'attention';
  readonly query: string;
  readonly output: string;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly scale: number;
  /** What keys and values are rounded to. `int8` has a scale for each head of each position, or finer ones. */
  readonly kvType: KvType;
}

/**
 * Causal: stores the row's key and value at its slot and position, then attends over the positions up to its own.
 *
 * Under `window` it sees only the last so many, its own included, and may forget the rest. The slot can then go on, be
 * copied or be saved only from a position of its latest run or just after it: a ring of window + maxRows is enough.
 */
export interface CausalAttentionOp extends Attention {
  readonly cache: 'own';
  readonly key: string;
  readonly value: string;
  readonly window?: number;
}

/**
 * Causal, over the cache of an earlier layer on the same back end, which has seen these rows in this run or in its
 * latest. That layer has one cache of its own, with the same `kvHeads`, `headSize`, `kvType` and `window`.
 */
export interface SharedAttentionOp extends Attention {
  readonly cache: 'shared';
  readonly layer: number;
  readonly window?: number;
}

/** Unmasked, over the slot's `length` keys and values. Only `restore` and `copy` write them; position 0 keeps them. */
export interface CrossAttentionOp extends Attention {
  readonly cache: 'cross';
  readonly length: number;
}

/** Unmasked, over the run's rows of the same slot, which are a whole sequence from position 0. Nothing is kept. */
export interface UnmaskedAttentionOp extends Attention {
  readonly cache: 'none';
  readonly key: string;
  readonly value: string;
}

export type AttentionOp = CausalAttentionOp | SharedAttentionOp | CrossAttentionOp | UnmaskedAttentionOp;

/** `gelu` is x Φ(x), and `gelu_tanh` is x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2. */
export const ACTIVATIONS = ['none', 'silu', 'sigmoid', 'gelu', 'gelu_tanh', 'tanh'] as const;

export type Activation = (typeof ACTIVATIONS)[number];

/** output = activation(gate) ⊙ input. `output` may be either operand. */
export interface GluOp {
  readonly op: 'glu';
  readonly gate: string;
  readonly input: string;
  readonly output: string;
  readonly activation: Activation;
}

/** output = activation(input). May be in place. */
export interface ActivationOp {
  readonly op: 'activation';
  readonly input: string;
  readonly output: string;
  readonly activation: Activation;
}

/** output = scale × input + addend + bias. `output` may be either operand. */
export interface AddOp {
  readonly op: 'add';
  readonly input: string;
  readonly addend?: string;
  readonly output: string;
  readonly scale: number;
  readonly bias?: Float32Array;
}

/** Causal, per channel c: activation(Σ_j kernel[c × taps + j] × input[c] of taps − 1 − j rows ago). Not in place. */
export interface ConvOp {
  readonly op: 'conv';
  readonly input: string;
  readonly output: string;
  readonly kernel: Float32Array;
  readonly taps: number;
  readonly activation: 'none' | 'silu';
}

/**
 * The gated delta rule. `input` holds all query heads, all key heads, then all value heads; `alpha` and `beta` hold one
 * number per value head. Value head h reads query and key head h mod keyHeads, each as x / √(‖x‖² + epsilon). Then
 *
 *     M ← M × exp(decay[h] × softplus(alpha[h] + alphaBias[h]))
 *     M ← M + sigmoid(beta[h]) × (v − M·k) kᵀ
 *     output = M·q / √headSize
 */
export interface DeltaOp {
  readonly op: 'delta';
  readonly input: string;
  readonly alpha: string;
  readonly beta: string;
  readonly output: string;
  readonly keyHeads: number;
  readonly valueHeads: number;
  readonly headSize: number;
  readonly decay: Float32Array;
  readonly alphaBias: Float32Array;
  readonly epsilon: number;
}

export type Op =
  EmbedOp | NormOp | MatmulOp | RopeOp | AttentionOp | GluOp | ConvOp | DeltaOp | ActivationOp | AddOp | SideOp;

export type OpName = Op['op'];

/** In the order of their ids on the wire. */
// biome-ignore format: a list
export const OP_NAMES: readonly OpName[] = [
  'embed', 'norm', 'matmul', 'rope', 'attention', 'glu', 'conv', 'delta', 'activation', 'add', 'side',
];

/** The value in which a layer finds its input, and in which a block leaves its result. */
export const RESIDUAL = 'x';

/** A layer whose result has this name is an output head: it is row-wise, and runs on at most `maxOutputs` rows. */
export const LOGITS = 'logits';

export interface Layer {
  /** Place in the model: 0 is the embedding, block n is n + 1, and the output head follows the last block. */
  readonly id: number;
  /** As a placement writes it: `embed`, a block's number, or `head`. */
  readonly name: string;
  /** Floats per row that arrive in `RESIDUAL`; 0 for a layer that reads only tokens. */
  readonly inputWidth: number;
  /** The value that holds the result. */
  readonly output: string;
  /** A second result, which later layers get as their side input. Such a layer ends its run. */
  readonly sideOutput?: string;
  /** Its values are known to pass 65,504, the largest 16-bit float. */
  readonly exceeds16Bits?: boolean;
  /** Floats per row of every value. */
  readonly widths: Readonly<Record<string, number>>;
  readonly ops: readonly Op[];
  /** In a model that reads with an encoder and writes with a decoder: the one phase in which the layer runs. */
  readonly phase?: 'prefill' | 'decode';
}
