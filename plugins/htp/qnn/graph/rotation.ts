/** RoPE as two tables and a matrix. The angles are worked out here, as 16 bits cannot hold position × frequency. */
import { AXES, type RopeOp } from '../../../../agent/model/ops.js';

function dimensionsOf({ pairs, frequencies }: RopeOp, pair: number): [number, number] {
  return pairs === 'halves' ? [pair, pair + frequencies.length] : [2 * pair, 2 * pair + 1];
}

export function sameRotation(a: RopeOp, b: RopeOp): boolean {
  const describe = (op: RopeOp) =>
    `${op.headSize} ${op.pairs} ${op.magnitude} ${op.frequencies} ${op.axes} ${JSON.stringify(op.temperature)}`;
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

export function magnitudeAt({ magnitude, temperature }: RopeOp, position: number): number {
  return temperature
    ? magnitude * (1 + temperature.scale * Math.log1p(Math.floor(position / temperature.period)))
    : magnitude;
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
      cosines[at + a] = cosines[at + b] = magnitudeAt(op, positions[row]) * Math.cos(angle);
      sines[at + a] = sines[at + b] = magnitudeAt(op, positions[row]) * Math.sin(angle);
    }
  }
  return { cosines, sines };
}
