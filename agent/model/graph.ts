/** A part of a model that runs by itself, from its first layer to its last: a decoder, an encoder, an MTP block. */
import { runsWhole } from './layer.js';
import type { Layer } from './ops.js';

export interface Graph {
  readonly layers: readonly Layer[];
  /** The number of token ids that it takes, or 0 if it reads none. */
  readonly tokenCount: number;
  /** The floats that each row brings, or 0 if it is a token alone. */
  readonly inputWidth: number;
  /** Whether a row sees only earlier rows. If not, a sequence must run whole: in chunks it would be silently wrong. */
  readonly causal: boolean;
}

export function graphOf(layers: readonly Layer[]): Graph {
  const ops = layers.flatMap((layer) => layer.ops);
  const tables = ops.flatMap((op) => (op.op === 'embed' && !op.byPosition ? op.weight.rows : []));
  return {
    layers,
    tokenCount: tables.length > 0 ? Math.min(...tables) : 0,
    inputWidth: layers[0].inputWidth,
    causal: !layers.some(runsWhole),
  };
}
