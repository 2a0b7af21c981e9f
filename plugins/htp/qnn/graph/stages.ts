/**
 * A long pass in stages. The memory and the time to compile attention grow with the square of its rows, to gigabytes and
 * minutes for a large picture. So one graph gives the keys, one the values, and one takes a chunk of rows over them all.
 */
import type { SessionOptions } from '../../../../agent/backend/backend.js';
import { inputsOf, outputOf } from '../../../../agent/model/layer.js';
import type { AttentionOp, Op, UnmaskedAttentionOp } from '../../../../agent/model/ops.js';
import type { RangedLayer } from './ranges.js';
import { CHUNK_ROWS, mostWholeRows, type Shape } from './shapes.js';

export interface Stage {
  readonly layer: RangedLayer;
  readonly shape: Shape;
}

export interface Stages {
  /** The layer as if it had a cache, which lasts for the pass. */
  readonly owner: RangedLayer;
  /** Keys, then values. */
  readonly writers: readonly Stage[];
  readonly reader: Stage;
}

/** Only the ops that `output` needs, of those before `end`. */
function leadingTo(layer: RangedLayer, output: string, end = layer.ops.length): RangedLayer {
  const needed = new Set([output]);
  const kept: number[] = [];
  for (let index = end - 1; index >= 0; index--) {
    if (!needed.delete(outputOf(layer.ops[index]))) continue;
    for (const name of inputsOf(layer.ops[index])) needed.add(name);
    kept.unshift(index);
  }
  return { ...layer, output, ops: kept.map((at) => layer.ops[at]), ranges: kept.map((at) => layer.ranges[at]) };
}

function isUnmasked(op: Op): op is UnmaskedAttentionOp {
  return op.op === 'attention' && op.cache === 'none';
}

/** Undefined if `count` rows need no stages. A layer of an encoder has one attention. */
export function stagesOf(layer: RangedLayer, session: SessionOptions, count: number): Stages | undefined {
  const op = layer.ops.find(isUnmasked);
  if (!op || count <= mostWholeRows([layer], session)) return undefined;
  const [at, { maxRows }] = [layer.ops.indexOf(op), session];
  const having = (other: AttentionOp): RangedLayer => ({ ...layer, ops: layer.ops.with(at, other) });
  const shape = { rows: CHUNK_ROWS, past: 0, maxRows };
  return {
    owner: having({ ...op, cache: 'own' }),
    writers: [op.key, op.value].map((name) => ({ layer: leadingTo(layer, name, at), shape })),
    reader: {
      layer: leadingTo(having({ ...op, cache: 'shared', layer: layer.id }), layer.output),
      shape: { ...shape, past: maxRows },
    },
  };
}
