/**
 * The tokens that a step runs for each sequence. A prefill chunk, a decode step and the check of a draft are the same
 * thing: the tokens that are not computed yet, and logits for the last of them.
 */
import type { RunOutput } from '../backend/backend.js';
import type { Batch } from '../runtime/batch.js';
import type { Slot } from './kv-cache.js';
import { logitRow } from './logits.js';
import type { Sequence } from './sequence.js';

/** One sequence's rows: its tokens from `start` up to `end`, then its draft. */
export interface Scheduled {
  readonly sequence: Sequence;
  readonly slot: Slot;
  readonly start: number;
  readonly end: number;
  readonly draft: readonly number[];
  /** Keeps the recurrent state from before the step, in case the draft is wrong. Without, its rows are speculative. */
  readonly checkpoint?: Slot;
  /** Takes the last block's output for the rows that turn out to be true. */
  readonly onHidden?: (start: number, rows: Float32Array) => void;
}

export function rowCount({ start, end, draft }: Scheduled): number {
  return end - start + draft.length;
}

function outputCount({ sequence, end, draft }: Scheduled): number {
  return end === sequence.tokens.length ? 1 + draft.length : 0;
}

/** What images add to a batch. Text beside them has three equal coordinates. */
function imageRows(scheduled: readonly Scheduled[]): Pick<Batch, 'embeddings' | 'coordinates'> {
  if (!scheduled.some(({ sequence }) => sequence.images)) return {};
  const embeddings = new Map<number, Float32Array>();
  const coordinates: number[][] = [];
  for (const each of scheduled) {
    const { images } = each.sequence;
    for (let index = each.start; index < each.start + rowCount(each); index++) {
      const embedding = images?.embeddingAt(index);
      if (embedding) embeddings.set(coordinates.length, embedding);
      coordinates.push(images?.coordinatesAt(index) ?? [index, index, index]);
    }
  }
  const hasGrid = scheduled.some(({ sequence }) => sequence.images?.hasGrid);
  return {
    ...(embeddings.size > 0 && { embeddings }),
    ...(hasGrid && { coordinates: Int32Array.from(coordinates.flat()) }),
  };
}

export function toBatch(scheduled: readonly Scheduled[], prefill?: Scheduled): Batch {
  const [slots, positions, tokens, outputs, speculative]: number[][] = [[], [], [], [], []];
  const drawing = scheduled.filter((each) => outputCount(each) > 0);
  for (const each of scheduled) {
    const { sequence, slot, start, end, draft, checkpoint } = each;
    for (const [index, token] of [...sequence.tokens.slice(start, end), ...draft].entries()) {
      slots.push(slot.id);
      positions.push(start + index);
      tokens.push(token);
    }
    for (let row = tokens.length - outputCount(each); row < tokens.length; row++) outputs.push(row);
    if (!checkpoint) speculative.push(...outputs.slice(outputs.length - draft.length));
  }
  return {
    slots: Int32Array.from(slots),
    positions: Int32Array.from(positions),
    tokens: Int32Array.from(tokens),
    outputs: Int32Array.from(outputs),
    speculative: Int32Array.from(speculative),
    ...imageRows(scheduled),
    promptRows: prefill ? rowCount(prefill) : 0,
    draws: drawing.length,
    topK: Math.max(0, ...drawing.map((each) => each.sequence.topKFor(outputCount(each)))),
    wantsHidden: scheduled.some(({ onHidden }) => onHidden),
  };
}

/**
 * Extends each answer from the batch's result, and returns the tokens that each got. Every token is drawn from the
 * model's own logits. A draft only decides whether the next row follows the right token, so it cannot change an answer.
 */
export async function drawTokens(
  scheduled: readonly Scheduled[],
  batch: Batch,
  result: RunOutput,
): Promise<number[][]> {
  const { hidden = new Float32Array(0) } = result;
  const width = hidden.length / batch.slots.length;
  const drawn: number[][] = [];
  let [firstRow, firstOutput] = [0, 0];
  for (const each of scheduled) {
    const { sequence, start, end, draft } = each;
    const [outputs, before] = [outputCount(each), sequence.tokens.length];
    sequence.drafted += draft.length;
    for (let row = 0; row < outputs; row++) {
      const logits = () => logitRow(result, firstOutput + row, batch.outputs.length);
      if (!(await sequence.advance(logits, draft[row]))) break;
    }
    drawn.push(sequence.tokens.slice(before));
    const trueRows = end - start + Math.max(0, sequence.tokens.length - before - 1);
    each.onHidden?.(start, hidden.subarray(firstRow * width, (firstRow + trueRows) * width));
    firstRow += rowCount(each);
    firstOutput += outputs;
  }
  return drawn;
}
