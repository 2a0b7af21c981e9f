/** The attention of a graph, and the caches and masks that it takes as inputs. */
import type { AttentionOp, CrossAttentionOp } from '../../../../agent/model/ops.js';
import type { Arithmetic, Tensor } from './arithmetic.js';
import { columnsOf, type View } from './mask.js';
import { PORTS } from './ports.js';
import { cacheRanges, type OpRanges, type RangedLayer } from './ranges.js';
import { pastOf, type Shape } from './shapes.js';
import { highest, reshape, times, transpose } from './tensors.js';

type SelfAttentionOp = Exclude<AttentionOp, CrossAttentionOp>;

/** The layer whose cache another reads. It is never in the same graph. */
export type OwnerOf = (layerId: number) => RangedLayer;

/** A layer's parts are the keys, then the values, of each op that has a cache. */
export interface CacheUse {
  readonly layerId: number;
  readonly part: number;
  /** The graph also gives these rows' keys or values. */
  readonly isOwn: boolean;
}

/** Fewer heads are counted as this many. */
const HEADS_IN_A_TILE = 8;

export class Attention {
  readonly caches: CacheUse[] = [];
  /** The distinct ones, in the order of their ports. */
  readonly views: View[] = [];

  constructor(
    private readonly math: Arithmetic,
    private readonly shape: Shape,
    private readonly ownerOf: OwnerOf,
  ) {}

  /**
   * Also gives each query's highest score, as [heads, rows, 1]. The query heads that share a KV head are stacked as rows,
   * so that keys and values are not repeated.
   */
  attend(
    layerId: number,
    op: SelfAttentionOp,
    values: Record<string, Tensor>,
    ranges: OpRanges,
  ): { result: Tensor; topScores: Tensor } {
    const { math } = this;
    const { rows } = this.shape;
    const { cache, heads, kvHeads, headSize } = op;
    const view = { cache, past: pastOf(op, this.shape), window: (cache !== 'none' && op.window) || Infinity };
    const [stacked, seen] = [(heads / kvHeads) * rows, columnsOf(view, rows)];
    const [allKeys, allValues] =
      cache === 'shared'
        ? cacheRanges(this.ownerOf(op.layer)).map((range, part) =>
            this.cached(op, { layerId: op.layer, part, isOwn: false }, range),
          )
        : [op.key, op.value].map((name) => this.withPast(layerId, op, math.rescale(values[name], ranges.before[name])));
    // Scaled before the product, which could overflow otherwise.
    const scaled = reshape(math, times(math, values[op.query], op.scale), [rows, heads, headSize]);
    const queries = reshape(math, transpose(math, scaled, 1, 0, 2), [kvHeads, stacked, headSize]);
    const partScores = allKeys.map((keys) => math.multiply(queries, transpose(math, keys, 1, 2, 0), ranges.inner));
    const scores = partScores.length > 1 ? math.apply('Concat', partScores, ranges.inner, { axis: 2 }) : partScores[0];
    const mask = times(math, this.maskFor(view), 2 * scores.range);
    const masked = math.apply('Add', [reshape(math, scores, [heads, rows, seen]), mask], scores.range);
    const weights = reshape(math, math.apply('Softmax', [masked], 1, { axis: 2 }), [kvHeads, stacked, seen]);
    const partWeights = this.inBlocks(op, weights, 2, seen);
    // Nothing watches these sums, so they get the range of the values, which they cannot leave.
    const { range } = allValues[0];
    const mixed = allValues
      .map((block, index) => math.multiply(partWeights[index], transpose(math, block, 1, 0, 2), range))
      .reduce((total, part) => math.apply('Add', [total, part], range));
    const byRow = transpose(math, reshape(math, mixed, [heads, rows, headSize]), 1, 0, 2);
    return { result: reshape(math, byRow, [1, rows, heads * headSize]), topScores: highest(math, masked, 2) };
  }

  private maskFor(view: View): Tensor {
    const { rows } = this.shape;
    const isAlike = ({ cache, window }: View) => cache === view.cache && window === view.window;
    if (!this.views.some(isAlike)) this.views.push(view);
    return this.math.input(PORTS.mask(this.views.findIndex(isAlike)), [1, rows, columnsOf(view, rows)], 1);
  }

  /** In blocks of [positions, kvHeads, headSize]. */
  private cached(op: SelfAttentionOp, use: CacheUse, range: number): Tensor[] {
    const past = pastOf(op, this.shape);
    this.caches.push(use);
    const whole = this.math.input(PORTS.past(use.layerId, use.part), [past, op.kvHeads, op.headSize], range);
    return this.inBlocks(op, whole, 0, past);
  }

  /** The cached positions, then these rows. The rows also leave, to be cached. */
  private withPast(layerId: number, op: SelfAttentionOp, fresh: Tensor): Tensor[] {
    const { math } = this;
    const shape = [this.shape.rows, op.kvHeads, op.headSize];
    if (op.cache === 'none') return [reshape(math, fresh, shape)];
    const part = this.caches.filter((use) => use.layerId === layerId).length;
    const blocks = this.cached(op, { layerId, part, isOwn: true }, fresh.range);
    math.output(PORTS.fresh(layerId, part), shape, fresh);
    const last = [blocks[blocks.length - 1], reshape(math, fresh, shape)];
    return blocks.with(-1, math.apply('Concat', last, fresh.range, { axis: 0 }));
  }

  /** Cuts an axis of `size` positions into as few blocks as the NPU takes. The last has all that follows the cached ones. */
  private inBlocks(op: SelfAttentionOp, whole: Tensor, axis: number, size: number): Tensor[] {
    const { math } = this;
    const length = Math.floor(math.mostCachedHeads / Math.max(HEADS_IN_A_TILE, op.kvHeads));
    const count = Math.ceil(pastOf(op, this.shape) / length);
    if (count <= 1) return [whole];
    return Array.from({ length: count }, (_, index) => {
      const bounds = [index * length, index === count - 1 ? size : (index + 1) * length, axis];
      return math.apply('Slice', [whole, ...bounds.map((each) => math.graph.integers([each]))], whole.range);
    });
  }
}
