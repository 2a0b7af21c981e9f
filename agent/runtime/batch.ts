/** The rows of one or several sequences that go through a graph together. */
import type { RunRequest, SessionOptions } from '../backend/backend.js';
import { stepBytes } from '../backend/plugin/deadline.js';
import { HexlingError } from '../errors.js';
import type { Graph } from '../model/graph.js';
import { isStateful } from '../model/layer.js';
import type { Layer } from '../model/ops.js';

export type Rows = Pick<RunRequest, 'slots' | 'positions' | 'tokens' | 'outputs' | 'speculative' | 'coordinates'>;

/** `topK` is a wish: the result has `ids` if the back end granted it. `chain` is for `Runner.maxChain`. */
export interface Batch extends Rows, Pick<RunRequest, 'topK' | 'chain'>, Partial<Pick<RunRequest, 'input'>> {
  /** By row: what stands in place of the first layer's result, as an image's rows do for a token's embedding. */
  readonly embeddings?: ReadonlyMap<number, Float32Array>;
  /** How many of the rows are prefill. */
  readonly promptRows: number;
  /** The tokens that will be drawn from the result, which count against a limit. */
  readonly draws: number;
  /** Whether to return the last layer's input too, for every row. */
  readonly wantsHidden?: boolean;
  /** Only these of the graph's layers, inclusive. `input` is then for the first, and the result is the last one's. */
  readonly part?: readonly [first: number, last: number];
}

export function everyRow(count: number): Int32Array {
  return new Int32Array(count).map((_, row) => row);
}

/** Positions `start` up to `end` of `tokens` in slot 0, with logits for the last `outputs` of them. */
export function batchOf(tokens: readonly number[], start: number, end: number, outputs: number): Batch {
  const count = end - start;
  return {
    slots: new Int32Array(count),
    positions: Int32Array.from({ length: count }, (_, row) => start + row),
    tokens: Int32Array.from(tokens.slice(start, end)),
    outputs: Int32Array.from({ length: outputs }, (_, index) => count - outputs + index),
    promptRows: start === 0 || outputs < count ? count : 0,
    draws: Math.min(1, outputs),
  };
}

/** Each slot of the rows, with its first position. */
export function startsOf({ slots, positions }: Rows): Map<number, number> {
  const starts = new Map<number, number>();
  for (const [row, slot] of slots.entries()) if (!starts.has(slot)) starts.set(slot, positions[row]);
  return starts;
}

/** A last layer without state is skipped when no row is asked for. */
export function bytesRead(layers: readonly Layer[], rows: Rows): number {
  const skipsLast = rows.outputs.length === 0 && !isStateful(layers[layers.length - 1]);
  return stepBytes(skipsLast ? layers.slice(0, -1) : layers, rows);
}

/** A plugin would refuse these too, and be quarantined for our mistake. */
export function checkBatch(batch: Batch, graph: Graph, session: SessionOptions): void {
  const { slots, positions, tokens, input, part } = batch;
  const { inputWidth } = part ? graph.layers[part[0]] : graph;
  const within = (values: Int32Array, limit: number) => values.every((value) => value >= 0 && value < limit);
  const inRange =
    within(slots, session.slots) &&
    within(positions, graph.causal ? session.context : session.maxRows) &&
    within(tokens, graph.tokenCount || 1);
  if (slots.length > 0 && inRange && (input?.length ?? 0) === slots.length * inputWidth) return;
  const message = 'a batch has no rows, the wrong input, or a slot, position or token out of range; please report this';
  throw new HexlingError('internal', message);
}
