/** A run's side input, through which a layer can also be given values that it would otherwise get from another. */
import { HexlingError } from '../errors.js';
import { defineLayer, sharesCache } from '../model/layer.js';
import type { Layer, Op, SideOp } from '../model/ops.js';

/** What the op reads of `rows` rows. */
export function sideColumns({ offset, width }: SideOp, side: Float32Array | undefined, rows: number): Float32Array {
  const stride = (side?.length ?? 0) / rows;
  if (!side || !Number.isInteger(stride) || stride < offset + width) {
    throw new HexlingError('backend_failed', `the side input has no whole rows of ${offset + width} columns`);
  }
  const columns = new Float32Array(rows * width);
  for (let row = 0, at = offset; row < rows; row++, at += stride)
    columns.set(side.subarray(at, at + width), row * width);
  return columns;
}

/** Parts of `rows` rows each, side by side. */
export function joinColumns(parts: readonly Float32Array[], rows: number): Float32Array {
  const joined = new Float32Array(parts.reduce((sum, { length }) => sum + length, 0));
  for (let row = 0, at = 0; row < rows; row++) {
    for (const part of parts) {
      const width = part.length / rows;
      joined.set(part.subarray(row * width, (row + 1) * width), at);
      at += width;
    }
  }
  return joined;
}

/** A layer that reads another's cache, with one of its own instead. A row's key is at `offset`, and its value follows. */
export function withCacheFromSide(layer: Layer, offset: number): Layer {
  if (!sharesCache(layer)) return layer;
  const ops = layer.ops.flatMap((op): Op[] => {
    if (op.op !== 'attention' || op.cache !== 'shared') return [op];
    const [key, value, width] = ['shared key', 'shared value', op.kvHeads * op.headSize];
    return [
      { op: 'side', output: key, offset, width },
      { op: 'side', output: value, offset: offset + width, width },
      { ...op, cache: 'own', key, value },
    ];
  });
  return defineLayer(layer.id, layer.name, layer.inputWidth, ops);
}
