/** QNN's graphs have static shapes. These are the ones that a split is compiled for. */
import type { SessionOptions } from '../../../../agent/backend/backend.js';
import { isHead, isStateful, runsWhole, sharesCache } from '../../../../agent/model/layer.js';
import type { AttentionOp, Layer } from '../../../../agent/model/ops.js';

export const CHUNK_ROWS = 128;

const SHORTEST_PAST = 256;
const GROWTH = 4;

export interface Shape {
  readonly rows: number;
  /** Cached positions that the graph reads, those under the mask included. */
  readonly past: number;
  /** The longest run, for which a window's ring has room. */
  readonly maxRows: number;
  /** Rows that go through an output head, which is too wide to be computed for all. */
  readonly headRows?: number;
}

/** Such layers take one sequence at a time. */
export function decodes(layers: readonly Layer[]): boolean {
  return layers.some((layer) => isStateful(layer) || sharesCache(layer) || isHead(layer));
}

/** Positions in the cache that an op reads. */
export function capacityOf(op: AttentionOp, { context, maxRows }: Pick<SessionOptions, 'context' | 'maxRows'>): number {
  if (op.cache !== 'own' && op.cache !== 'shared') return 0;
  return Math.min(context, (op.window ?? context) + Math.max(CHUNK_ROWS, maxRows));
}

/** How many of them a graph of that shape reads. */
export function pastOf(op: AttentionOp, { past, maxRows }: Shape): number {
  return capacityOf(op, { context: past, maxRows });
}

function longestCache(layers: readonly Layer[], session: SessionOptions): number {
  return Math.max(
    ...layers.flatMap(({ ops }) => ops.map((op) => (op.op === 'attention' ? capacityOf(op, session) : 0))),
  );
}

function stepUp(size: number, wanted: number, most: number): number {
  return size < wanted ? stepUp(GROWTH * size, wanted, most) : Math.min(size, most);
}

/**
 * The row counts of layers that must run whole. An encoder of sound or of square tiles takes more rows than its model's
 * context, and always takes them all. One with a grid of any size has the context for its usual pictures, and takes
 * larger ones in stages.
 */
function wholeSizes(layers: readonly Layer[], { maxRows, context }: SessionOptions): number[] {
  if (maxRows > Math.max(CHUNK_ROWS, context)) {
    const hasGrid = layers.some(({ ops }) => ops.some((op) => op.op === 'rope' && op.axes));
    return [hasGrid ? context : maxRows];
  }
  const sizes = [CHUNK_ROWS];
  for (let size = CHUNK_ROWS; size < maxRows; size *= GROWTH) sizes.push(Math.min(GROWTH * size, maxRows));
  return sizes;
}

/** The most rows that one graph of such layers takes. */
export function mostWholeRows(layers: readonly Layer[], session: SessionOptions): number {
  return Math.max(CHUNK_ROWS, ...wholeSizes(layers, session));
}

/** The smallest shape for `count` rows that find `depth` positions in their caches. */
export function shapeFor(layers: readonly Layer[], session: SessionOptions, count: number, depth: number): Shape {
  const isSingle = count === 1 && !layers.some(runsWhole);
  const stepped = stepUp(CHUNK_ROWS, count, Math.max(CHUNK_ROWS, session.maxRows));
  // Only the profiler and the trials run fewer rows than a context that is too small for real work.
  const isPrepared = layers.some(runsWhole) && count > Math.min(CHUNK_ROWS, session.context);
  const rows = isSingle
    ? 1
    : isPrepared
      ? (wholeSizes(layers, session).find((size) => size >= count) ?? stepped)
      : stepped;
  return {
    rows,
    past: stepUp(SHORTEST_PAST, depth, longestCache(layers, session)),
    maxRows: session.maxRows,
    ...(isHead(layers[layers.length - 1]) && session.maxOutputs < rows && { headRows: session.maxOutputs }),
  };
}

export function everyShape(layers: readonly Layer[], session: SessionOptions): Shape[] {
  if (layers.some(runsWhole)) return wholeSizes(layers, session).map((count) => shapeFor(layers, session, count, 0));
  const depths = [SHORTEST_PAST];
  for (let depth = SHORTEST_PAST; depth < longestCache(layers, session); depth *= GROWTH) depths.push(GROWTH * depth);
  return depths.flatMap((depth) => [CHUNK_ROWS, 1].map((count) => shapeFor(layers, session, count, depth)));
}
