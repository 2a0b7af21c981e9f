/** Turns a split's op records into one ONNX graph. Values are [1, rows, width]. */
import { HexlingError } from '../../../../agent/errors.js';
import { outputOf, outputWidth } from '../../../../agent/model/layer.js';
import type {
  Activation,
  CausalAttentionOp,
  ConvOp,
  Layer,
  MatmulOp,
  NormOp,
  Op,
  RopeOp,
  UnmaskedAttentionOp,
} from '../../../../agent/model/ops.js';
import { RESIDUAL } from '../../../../agent/model/ops.js';
import { type Arithmetic, type Dimensions, largestOf, type Tensor } from './arithmetic.js';
import { SAFE_SHARE } from './coding.js';
import { convolve } from './convolution.js';
import type { OnnxGraph } from './onnx.js';
import { type OpRanges, type RangedLayer, SCORE_DEPTH, turnRange } from './ranges.js';
import { partnerMatrix, sameRotation } from './rotation.js';
import type { Shape } from './shapes.js';

export const PORTS = {
  input: 'input',
  output: 'output',
  /** 0 where a row sees a position, and −1 where it does not. */
  mask: 'mask',
  headRows: 'head_rows',
  /** For each row, its largest magnitude in each watched value. The rows of `headRows` have their own. */
  watched: 'watched',
  headWatched: 'head_watched',
  cosines: (rotation: number) => `cosines_${rotation}`,
  sines: (rotation: number) => `sines_${rotation}`,
  past: (part: number) => `past_${part}`,
  fresh: (part: number) => `fresh_${part}`,
  /** A convolution's inputs: those before these rows, and these rows' own. */
  earlier: (conv: number) => `earlier_${conv}`,
  latest: (conv: number) => `latest_${conv}`,
} as const;

/** The NPU clips a value that leaves its range and says nothing, so the graph reports how far out each one came. */
export interface Watch {
  readonly layer: Layer;
  readonly limit: number;
}

/** Fewer heads are counted as this many. */
const HEADS_IN_A_TILE = 8;
/** Beyond this, a sigmoid is 0 or 1 to 16 bits, and the tanh form of GELU's factor is from half of it. */
const SIGMOID_RANGE = 16;
const GELU_TANH = { linear: 2 * Math.sqrt(2 / Math.PI), cubic: 2 * Math.sqrt(2 / Math.PI) * 0.044715 };

/** Cache parts are numbered through the split: the first attention's keys are 0, its values 1, and so on. */
export class SplitGraph {
  readonly onnx: OnnxGraph;
  /** The distinct rotations, whose cosines and sines are inputs. */
  readonly rotations: RopeOp[] = [];
  /** The layer of each convolution, in the order of their ports. */
  readonly convolving: Layer[] = [];
  /** By port. */
  readonly watches = new Map<string, readonly Watch[]>();
  private watching: (Watch & { readonly peaks: Tensor })[] = [];
  /** The two terms of a stream that has been accumulated, and the most that the second can be. */
  private readonly sums = new Map<Tensor, { base: Tensor; small: Tensor; bound: number }>();
  private layer: Layer;
  private rows: number;
  private parts = 0;

  constructor(
    readonly layers: readonly RangedLayer[],
    readonly shape: Shape,
    private readonly math: Arithmetic,
  ) {
    const last = layers[layers.length - 1];
    [this.onnx, this.layer, this.rows] = [math.graph, layers[0], shape.rows];
    let flow = math.input(PORTS.input, [1, this.rows, layers[0].inputWidth], layers[0].inputRange, true);
    for (const layer of layers) {
      this.layer = layer;
      if (layer === last && shape.headRows) {
        this.report(PORTS.watched);
        this.rows = shape.headRows;
        this.onnx.input({ name: PORTS.headRows, type: 'i32', shape: [this.rows], range: shape.rows });
        flow = math.apply('Gather', [flow, PORTS.headRows], flow.range, { axis: 1 });
      }
      const values: Record<string, Tensor> = { [RESIDUAL]: flow };
      for (const [index, op] of layer.ops.entries()) {
        values[outputOf(op)] = this.translate(op, values, layer.widths[outputOf(op)], layer.ranges[index]);
      }
      flow = values[layer.output];
    }
    this.report(shape.headRows ? PORTS.headWatched : PORTS.watched);
    math.output(PORTS.output, [this.rows, outputWidth(last)], flow, true);
  }

  private translate(op: Op, values: Record<string, Tensor>, width: number, ranges: OpRanges): Tensor {
    const { math } = this;
    switch (op.op) {
      case 'norm':
        return this.watch(this.norm(op, values[op.input], width, ranges.result));
      case 'matmul': {
        const product = this.watch(this.product(op, values[op.input], ranges));
        return op.accumulate ? this.watch(this.accumulate(values[op.output], product, ranges.result)) : product;
      }
      case 'rope':
        return this.watch(this.rotate(op, values[op.value], width, ranges.result));
      case 'attention':
        if (op.cache !== 'own' && op.cache !== 'none') break;
        return this.attend(op, values, ranges);
      case 'conv':
        return this.activate(op.activation, this.watch(this.conv(op, values[op.input], width, ranges.result)));
      case 'activation':
        return this.activate(op.activation, values[op.input]);
      case 'glu':
        return this.watch(
          math.apply('Mul', [this.activate(op.activation, values[op.gate]), values[op.input]], ranges.result),
        );
    }
    throw new HexlingError('unsupported_model', `qnn has no such ${op.op} op; place that layer elsewhere`);
  }

  private reshape(value: Tensor, shape: Dimensions): Tensor {
    return this.math.apply('Reshape', [value, this.onnx.integers(shape)], value.range);
  }

  private transpose(value: Tensor, ...perm: number[]): Tensor {
    return this.math.apply('Transpose', [value], value.range, { perm });
  }

  private highest(value: Tensor, axis: number): Tensor {
    return this.math.apply('ReduceMax', [value, this.onnx.integers([axis])], value.range);
  }

  private times(value: Tensor, factor: number): Tensor {
    return this.math.apply('Mul', [value, this.math.constant([factor])], Math.abs(factor) * value.range);
  }

  /** `make` gets a range so wide that if its result is clipped, the sum is too. */
  private biased(bias: Float32Array | undefined, range: number, make: (range: number) => Tensor): Tensor {
    return bias
      ? this.math.apply('Add', [make(range + largestOf(bias)), this.math.constant(bias)], range)
      : make(range);
  }

  /** `value` has its rows on axis 1, and one other `axis` that is longer than 1. */
  private watch(value: Tensor, axis = 2, share = SAFE_SHARE): Tensor {
    const peaks = this.math.comparable(this.highest(this.math.apply('Abs', [value], value.range), axis));
    this.watching.push({ layer: this.layer, limit: share * peaks.range, peaks });
    return value;
  }

  private report(port: string): void {
    const { math, watching } = this;
    if (watching.length === 0) return;
    const all = watching.map(({ peaks }) => peaks);
    const joined = all.length === 1 ? all[0] : math.apply('Concat', all, all[0].range, { axis: 2 });
    math.output(port, [this.rows, all.length], joined, true);
    this.watches.set(port, watching);
    this.watching = [];
  }

  /** One node, which keeps its sum wide. Spelled out, the square of an outlier overflows 16 bits. */
  private norm(op: NormOp, input: Tensor, width: number, range: number): Tensor {
    const { math } = this;
    const ones = new Float32Array(op.size).fill(1);
    const attributes = { axis: -1, epsilon: { float: op.epsilon } };
    const runs = this.reshape(input, [1, (this.rows * width) / op.size, op.size]);
    const normed = this.biased(op.bias, range, (wider) => {
      const gain = math.constant(op.gain ?? ones);
      if (op.kind === 'rms') return math.apply('RMSNormalization', [runs, gain], wider, attributes);
      // With integers this node takes only a gain of 8 bits.
      const plain = math.apply('LayerNormalization', [runs, math.signs(ones)], Math.sqrt(op.size), attributes);
      return math.apply('Mul', [plain, gain], wider);
    });
    return this.reshape(normed, [1, this.rows, width]);
  }

  private product(op: MatmulOp, input: Tensor, { inner, levels }: OpRanges): Tensor {
    return this.biased(op.bias, inner, (range) => this.math.weigh(op, input, this.rows, range, levels));
  }

  /**
   * One outlier can give the stream steps so wide that each small addend would lose most of its bits. So those are summed
   * apart, in finer steps, and only the copy of the stream that the next op reads is rounded.
   */
  private accumulate(stream: Tensor, addend: Tensor, range: number): Tensor {
    const { math } = this;
    const { base = stream, small, bound = 0 } = this.sums.get(stream) ?? {};
    const wider = bound + addend.range;
    if (wider > range / 2) return math.apply('Add', [stream, addend], range);
    const smalls = small ? math.apply('Add', [small, addend], wider) : addend;
    const sum = math.apply('Add', [base, smalls], range);
    this.sums.set(sum, { base, small: smalls, bound: wider });
    return sum;
  }

  private activate(activation: Activation, input: Tensor): Tensor {
    const { math } = this;
    const sigmoid = (value: Tensor) => math.apply('Sigmoid', [math.rescale(value, SIGMOID_RANGE)], 1);
    switch (activation) {
      case 'none':
        return input;
      case 'sigmoid':
        return sigmoid(input);
      case 'silu':
        return math.apply('Mul', [input, sigmoid(input)], input.range);
      case 'gelu':
        return math.apply('Gelu', [input], input.range);
      case 'gelu_tanh': {
        const near = math.rescale(input, SIGMOID_RANGE / 2);
        const cubic = this.times(math.apply('Mul', [near, near], near.range ** 2), GELU_TANH.cubic);
        const slope = math.apply('Add', [cubic, math.constant([GELU_TANH.linear])], cubic.range + GELU_TANH.linear);
        return math.apply('Mul', [input, sigmoid(math.apply('Mul', [near, slope], SIGMOID_RANGE))], input.range);
      }
    }
    throw new HexlingError('unsupported_model', `qnn has no ${activation}; place that layer elsewhere`);
  }

  /** x ⊙ cosines + partners(x) ⊙ sines. A matrix finds the partners, exactly, for every kind of pairing. */
  private rotate(op: RopeOp, input: Tensor, width: number, range: number): Tensor {
    const { rows, math } = this;
    const { headSize } = op;
    if (!this.rotations.some((each) => sameRotation(each, op))) this.rotations.push(op);
    const index = this.rotations.findIndex((each) => sameRotation(each, op));
    const times = (value: Tensor, table: string) => {
      const factors = math.input(table, [rows, 1, headSize], turnRange(op));
      return math.apply(
        'Mul',
        [this.reshape(value, [rows, width / headSize, headSize]), factors],
        factors.range * input.range,
      );
    };
    const heads = this.reshape(input, [(rows * width) / headSize, headSize]);
    const partners = math.apply('MatMul', [heads, math.signs(partnerMatrix(op), [headSize, headSize])], input.range);
    const turned = math.apply('Add', [times(input, PORTS.cosines(index)), times(partners, PORTS.sines(index))], range);
    return this.reshape(turned, [1, rows, width]);
  }

  /** The rows also leave, to be remembered. */
  private conv(op: ConvOp, input: Tensor, width: number, range: number): Tensor {
    const { rows, math } = this;
    const index = this.convolving.push(this.layer) - 1;
    const earlier = math.input(PORTS.earlier(index), [1, op.taps - 1, width], input.range);
    math.output(PORTS.latest(index), [rows, width], input);
    return convolve(math, op, math.apply('Concat', [earlier, input], input.range, { axis: 1 }), rows, range);
  }

  /** The cached positions, then these rows, in blocks of [positions, kvHeads, headSize]. The rows also leave, to be cached. */
  private withPast({ cache, kvHeads, headSize }: CausalAttentionOp | UnmaskedAttentionOp, fresh: Tensor): Tensor[] {
    const { math } = this;
    const shape = [this.rows, kvHeads, headSize];
    if (cache === 'none') return [this.reshape(fresh, shape)];
    const part = this.parts++;
    const past = math.input(PORTS.past(part), [this.shape.past, kvHeads, headSize], fresh.range);
    math.output(PORTS.fresh(part), shape, fresh);
    const blocks = this.inBlocks(past, 0, kvHeads, this.shape.past);
    const last = math.apply('Concat', [blocks[blocks.length - 1], this.reshape(fresh, shape)], fresh.range, {
      axis: 0,
    });
    return blocks.with(-1, last);
  }

  /** Cuts an axis of `size` positions into as few blocks as the NPU takes. The last has all that follows the cached ones. */
  private inBlocks(whole: Tensor, axis: number, kvHeads: number, size: number): Tensor[] {
    const { math } = this;
    const length = Math.floor(math.mostCachedHeads / Math.max(HEADS_IN_A_TILE, kvHeads));
    const count = Math.ceil(this.shape.past / length);
    if (count <= 1) return [whole];
    return Array.from({ length: count }, (_, index) => {
      const bounds = [index * length, index === count - 1 ? size : (index + 1) * length, axis];
      return math.apply('Slice', [whole, ...bounds.map((each) => math.graph.integers([each]))], whole.range);
    });
  }

  /** The query heads that share a KV head are stacked as rows, so that keys and values are not repeated. */
  private attend(
    op: CausalAttentionOp | UnmaskedAttentionOp,
    values: Record<string, Tensor>,
    ranges: OpRanges,
  ): Tensor {
    const { rows, math } = this;
    const { heads, kvHeads, headSize } = op;
    const [stacked, seen] = [(heads / kvHeads) * rows, this.shape.past + rows];
    const [allKeys, allValues] = [op.key, op.value].map((name) =>
      this.withPast(op, math.rescale(values[name], ranges.before[name])),
    );
    // Scaled before the product, which could overflow otherwise.
    const scaled = this.reshape(this.times(values[op.query], op.scale), [rows, heads, headSize]);
    const queries = this.reshape(this.transpose(scaled, 1, 0, 2), [kvHeads, stacked, headSize]);
    const partScores = allKeys.map((keys) => math.multiply(queries, this.transpose(keys, 1, 2, 0), ranges.inner));
    const scores = partScores.length > 1 ? math.apply('Concat', partScores, ranges.inner, { axis: 2 }) : partScores[0];
    const mask = this.times(math.input(PORTS.mask, [1, rows, seen], 1), 2 * scores.range);
    const masked = math.apply('Add', [this.reshape(scores, [heads, rows, seen]), mask], scores.range);
    // Scores that are clipped from below do no harm, as long as each query's highest is well above them.
    this.watch(this.highest(masked, 2), 0, SAFE_SHARE - SCORE_DEPTH / scores.range);
    const weights = this.reshape(math.apply('Softmax', [masked], 1, { axis: 2 }), [kvHeads, stacked, seen]);
    const partWeights = this.inBlocks(weights, 2, kvHeads, seen);
    // Nothing watches a partial sum, so it gets the range of the values, which it cannot leave.
    const partRange = partWeights.length > 1 ? allValues[0].range : ranges.result;
    const sum = allValues
      .map((block, index) => math.multiply(partWeights[index], this.transpose(block, 1, 0, 2), partRange))
      .reduce((total, part) => math.apply('Add', [total, part], partRange));
    const mixed = partWeights.length > 1 ? math.rescale(sum, ranges.result) : sum;
    return this.reshape(this.transpose(this.reshape(mixed, [heads, rows, headSize]), 1, 0, 2), [
      1,
      rows,
      heads * headSize,
    ]);
  }
}
