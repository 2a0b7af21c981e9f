/** All the graphs that a run of a piece can need, so that none is compiled while layers are loaded. */
import type { SessionOptions } from '../../../../agent/backend/backend.js';
import type { Generation } from '../generation.js';
import type { OwnerOf } from './attention.js';
import type { OnnxGraph } from './onnx.js';
import type { RangedLayer } from './ranges.js';
import { everyShape } from './shapes.js';
import { SplitGraph } from './split-graph.js';
import { stagesOf } from './stages.js';

export function everyGraph(
  piece: readonly RangedLayer[],
  session: SessionOptions,
  generation: Generation,
  ownerOf: OwnerOf,
): OnnxGraph[] {
  const whole = everyShape(piece, session).map(
    (shape) => new SplitGraph(piece, shape, generation.arithmetic(), ownerOf).onnx,
  );
  const stages = stagesOf(piece[0], session, session.maxRows);
  if (!stages) return whole;
  const staged = [...stages.writers, stages.reader].map(
    ({ layer, shape }) => new SplitGraph([layer], shape, generation.arithmetic(), () => stages.owner).onnx,
  );
  return [...whole, ...staged];
}
