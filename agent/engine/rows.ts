/** Describes a run of one sequence's tokens to the pipeline. */
import type { RunRequest, SessionOptions } from '../backend/backend.js';
import { HexlingError } from '../errors.js';

export type Rows = Pick<RunRequest, 'slots' | 'positions' | 'tokens' | 'outputs' | 'speculative'>;

/** Positions `start` up to `end` of `sequence` in slot 0, with logits for the last `outputs` of them. */
export function rowsOf(sequence: readonly number[], start: number, end: number, outputs: number): Rows {
  const count = end - start;
  return {
    slots: new Int32Array(count),
    positions: Int32Array.from({ length: count }, (_, row) => start + row),
    tokens: Int32Array.from(sequence.slice(start, end)),
    outputs: Int32Array.from({ length: outputs }, (_, index) => count - outputs + index),
  };
}

/** Each sequence that is given logits draws one token from them. */
export function tokensOf({ slots, outputs }: Rows): number {
  return new Set(outputs.map((row) => slots[row])).size;
}

/** A plugin would refuse these too, and be quarantined for our mistake. */
export function checkRows({ slots, positions, tokens }: Rows, session: SessionOptions, vocabSize: number): void {
  const within = (values: Int32Array, limit: number) => values.every((value) => value >= 0 && value < limit);
  const fits = within(slots, session.slots) && within(positions, session.context) && within(tokens, vocabSize);
  if (slots.length > 0 && fits) return;
  const message = 'a step has no rows, or a slot, position or token out of range; please report this';
  throw new HexlingError('internal', message);
}
