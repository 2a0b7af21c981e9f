/**
 * Graphs for Hexagon v68 and v69, in 16-bit integers with a fixed scale for each value. ONNX writes an integer op as a
 * float one between nodes that dequantize and quantize, which the provider folds into it.
 */
import type { MatmulOp } from '../../../../agent/model/ops.js';
import { type Arithmetic, type Dimensions, largestOf, type Tensor } from './arithmetic.js';
import { asDampedChannels, asSpreadChannels, DAMPING_RANGE } from './channels.js';
import { encoderFor, rangeFor, SAFE_SHARE, ZERO_CODE } from './coding.js';
import { type Attributes, OnnxGraph } from './onnx.js';

const ZERO_BYTE = 128;
/**
 * A weight that adds to the residual stream has outliers of up to 200 times a usual row's peak, which would leave the rest
 * of their rows no bits. They are spread over so many more columns.
 */
const SPARE_COLUMNS = 32;
/**
 * Of a row's scale times the input's, over the result's. Below 2^−24 the row's results saturate, even if it is all zeros.
 * Rounding a row to this costs far less than a step of the result.
 */
const LEAST_SCALE_RATIO = 2 ** -22;

/** The code of zero, and how many codes span the range. */
const FORMS = {
  signed: { type: 'u16', zero: ZERO_CODE, steps: ZERO_CODE },
  fraction: { type: 'u16', zero: 0, steps: 2 * ZERO_CODE },
  byte: { type: 'u8', zero: ZERO_BYTE, steps: ZERO_BYTE },
} as const;

/** The NPU gives these results in no other form. */
const FRACTIONS = ['Sigmoid', 'Softmax'];
/** These only move codes about. */
const MOVES = ['Reshape', 'Transpose', 'Slice'];

interface Coded extends Tensor {
  /** `signed` if absent. */
  readonly form?: keyof typeof FORMS;
}

export class Integers implements Arithmetic {
  readonly graph = new OnnxGraph();
  /** QNN does not tile a Concat along the positions, and twice as many would not fit in v68's VTCM. */
  readonly mostCachedHeads = 2 ** 14;
  private readonly scales = new Map<string, string[]>();

  input(name: string, shape: Dimensions, size: number): Tensor {
    const range = rangeFor(size);
    this.graph.input({ name, type: 'u16', shape, range });
    return { name, range };
  }

  output(name: string, shape: Dimensions, given: Tensor): void {
    const { graph } = this;
    const value = this.rescale(given, given.range);
    const operands = [graph.reshape(this.read(value), shape), ...this.scaleOf(value)];
    graph.output({ name, type: 'u16', shape, range: value.range }, 'QuantizeLinear', operands);
  }

  constant(values: ArrayLike<number>, shape: Dimensions = [values.length]): Tensor {
    const range = rangeFor((largestOf(values) || 1) / SAFE_SHARE);
    const codes = Uint16Array.from(values, encoderFor({ type: 'u16', range }));
    return { name: this.graph.constant('u16', shape, codes), range };
  }

  signs(values: ArrayLike<number>, shape: Dimensions = [values.length]): Coded {
    const codes = Uint8Array.from(values, (sign) => ZERO_BYTE + (sign * ZERO_BYTE) / 2);
    return { name: this.graph.constant('u8', shape, codes), range: 2, form: 'byte' };
  }

  apply(op: string, operands: readonly (Coded | string)[], range: number, attributes?: Attributes): Coded {
    const names = operands.map((each) => (typeof each === 'string' ? each : this.read(each)));
    const own = FRACTIONS.includes(op) ? 'fraction' : 'signed';
    return this.write(
      this.graph.node(op, names, attributes),
      range,
      MOVES.includes(op) ? (operands[0] as Coded).form : own,
    );
  }

  rescale(value: Coded, range: number, form: Coded['form'] = 'signed'): Coded {
    return value.range === range && (value.form ?? 'signed') === form
      ? value
      : this.write(this.read(value), range, form);
  }

  weigh({ weight, accumulate }: MatmulOp, input: Tensor, rows: number, range: number, levels: Float32Array): Tensor {
    const { graph } = this;
    const columns = weight.columns + (accumulate ? SPARE_COLUMNS : 0);
    const leastScale = (LEAST_SCALE_RATIO * rangeFor(range)) / input.range;
    const packer = accumulate
      ? asSpreadChannels(weight, SPARE_COLUMNS, leastScale)
      : asDampedChannels(weight, levels, leastScale);
    const [codes, scales, extra] = graph.store(weight, packer, [
      ['i8', [weight.rows, columns]],
      ['f32', [weight.rows]],
      accumulate ? ['i32', [SPARE_COLUMNS]] : ['u16', [columns]],
    ]);
    const fitted = accumulate
      ? this.apply('Concat', [input, this.apply('Gather', [input, extra], input.range, { axis: 2 })], input.range, {
          axis: 2,
        })
      : this.apply('Mul', [input, { name: extra, range: DAMPING_RANGE }], input.range);
    const flat = this.apply('Reshape', [fitted, graph.integers([rows, columns])], input.range);
    const zeros = graph.constant('i8', [weight.rows], new Int8Array(weight.rows));
    const matrix = graph.node('DequantizeLinear', [codes, scales, zeros], { axis: 0 });
    const product = this.apply('Gemm', [flat, matrix], range, { transB: 1 });
    return this.apply('Reshape', [product, graph.integers([1, rows, weight.rows])], range);
  }

  /** The matrix unit takes only 8 bits on the right, too few for keys with outliers. So what they miss is a second product. */
  multiply(left: Tensor, right: Tensor, range: number): Tensor {
    const step = right.range / ZERO_BYTE;
    const coarse = this.rescale(right, right.range, 'byte');
    const rest = this.apply('Sub', [right, this.rescale(coarse, right.range)], step);
    const products = [coarse, this.rescale(rest, step, 'byte')].map((part) =>
      this.apply('MatMul', [left, part], range),
    );
    return this.apply('Add', products, range);
  }

  comparable(value: Tensor): Tensor {
    return this.apply('Mul', [value, this.constant([1 / value.range])], 1);
  }

  private read(value: Coded): string {
    return this.graph.node('DequantizeLinear', [value.name, ...this.scaleOf(value)]);
  }

  private write(floats: string, size: number, form: Coded['form']): Coded {
    const range = rangeFor(size);
    return { name: this.graph.node('QuantizeLinear', [floats, ...this.scaleOf({ range, form })]), range, form };
  }

  /** The scale and the zero point. */
  private scaleOf({ range, form = 'signed' }: Omit<Coded, 'name'>): string[] {
    const { type, zero, steps } = FORMS[form];
    const key = `${form} ${range}`;
    const names = this.scales.get(key) ?? [
      this.graph.constant('f32', [], Float32Array.of(range / steps)),
      this.graph.constant(type, [], type === 'u8' ? Uint8Array.of(zero) : Uint16Array.of(zero)),
    ];
    this.scales.set(key, names);
    return names;
  }
}
