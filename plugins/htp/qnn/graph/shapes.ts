/** QNN's graphs have static shapes. These are the ones that a split is compiled for. */
import type { SessionOptions } from '../../../../agent/backend/backend.js';
import { isHead, isStateful, runsWhole } from '../../../../agent/model/layer.js';
import type { Layer } from '../../../../agent/model/ops.js';

export const CHUNK_ROWS = 128;

const SHORTEST_PAST = 256;
const GROWTH = 4;

export interface Shape {
  readonly rows: number;
  /** Cached positions that the graph reads, those under the mask included. */
  readonly past: number;
  /** Rows that go through an output head, which is too wide to be computed for all. */
  readonly headRows?: number;
}

/** Such layers take one sequence at a time. */
export function decodes(layers: readonly Layer[]): boolean {
  return layers.some((layer) => isStateful(layer) || isHead(layer));
}

function stepUp(size: number, wanted: number, most: number): number {
  return size < wanted ? stepUp(GROWTH * size, wanted, most) : Math.min(size, most);
}

/**
 * The row counts of layers that must run whole. An encoder of sound or of square tiles takes more rows than its model's
 * context, and always takes them all. One with a grid of any size has the context for its usual pictures. Its larger
 * graphs take gigabytes to compile, so they wait until a picture needs them.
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

/** The smallest shape for `count` rows, the first of them at `position`. */
export function shapeFor(layers: readonly Layer[], session: SessionOptions, count: number, position: number): Shape {
  const isSingle = count === 1 && !layers.some(runsWhole);
  const stepped = stepUp(CHUNK_ROWS, count, Math.max(CHUNK_ROWS, session.maxRows));
  // Only the profiler and the trials run fewer rows than a context that is too small for real work.
  const isPrepared = layers.some(runsWhole) && count > Math.min(CHUNK_ROWS, session.context);
  const rows = isSingle
    ? 1
    : isPrepared
      ? (wholeSizes(layers, session).find((size) => size >= count) ?? stepped)
      : stepped;
  const hasCache = layers.some(({ ops }) => ops.some((op) => op.op === 'attention' && op.cache === 'own'));
  return {
    rows,
    past: hasCache ? stepUp(SHORTEST_PAST, position, session.context) : 0,
    ...(isHead(layers[layers.length - 1]) && session.maxOutputs < rows && { headRows: session.maxOutputs }),
  };
}

export function everyShape(layers: readonly Layer[], session: SessionOptions): Shape[] {
  if (layers.some(runsWhole)) return wholeSizes(layers, session).map((count) => shapeFor(layers, session, count, 0));
  const shapes: Shape[] = [];
  for (let position = 0; position < session.context; ) {
    shapes.push(...[CHUNK_ROWS, 1].map((count) => shapeFor(layers, session, count, position)));
    position = (shapes[shapes.length - 1].past || session.context) + 1;
  }
  return shapes;
}
