/** RoPE as two tables and a matrix. The angles are worked out here, as 16 bits cannot hold position × frequency. */
import { AXES, type RopeOp } from '../../../../agent/model/ops.js';

function dimensionsOf({ pairs, frequencies }: RopeOp, pair: number): [number, number] {
  return pairs === 'halves' ? [pair, pair + frequencies.length] : [2 * pair, 2 * pair + 1];
}

export function sameRotation(a: RopeOp, b: RopeOp): boolean {
  const describe = (op: RopeOp) => `${op.headSize} ${op.pairs} ${op.magnitude} ${op.frequencies} ${op.axes}`;
  return describe(a) === describe(b);
}

/** Takes each pair (a, b) of a head to (−b, a), and the dimensions that do not turn to 0. */
export function partnerMatrix(op: RopeOp): Float32Array {
  const matrix = new Float32Array(op.headSize ** 2);
  for (const pair of op.frequencies.keys()) {
    const [a, b] = dimensionsOf(op, pair);
    matrix[b * op.headSize + a] = -1;
    matrix[a * op.headSize + b] = 1;
  }
  return matrix;
}

/** With a row for each of `positions`. */
export function rotationTables(
  op: RopeOp,
  positions: Int32Array,
  coordinates?: Int32Array,
): Record<'cosines' | 'sines', Float32Array> {
  const cosines = new Float32Array(positions.length * op.headSize).fill(1);
  const sines = new Float32Array(cosines.length);
  for (const [pair, frequency] of op.frequencies.entries()) {
    const [a, b] = dimensionsOf(op, pair);
    for (let row = 0, at = 0; row < positions.length; row++, at += op.headSize) {
      const position = op.axes && coordinates?.length ? coordinates[row * AXES + op.axes[pair]] : positions[row];
      const angle = Math.fround(position * frequency);
      cosines[at + a] = cosines[at + b] = op.magnitude * Math.cos(angle);
      sines[at + a] = sines[at + b] = op.magnitude * Math.sin(angle);
    }
  }
  return { cosines, sines };
}
