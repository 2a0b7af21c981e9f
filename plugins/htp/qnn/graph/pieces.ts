/** A split of a decoder is one graph, unless a byte rate or the compiler's memory asks for several. */
import { isHead, isStateful, sharesCache, weightsOf } from '../../../../agent/model/layer.js';
import type { Layer, Weight } from '../../../../agent/model/ops.js';

/** The compiler's peak on x86-64 grows with the number of weights, whatever their type. */
export const COMPILER_BYTES = 100e6;
const COMPILER_BYTES_PER_WEIGHT = 7;

/** The same peak as a multiple of Q4_0 weights, for a planner that knows only bytes. */
export const COMPILE_COPIES = 13;

export function compilerBytes(weights: readonly Weight[]): number {
  return weights.reduce((sum, { rows, columns }) => sum + COMPILER_BYTES_PER_WEIGHT * rows * columns, COMPILER_BYTES);
}

/** A prompt skips the layers that share a cache, so those and the owners are in different graphs. */
function mayFollow(before: Layer, layer: Layer): boolean {
  return [isStateful, sharesCache].some((isKind) => isKind(before) && (isKind(layer) || isHead(layer)));
}

/**
 * A graph cannot sleep, so under a byte rate each layer is one, whatever the rate. So is each layer of an encoder, which
 * the agent runs in steps whose ends vary.
 */
export function piecesOf<T extends Layer>(layers: readonly T[], compilerLimit: number, bytesPerSecond = 0): T[][] {
  const pieces: T[][] = [];
  let weights: Weight[] = [];
  for (const [index, layer] of layers.entries()) {
    weights.push(...weightsOf(layer));
    const follows = index > 0 && mayFollow(layers[index - 1], layer);
    if (follows && bytesPerSecond === 0 && compilerBytes(weights) <= compilerLimit) {
      pieces[pieces.length - 1].push(layer);
      continue;
    }
    pieces.push([layer]);
    weights = weightsOf(layer);
  }
  return pieces;
}
