/** Products with a matrix. The kernel depends on the number of rows in the step. */
import type { SessionOptions } from '../../../agent/backend/backend.js';
import type { MatmulOp, Weight } from '../../../agent/model/ops.js';
import { isQuantized, storedBytes } from '../../../agent/model/weight-types.js';
import type { Kernel } from '../kernels.js';
import type { Variant } from '../variants.js';
import { CELL } from '../weights/layout.js';
import { bindingsOf } from '../weights/matrices.js';
import { matvecKernel } from './matvec.js';
import type { Encode, Loading } from './op.js';
import { MOST_STACKED, type Operands } from './products.js';
import { ROUNDED, reserveRounded } from './quantize.js';
import { tileKernel } from './tiles.js';

/** Up to here, a pass over the weights for each 8 rows costs less than a tile that is mostly empty. */
export const MOST_MATVEC_ROWS = 24;
/** Reading a weight takes about as long as this many multiplications. */
const WORK_PER_READ = 16;
const INPUT_ELEMENTS = { int8: 'vec4u', floats: 'vec4f', ragged: 'f32' } as const;

interface Choice {
  readonly kernel: Kernel;
  /** What one work-group covers. */
  readonly rows: number;
  readonly tokens: number;
}

const choices = new Map<string, Choice>();

export function takesInt8({ weight }: MatmulOp, { activations }: SessionOptions): boolean {
  return activations === 'int8' && isQuantized(weight.type);
}

function choose(operands: Operands, { name, tile, matvec, subgroups }: Variant, stepRows: number): Choice {
  const isTiled = stepRows > MOST_MATVEC_ROWS;
  const tokens = isTiled ? tile.tokens : ([1, 4].find((most) => stepRows <= most) ?? 8);
  const key = `${operands.type} ${operands.input} ${name} ${tokens}`;
  const choice =
    choices.get(key) ??
    (isTiled
      ? { kernel: tileKernel(operands, tile, subgroups), rows: tile.rows, tokens }
      : { kernel: matvecKernel(operands, matvec, tokens), rows: matvec.rows, tokens });
  choices.set(key, choice);
  return choice;
}

function stacked(ops: readonly MatmulOp[]): { weight: Weight; bias?: Float32Array; ends: number[] } {
  const ends: number[] = [];
  for (let index = 0; index < MOST_STACKED; index++) ends.push((ends.at(-1) ?? 0) + (ops[index]?.weight.rows ?? 0));
  const weight = { ...ops[0].weight, rows: ends[MOST_STACKED - 1], ranges: ops.flatMap((op) => op.weight.ranges) };
  if (!ops.some((op) => op.bias)) return { weight, ends };
  const bias = new Float32Array(weight.rows);
  for (const [index, op] of ops.entries()) bias.set(op.bias ?? [], ends[index] - op.weight.rows);
  return { weight, bias, ends };
}

/** `ops` have one input and one type. If that takes int8, an earlier launch has rounded the input. */
export async function loadMatmul(ops: readonly MatmulOp[], loading: Loading): Promise<Encode> {
  const { weight, bias, ends } = stacked(ops);
  const { type, columns } = weight;
  const input = takesInt8(ops[0], loading.session) ? 'int8' : columns % CELL === 0 ? 'floats' : 'ragged';
  if (input === 'int8') reserveRounded(loading, columns);
  const [parts, biasBuffer] = [await loading.matrix(weight), loading.vector(bias)];
  const integers = {
    ...{ end0: ends[0], end1: ends[1], end2: ends[2], width: columns },
    ...{ hasBias: bias ? 1 : 0, accumulates: ops[0].accumulate ? 1 : 0 },
  };
  return (step) => {
    const { kernel, rows, tokens } = choose({ type, input }, loading.variant, step.shape.rows);
    const source = input === 'int8' ? step.scratch.get(ROUNDED) : step.value(ops[0].input);
    const [output0, output1, output2] = ends.map((_, index) => step.value(ops[index]?.output ?? `no output ${index}`));
    const passes = Math.ceil(step.shape.rows / tokens);
    for (const part of parts) {
      const { height } = part.integers;
      step.launch({
        kernel,
        reads: { ...bindingsOf(part), input: [INPUT_ELEMENTS[input], source], bias: ['f32', biasBuffer] },
        writes: { output0: ['f32', output0], output1: ['f32', output1], output2: ['f32', output2] },
        integers: { ...part.integers, ...integers },
        groups: [Math.ceil(height / rows), passes],
        work: height * columns * passes * Math.max(tokens, WORK_PER_READ),
        isExact: true,
        bytes: height * storedBytes(type, columns),
      });
    }
  };
}
