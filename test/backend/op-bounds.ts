// The reference, which also says how far a correct back end may be from each value, given the op's inputs.
import type { MatmulOp, NormOp } from '../../agent/model/ops.js';
import { isQuantized, WEIGHT_TYPES } from '../../agent/model/weight-types.js';
import { norm, part } from '../reference/ops.js';
import { type LoadedOp, ReferenceBackend, type Row } from '../reference/reference-backend.js';
import { int8AttentionBounds } from './op-bounds-int8.js';

/** The relative error of rounding once to a half float, as a repacked scale or a softmax weight may be. */
const HALF = 2 ** -11;
/** Half a step of the int8 grid, and what a half-float scale adds at code 127. */
const INT8_STEPS = 0.57;
/** Below this, hardware may flush to zero. */
const FLOOR = 1e-30;

export const largest = (values: Float32Array) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);

/** How far int8 may move each input. A block that lies on the grid does not move. */
function int8Errors(input: Float32Array, blockValues: number): Float32Array {
  const errors = new Float32Array(input.length);
  for (let index = 0; index < input.length / blockValues; index++) {
    const block = part(input, index, blockValues);
    const step = largest(block) / 127;
    const isOnGrid = Number.isInteger(Math.log2(step)) && block.every((value) => Number.isInteger(value / step));
    if (!isOnGrid) part(errors, index, blockValues).fill(INT8_STEPS * step);
  }
  return errors;
}

export class BoundedReference extends ReferenceBackend {
  /** For each row computed since it was last emptied, the bounds of its last op's result. */
  readonly rowBounds = new Map<Row, Float32Array>();
  private readonly bounds = new WeakMap<Float32Array, Float32Array>();

  /** @param rounding The relative error allowed to a chain of float operations, exp and sin included. */
  constructor(
    readonly rounding: number,
    private readonly floor = FLOOR,
  ) {
    super();
  }

  protected override compute(loaded: LoadedOp, operands: Float32Array[], row: Row): Float32Array {
    const result = super.compute(loaded, operands, row);
    const found = this.boundOf(loaded, operands, row, result);
    const bounds = result.map((_, i) => this.floor + (typeof found === 'number' ? found : found[i]));
    this.bounds.set(result, bounds);
    this.rowBounds.set(row, bounds);
    return result;
  }

  private boundOf({ op, matrix, memories }: LoadedOp, operands: Float32Array[], row: Row, result: Float32Array) {
    const { rounding } = this;
    const [first, second] = operands;
    switch (op.op) {
      case 'embed':
        return isQuantized(op.weight.type) ? HALF * largest(result) : 0;
      case 'side':
        return 0;
      case 'norm':
        return this.normBounds(op, first, result);
      case 'matmul':
        return this.matmulBounds(op, matrix, first, second);
      case 'rope':
        return 2 * rounding * Math.max(op.magnitude * largest(first), largest(result) / Math.SQRT2);
      case 'attention': {
        const { keys, values } = this.visible(op, memories, row);
        if (op.kvType === 'int8') return int8AttentionBounds(op, { keys, values }, first, result);
        // An error of e in the scores moves the softmax's weights by up to 2e.
        const score = op.scale * op.headSize * largest(first) * largest(keys[keys.length - 1]);
        return (rounding * score + 2 * HALF) * largest(values[values.length - 1]);
      }
      case 'glu':
        return second.map((value, i) => rounding * (1 + Math.abs(first[i])) * Math.abs(value));
      case 'activation':
        return first.map((value) => rounding * (['sigmoid', 'tanh'].includes(op.activation) ? 1 : Math.abs(value)));
      case 'add':
        return first.map((value, i) => rounding * Math.hypot(op.scale * value, second?.[i] ?? 0, op.bias?.[i] ?? 0));
      case 'conv':
        return rounding * op.taps * largest(op.kernel) * largest(first);
      case 'delta':
        // Each row's error stays in the state.
        return (rounding * (row.position + 4) * largest(first)) / Math.sqrt(op.headSize);
    }
  }

  /** Taking the mean away leaves an error of the input's size, however small the result. */
  private normBounds(op: NormOp, input: Float32Array, result: Float32Array) {
    const plain = norm({ ...op, gain: undefined, bias: undefined }, input);
    return result.map((value, i) => {
      const [run, at] = [Math.floor(i / op.size), i % op.size];
      const centring = op.kind === 'layer' ? largest(part(plain, run, op.size)) * Math.abs(op.gain?.[at] ?? 1) : 0;
      return this.rounding * (Math.abs(value) + Math.abs(op.bias?.[at] ?? 0) + centring);
    });
  }

  private matmulBounds({ weight, bias }: MatmulOp, matrix: Float32Array, input: Float32Array, before?: Float32Array) {
    const { type, rows, columns } = weight;
    const moved = isQuantized(type) ? int8Errors(input, WEIGHT_TYPES[type].blockValues) : undefined;
    const errors = input.map((value, i) =>
      moved ? HALF * Math.abs(value) + moved[i] : this.rounding * Math.abs(value),
    );
    const inherited = before && this.bounds.get(before);
    return new Float32Array(rows).map((_, row) => {
      let bound = this.rounding * (Math.abs(bias?.[row] ?? 0) + Math.abs(before?.[row] ?? 0)) + (inherited?.[row] ?? 0);
      for (let i = 0; i < columns; i++) bound += Math.abs(matrix[row * columns + i]) * errors[i];
      return bound;
    });
  }
}
