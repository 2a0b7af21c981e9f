/** Graphs in 16-bit floats, for Hexagon v73 and later. */
import { HexlingError } from '../../../../agent/errors.js';
import type { MatmulOp } from '../../../../agent/model/ops.js';
import { floatToHalf } from '../../../../agent/model/quant/half.js';
import { WEIGHT_TYPES, type WeightType } from '../../../../agent/model/weight-types.js';
import type { Arithmetic, Dimensions, Tensor } from './arithmetic.js';
import { type Attributes, MICROSOFT_DOMAIN, OnnxGraph } from './onnx.js';
import { asBlocks, asHalves, BLOCK_VALUES } from './packing.js';

/** What the graphs hold a weight as. */
export function heldType(type: WeightType): 'Q4_0' | 'Q8_0' | 'F16' {
  if (WEIGHT_TYPES[type].blockValues === 1) return 'F16';
  return type === 'Q4_0' ? type : 'Q8_0';
}

export class Floats implements Arithmetic {
  readonly graph = new OnnxGraph();
  readonly mostCachedHeads = Number.POSITIVE_INFINITY;

  input(name: string, shape: Dimensions, range: number, wide = false): Tensor {
    this.graph.input({ name, type: wide ? 'f32' : 'f16', shape, range });
    return { name: wide ? this.graph.cast(name, 'f16') : name, range };
  }

  output(name: string, shape: Dimensions, { name: value, range }: Tensor, wide = false): void {
    const { graph } = this;
    const operands = [wide ? graph.cast(value, 'f32') : value, graph.integers(shape)];
    graph.output({ name, type: wide ? 'f32' : 'f16', shape, range }, 'Reshape', operands);
  }

  constant(values: ArrayLike<number>, shape: Dimensions = [values.length]): Tensor {
    return { name: this.graph.constant('f16', shape, Uint16Array.from(values, floatToHalf)), range: 1 };
  }

  signs(values: ArrayLike<number>, shape?: Dimensions): Tensor {
    return this.constant(values, shape);
  }

  apply(op: string, operands: readonly (Tensor | string)[], range: number, attributes?: Attributes): Tensor {
    const names = operands.map((each) => (typeof each === 'string' ? each : each.name));
    return { name: this.graph.node(op, names, attributes), range };
  }

  rescale({ name }: Tensor, range: number): Tensor {
    return { name, range };
  }

  weigh({ weight }: MatmulOp, input: Tensor, rows: number, range: number): Tensor {
    const { graph } = this;
    const type = heldType(weight.type);
    if (type === 'F16') {
      const [halves] = graph.store(weight, asHalves(weight), [['f16', [weight.rows, weight.columns]]]);
      const product = graph.node('Gemm', [graph.reshape(input.name, [rows, weight.columns]), halves], { transB: 1 });
      return { name: graph.reshape(product, [1, rows, weight.rows]), range };
    }
    const [bits, blocks] = [type === 'Q4_0' ? 4 : 8, weight.columns / BLOCK_VALUES];
    // QNN computes 0 for a weight of one block, and says nothing.
    if (weight.rows * blocks === 1) {
      throw new HexlingError('unsupported_model', `${weight.name} is one block, too small for qnn; place it elsewhere`);
    }
    const parts = graph.store(weight, asBlocks(weight, type), [
      ['u8', [weight.rows, blocks, (BLOCK_VALUES * bits) / 8]],
      ['f16', [weight.rows, blocks]],
    ]);
    const attributes = { K: weight.columns, N: weight.rows, bits, block_size: BLOCK_VALUES };
    return { name: graph.node('MatMulNBits', [input.name, ...parts], attributes, MICROSOFT_DOMAIN), range };
  }

  multiply(left: Tensor, right: Tensor, range: number): Tensor {
    return this.apply('MatMul', [left, right], range);
  }

  comparable(value: Tensor): Tensor {
    return value;
  }
}
