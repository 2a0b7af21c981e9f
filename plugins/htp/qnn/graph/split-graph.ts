/** Turns a split's op records into one ONNX graph. Values are [1, rows, width] in 16-bit floats, as the NPU has them. */
import { HexlingError } from '../../../../agent/errors.js';
import { outputOf, outputWidth } from '../../../../agent/model/layer.js';
import type { AttentionOp, Layer, MatmulOp, NormOp, Op, RopeOp } from '../../../../agent/model/ops.js';
import { RESIDUAL } from '../../../../agent/model/ops.js';
import { MICROSOFT_DOMAIN, OnnxGraph } from './onnx.js';
import { partnerMatrix, sameRotation } from './rotation.js';
import type { Shape } from './shapes.js';
import { BLOCK_VALUES, codeBits } from './weights.js';

export const PORTS = {
  input: 'input',
  output: 'output',
  mask: 'mask',
  headRows: 'head_rows',
  cosines: (rotation: number) => `cosines_${rotation}`,
  sines: (rotation: number) => `sines_${rotation}`,
  past: (part: number) => `past_${part}`,
  fresh: (part: number) => `fresh_${part}`,
} as const;

/** Cache parts are numbered through the split: the first attention's keys are 0, its values 1, and so on. */
export class SplitGraph extends OnnxGraph {
  /** The distinct rotations, whose cosines and sines are inputs. */
  readonly rotations: RopeOp[] = [];
  private rows: number;
  private parts = 0;

  constructor(
    layers: readonly Layer[],
    readonly shape: Shape,
  ) {
    super();
    const last = layers[layers.length - 1];
    this.rows = shape.rows;
    let flow = this.cast(this.input(PORTS.input, 'f32', [1, this.rows, layers[0].inputWidth]), 'f16');
    for (const layer of layers) {
      if (layer === last && shape.headRows) {
        this.rows = shape.headRows;
        flow = this.node('Gather', [flow, this.input(PORTS.headRows, 'i32', [this.rows])], { axis: 1 });
      }
      const values: Record<string, string> = { [RESIDUAL]: flow };
      for (const op of layer.ops) values[outputOf(op)] = this.translate(op, values, layer.widths[outputOf(op)]);
      flow = values[layer.output];
    }
    this.output(PORTS.output, 'f32', [this.rows, outputWidth(last)], flow);
  }

  private translate(op: Op, values: Record<string, string>, width: number): string {
    switch (op.op) {
      case 'norm':
        return this.norm(op, values[op.input], width);
      case 'matmul': {
        const product = this.product(op, values[op.input]);
        return op.accumulate ? this.node('Add', [values[op.output], product]) : product;
      }
      case 'rope':
        return this.rotate(op, values[op.value], width);
      case 'attention':
        if (op.cache !== 'own') break;
        return this.attend(op, values[op.query], values[op.key], values[op.value]);
      case 'glu': {
        const sigmoid = this.node('Sigmoid', [values[op.gate]]);
        const opening = op.activation === 'silu' ? this.node('Mul', [values[op.gate], sigmoid]) : sigmoid;
        return this.node('Mul', [opening, values[op.input]]);
      }
    }
    throw new HexlingError('unsupported_model', `qnn has no such ${op.op} op; place that layer elsewhere`);
  }

  /** One node, which keeps its sum wide. Spelled out, the square of an outlier overflows 16 bits. */
  private norm({ size, gain = new Float32Array(size).fill(1), epsilon }: NormOp, input: string, width: number): string {
    const runs = this.reshape(input, [1, (this.rows * width) / size, size]);
    const normed = this.node('RMSNormalization', [runs, this.halves(gain)], { axis: -1, epsilon: { float: epsilon } });
    return this.reshape(normed, [1, this.rows, width]);
  }

  private product({ weight, bias }: MatmulOp, input: string): string {
    const [bits, blocks] = [codeBits(weight), weight.columns / BLOCK_VALUES];
    // QNN computes 0 for a weight of one block, and says nothing.
    if (weight.rows * blocks === 1) {
      throw new HexlingError('unsupported_model', `${weight.name} is one block, too small for qnn; place it elsewhere`);
    }
    const codes = this.stored('u8', [weight.rows, blocks, (BLOCK_VALUES * bits) / 8]);
    const scales = this.stored('f16', [weight.rows, blocks]);
    this.weights.push({ weight, codesAt: codes.offset, scalesAt: scales.offset });
    const attributes = { K: weight.columns, N: weight.rows, bits, block_size: BLOCK_VALUES };
    const product = this.node('MatMulNBits', [input, codes.name, scales.name], attributes, MICROSOFT_DOMAIN);
    return bias ? this.node('Add', [product, this.halves(bias)]) : product;
  }

  /** x ⊙ cosines + partners(x) ⊙ sines. A matrix finds the partners, exactly, for every kind of pairing. */
  private rotate(op: RopeOp, input: string, width: number): string {
    const { rows } = this;
    const { headSize } = op;
    if (!this.rotations.some((each) => sameRotation(each, op))) this.rotations.push(op);
    const index = this.rotations.findIndex((each) => sameRotation(each, op));
    const times = (value: string, table: string) =>
      this.node('Mul', [
        this.reshape(value, [rows, width / headSize, headSize]),
        this.input(table, 'f16', [rows, 1, headSize]),
      ]);
    const heads = this.reshape(input, [(rows * width) / headSize, headSize]);
    const partners = this.node('MatMul', [heads, this.halves(partnerMatrix(op), [headSize, headSize])]);
    const turned = this.node('Add', [times(input, PORTS.cosines(index)), times(partners, PORTS.sines(index))]);
    return this.reshape(turned, [1, rows, width]);
  }

  /** The cached positions, then these rows: [past + rows, kvHeads, headSize]. The rows also leave, to be cached. */
  private withPast({ kvHeads, headSize }: AttentionOp, fresh: string): string {
    const part = this.parts++;
    const shape = [this.rows, kvHeads, headSize];
    const past = this.input(PORTS.past(part), 'f16', [this.shape.past, kvHeads, headSize]);
    this.output(PORTS.fresh(part), 'f16', shape, fresh);
    return this.node('Concat', [past, this.reshape(fresh, shape)], { axis: 0 });
  }

  /** The query heads that share a KV head are stacked as rows, so that keys and values are not repeated. */
  private attend(op: AttentionOp, query: string, key: string, value: string): string {
    const { rows } = this;
    const { heads, kvHeads, headSize, scale } = op;
    const [stacked, seen] = [(heads / kvHeads) * rows, this.shape.past + rows];
    const transpose = (input: string, ...perm: number[]) => this.node('Transpose', [input], { perm });
    // Scaled before the product, which could overflow otherwise.
    const scaled = this.reshape(this.node('Mul', [query, this.halves([scale])]), [rows, heads, headSize]);
    const queries = this.reshape(transpose(scaled, 1, 0, 2), [kvHeads, stacked, headSize]);
    const scores = this.node('MatMul', [queries, transpose(this.withPast(op, key), 1, 2, 0)]);
    const mask = this.input(PORTS.mask, 'f16', [1, rows, seen]);
    const masked = this.node('Add', [this.reshape(scores, [heads, rows, seen]), mask]);
    const weights = this.reshape(this.node('Softmax', [masked], { axis: 2 }), [kvHeads, stacked, seen]);
    const mixed = this.node('MatMul', [weights, transpose(this.withPast(op, value), 1, 0, 2)]);
    return this.reshape(transpose(this.reshape(mixed, [heads, rows, headSize]), 1, 0, 2), [1, rows, heads * headSize]);
  }
}
