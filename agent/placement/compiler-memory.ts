/** What it takes to compile a placement's splits. That ends before their layers move, so it adds to no second copy. */
import { weightBytes, weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { splitsOf } from './notation.js';
import type { Placement } from './placement.js';

/** A compiler's peak is `baseBytes` and `copies` of a split's weights. It cuts a split that would pass `limitBytes`. */
export interface CompilerMemory {
  readonly baseBytes: number;
  readonly copies: number;
  readonly limitBytes: number;
}

/** From a plugin's handshake. */
export function compilerMemoryIn(facts: Readonly<Record<string, number>> = {}): CompilerMemory | undefined {
  const { compile_base_bytes: baseBytes = 0, compile_copies: copies, compile_limit_bytes: limitBytes } = facts;
  return copies > 0 && limitBytes > 0 ? { baseBytes, copies, limitBytes } : undefined;
}

export function compilerPeak(
  { prefill, decode }: Placement,
  layers: readonly Layer[],
  compilerOf: (backend: string) => CompilerMemory | undefined,
): number {
  const peaks = [...splitsOf(prefill), ...splitsOf(decode)].map(({ backend, first, last }) => {
    const compiler = compilerOf(backend);
    if (!compiler) return 0;
    const peakOf = (some: readonly Layer[]): number =>
      some.flatMap(weightsOf).reduce((sum, weight) => sum + compiler.copies * weightBytes(weight), compiler.baseBytes);
    const split = layers.slice(first, last + 1);
    // No cut is smaller than a layer.
    return Math.max(Math.min(peakOf(split), compiler.limitBytes), ...split.map((layer) => peakOf([layer])));
  });
  return Math.max(0, ...peaks);
}

/** The most layers of that size whose compilation fits. */
export function layersCompilable(compiler: CompilerMemory | undefined, layerBytes: number, spareBytes: number): number {
  if (!compiler || compiler.limitBytes <= spareBytes) return Number.POSITIVE_INFINITY;
  return Math.max(0, Math.floor((spareBytes - compiler.baseBytes) / (compiler.copies * layerBytes)));
}
