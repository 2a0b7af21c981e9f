/** A vector in a message: as numbers, or as OpenAI's `base64`, which is its little-endian 32-bit floats. */

export type Vector = number[] | string;

/** Nine digits give every 32-bit float back. */
export function numbersOf(vector: ArrayLike<number>): number[] {
  return Array.from(vector, (value) => Number(value.toPrecision(9)));
}

export function encodeVector(vector: Float32Array, format: 'float' | 'base64' = 'float'): Vector {
  if (format === 'float') return numbersOf(vector);
  return Buffer.from(vector.buffer, vector.byteOffset, vector.byteLength).toString('base64');
}

export function decodeVector(vector: Vector): number[] {
  if (typeof vector !== 'string') return vector;
  return Array.from(new Float32Array(new Uint8Array(Buffer.from(vector, 'base64')).buffer));
}
