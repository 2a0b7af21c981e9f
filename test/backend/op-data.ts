// Seeded inputs and weight files for one case of the op suite.
import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type MatmulOp, RESIDUAL, type Weight } from '../../agent/model/ops.js';
import { floatToHalf } from '../../agent/model/quant/half.js';
import { storedBytes, type WeightType } from '../../agent/model/weight-types.js';
import { randomWeights, SeededRandom } from '../support/random-weights.js';

/** The input width of layers whose operands come from `select`. */
export const SELECT_WIDTH = 128;

export class CaseData extends SeededRandom {
  constructor(
    seed: string,
    private readonly folder: string,
  ) {
    super(seed);
  }

  /** Multiples of `step`, a power of two, with ±127 steps in each block of 32: quantizing to int8 changes nothing. */
  grid(rows: number, width: number, step = 2 ** -6): Float32Array {
    const values = new Float32Array(rows * width).map(() => (this.index(255) - 127) * step);
    for (let block = 0; block < values.length; block += 32)
      values[block + this.index(32)] = (this.index(2) ? 127 : -127) * step;
    return values;
  }

  /** Stores the rows in a file of their own, `offset` bytes into it. */
  weight(type: WeightType, columns: number, bytes: Uint8Array, offset = 32): Weight {
    const path = join(this.folder, randomUUID());
    writeFileSync(path, Buffer.concat([Buffer.alloc(offset, 0xff), bytes]));
    const stride = storedBytes(type, columns);
    const rows = bytes.length / stride;
    return { name: `${type} ${columns} × ${rows}`, type, rows, columns, ranges: [{ path, offset, rows, stride }] };
  }

  randomWeight(type: WeightType, columns: number, rows: number, offset?: number): Weight {
    return this.weight(type, columns, randomWeights(type, rows * columns, 0.1, this), offset);
  }

  /** A layer has one input. This gives an op a further operand, exactly: each value is ± one of the input's. */
  select(output: string, width: number): MatmulOp {
    return this.picking(output, width, () => [this.index(SELECT_WIDTH / 32), this.index(2) ? 1 : -1, this.index(32)]);
  }

  /** The layer's input, exactly. */
  passOn(output: string): MatmulOp {
    return this.picking(output, SELECT_WIDTH, (row) => [Math.floor(row / 32), 1, row % 32]);
  }

  private picking(
    output: string,
    width: number,
    pick: (row: number) => [block: number, sign: number, at: number],
  ): MatmulOp {
    const blocks = Buffer.alloc(storedBytes('Q8_0', width * SELECT_WIDTH));
    const blockBytes = storedBytes('Q8_0', 32);
    for (let row = 0; row < width; row++) {
      const [block, sign, within] = pick(row);
      const at = (row * (SELECT_WIDTH / 32) + block) * blockBytes;
      blocks.writeUInt16LE(floatToHalf(1), at);
      blocks.writeInt8(sign, at + 2 + within);
    }
    return { op: 'matmul', input: RESIDUAL, output, weight: this.weight('Q8_0', SELECT_WIDTH, blocks) };
  }
}
