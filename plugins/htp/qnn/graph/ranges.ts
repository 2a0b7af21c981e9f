/** The range of each of a layer's values: the largest magnitude that a graph can hold of it. */
import type { LayerPeaks, OpPeaks } from '../../../../agent/backend/peaks.js';
import { outputOf } from '../../../../agent/model/layer.js';
import { type Layer, type Op, RESIDUAL, type RopeOp } from '../../../../agent/model/ops.js';
import { LARGEST_HALF } from '../../../../agent/model/quant/half.js';
import { rangeFor, SAFE_SHARE } from './coding.js';
import { magnitudeAt } from './rotation.js';

/** Past any context. */
const LAST_POSITION = 2 ** 24;

/** Over a peak, at least. What enters a cache has more, as there a misfit costs more than a step. */
const MARGINS = { usual: 2, cached: 4 };
/** A score that lies this far below a query's highest has no weight. */
export const SCORE_DEPTH = 16;
/** Twice this, taken from any score, is still a 16-bit float. */
const FLOAT_SCORES = 15_000;

export interface OpRanges extends OpPeaks {
  /** Of the layer's values before the op. */
  readonly before: Readonly<Record<string, number>>;
}

export interface RangedLayer extends Layer {
  readonly inputRange: number;
  readonly ranges: readonly OpRanges[];
}

/** The largest cosine, with the dimensions that do not turn. */
export function turnRange(op: RopeOp): number {
  return Math.max(1, ...[0, LAST_POSITION].map((position) => Math.abs(magnitudeAt(op, position)))) / SAFE_SHARE;
}

/** Any range does for a value that was always 0, or not a number. */
function around(peak: number, margin: number): number {
  return peak > 0 && Number.isFinite(peak) ? rangeFor(margin * peak) : 1;
}

/** For an op whose result cannot leave a range that follows from its operands'. */
function boundOf(op: Op, before: OpRanges['before']): number | undefined {
  if (op.op === 'activation') return ['sigmoid', 'tanh'].includes(op.activation) ? 1 : before[op.input];
  return op.op === 'attention' && 'value' in op ? before[op.value] : undefined;
}

/** Of the scores of `attention`, of the scaled term of `add`, and of a product before it is accumulated. */
function innerRange(op: Op, peak: number, margin: number, before: OpRanges['before']): number {
  if (op.op === 'add') return around(Math.abs(op.scale) * before[op.input], 1);
  // Only some of the scores were seen.
  return around(op.op === 'attention' ? 1.5 * peak + SCORE_DEPTH : peak, margin);
}

/** Of the keys, then of the values, for each op that has a cache. */
export function cacheRanges({ ops, ranges }: RangedLayer): number[] {
  return ops.flatMap((op, index) =>
    op.op === 'attention' && op.cache === 'own' ? [op.key, op.value].map((name) => ranges[index].before[name]) : [],
  );
}

export function withFixedRanges(layer: Layer, peaks: LayerPeaks): RangedLayer {
  const inputRange = around(peaks.input, MARGINS.usual);
  const cached = layer.ops.flatMap((op) => (op.op === 'attention' && op.cache === 'own' ? [op.key, op.value] : []));
  let before = { [RESIDUAL]: inputRange };
  const ranges = layer.ops.map((op, index) => {
    const { result, inner, levels } = peaks.ops[index];
    const margin = cached.includes(outputOf(op)) ? MARGINS.cached : MARGINS.usual;
    const own = {
      before,
      result: boundOf(op, before) ?? around(result, margin),
      inner: innerRange(op, inner, margin, before),
      levels,
    };
    before = { ...before, [outputOf(op)]: own.result };
    return own;
  });
  return { ...layer, inputRange, ranges };
}

export function withFloatRanges(layer: Layer): RangedLayer {
  const before = Object.fromEntries(Object.keys(layer.widths).map((name) => [name, LARGEST_HALF]));
  const ranges = layer.ops.map(({ op }) => ({
    before,
    result: LARGEST_HALF,
    inner: op === 'attention' ? FLOAT_SCORES : LARGEST_HALF,
    levels: new Float32Array(0),
  }));
  return { ...layer, inputRange: LARGEST_HALF, ranges };
}
