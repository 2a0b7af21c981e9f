/** QNN's graphs have static shapes. These are the ones that a split is compiled for. */
import type { SessionOptions } from '../../../../agent/backend/backend.js';
import { isHead, isStateful } from '../../../../agent/model/layer.js';
import type { Layer } from '../../../../agent/model/ops.js';

export const CHUNK_ROWS = 128;

const SHORTEST_PAST = 256;
const PAST_GROWTH = 4;

export interface Shape {
  readonly rows: number;
  /** Cached positions that the graph reads, those under the mask included. */
  readonly past: number;
  /** Rows that go through an output head, which is too wide to be computed for all. */
  readonly headRows?: number;
}

/** The smallest shape for `count` rows, the first of them at `position`. */
export function shapeFor(layers: readonly Layer[], session: SessionOptions, count: number, position: number): Shape {
  const rows = count === 1 ? 1 : CHUNK_ROWS;
  let past = SHORTEST_PAST;
  while (past < position) past *= PAST_GROWTH;
  return {
    rows,
    past: layers.some(isStateful) ? Math.min(past, session.context) : 0,
    ...(isHead(layers[layers.length - 1]) && session.maxOutputs < rows && { headRows: session.maxOutputs }),
  };
}

export function everyShape(layers: readonly Layer[], session: SessionOptions): Shape[] {
  const shapes: Shape[] = [];
  for (let position = 0; position < session.context; ) {
    shapes.push(...[CHUNK_ROWS, 1].map((count) => shapeFor(layers, session, count, position)));
    position = (shapes[shapes.length - 1].past || session.context) + 1;
  }
  return shapes;
}
