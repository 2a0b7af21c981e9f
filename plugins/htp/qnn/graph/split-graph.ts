/** Turns a split's op records into one ONNX graph. Values are [1, rows, width]. */
import { HexlingError } from '../../../../agent/errors.js';
import { outputOf, outputWidth } from '../../../../agent/model/layer.js';
import type { AddOp, ConvOp, Layer, MatmulOp, NormOp, Op, RopeOp, SideOp } from '../../../../agent/model/ops.js';
import { RESIDUAL } from '../../../../agent/model/ops.js';
import { activate } from './activations.js';
import { type Arithmetic, largestOf, type Tensor } from './arithmetic.js';
import { Attention, type OwnerOf } from './attention.js';
import { SAFE_SHARE } from './coding.js';
import { convolve } from './convolution.js';
import type { OnnxGraph } from './onnx.js';
import { PORTS } from './ports.js';
import { type OpRanges, type RangedLayer, SCORE_DEPTH, turnRange } from './ranges.js';
import { partnerMatrix, sameRotation } from './rotation.js';
import type { Shape } from './shapes.js';
import { highest, reshape } from './tensors.js';

/** The NPU clips a value that leaves its range and says nothing, so the graph reports how far out each one came. */
export interface Watch {
  readonly layer: Layer;
  readonly limit: number;
}

export class SplitGraph {
  readonly onnx: OnnxGraph;
  readonly attention: Attention;
  /** In the order of their ports. */
  readonly sides: { readonly layer: Layer; readonly op: SideOp }[] = [];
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

  constructor(
    readonly layers: readonly RangedLayer[],
    readonly shape: Shape,
    private readonly math: Arithmetic,
    ownerOf: OwnerOf,
  ) {
    this.attention = new Attention(math, shape, ownerOf);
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
      case 'attention': {
        if (op.cache === 'cross') break;
        const { result, topScores } = this.attention.attend(this.layer.id, op, values, ranges);
        // Scores that are clipped from below do no harm, as long as each query's highest is well above them.
        this.watch(topScores, 0, SAFE_SHARE - SCORE_DEPTH / topScores.range);
        return result;
      }
      case 'add':
        return this.watch(this.add(op, values, ranges));
      case 'side': {
        const index = this.sides.push({ layer: this.layer, op }) - 1;
        return math.input(PORTS.side(index), [1, this.rows, width], ranges.result, true);
      }
      case 'conv':
        return activate(math, op.activation, this.watch(this.conv(op, values[op.input], width, ranges.result)));
      case 'activation':
        return activate(math, op.activation, values[op.input]);
      case 'glu':
        return this.watch(
          math.apply('Mul', [activate(math, op.activation, values[op.gate]), values[op.input]], ranges.result),
        );
    }
    throw new HexlingError('unsupported_model', `qnn has no such ${op.op} op; place that layer elsewhere`);
  }

  /** `make` gets a range so wide that if its result is clipped, the sum is too. */
  private biased(bias: Float32Array | undefined, range: number, make: (range: number) => Tensor): Tensor {
    return bias
      ? this.math.apply('Add', [make(range + largestOf(bias)), this.math.constant(bias)], range)
      : make(range);
  }

  /** `value` has its rows on axis 1, and one other `axis` that is longer than 1. */
  private watch(value: Tensor, axis = 2, share = SAFE_SHARE): Tensor {
    const peaks = this.math.comparable(highest(this.math, this.math.apply('Abs', [value], value.range), axis));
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
    const runs = reshape(math, input, [1, (this.rows * width) / op.size, op.size]);
    const normed = this.biased(op.bias, range, (wider) => {
      const gain = math.constant(op.gain ?? ones);
      if (op.kind === 'rms') return math.apply('RMSNormalization', [runs, gain], wider, attributes);
      // With integers this node takes only a gain of 8 bits.
      const plain = math.apply('LayerNormalization', [runs, math.signs(ones)], Math.sqrt(op.size), attributes);
      return math.apply('Mul', [plain, gain], wider);
    });
    return reshape(math, normed, [1, this.rows, width]);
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

  private add({ input, addend, scale, bias }: AddOp, values: Record<string, Tensor>, ranges: OpRanges): Tensor {
    const { math } = this;
    const scaled = (range: number) => math.apply('Mul', [values[input], math.constant([scale])], range);
    return this.biased(bias, ranges.result, (range) => {
      if (!addend) return scale === 1 ? math.rescale(values[input], range) : scaled(range);
      // The addend could bring a term that was clipped back into range.
      return this.accumulate(values[addend], scale === 1 ? values[input] : this.watch(scaled(ranges.inner)), range);
    });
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
        [reshape(math, value, [rows, width / headSize, headSize]), factors],
        factors.range * input.range,
      );
    };
    const heads = reshape(math, input, [(rows * width) / headSize, headSize]);
    const partners = math.apply('MatMul', [heads, math.signs(partnerMatrix(op), [headSize, headSize])], input.range);
    const turned = math.apply('Add', [times(input, PORTS.cosines(index)), times(partners, PORTS.sines(index))], range);
    return reshape(math, turned, [1, rows, width]);
  }

  /** The rows also leave, to be remembered. */
  private conv(op: ConvOp, input: Tensor, width: number, range: number): Tensor {
    const { rows, math } = this;
    const index = this.convolving.push(this.layer) - 1;
    const earlier = math.input(PORTS.earlier(index), [1, op.taps - 1, width], input.range);
    math.output(PORTS.latest(index), [rows, width], input);
    return convolve(math, op, math.apply('Concat', [earlier, input], input.range, { axis: 1 }), rows, range);
  }
}
