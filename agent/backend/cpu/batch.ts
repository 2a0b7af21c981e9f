/** The rows of one run, and what they may be. */
import { HexlingError } from '../../errors.js';
import { MAX_SPECULATIVE_ROWS, type RunRequest, type SessionOptions } from '../backend.js';

/** Adjacent rows of one slot. */
export interface Sequence {
  readonly slot: number;
  readonly row: number;
  readonly position: number;
  count: number;
  /** Of its rows, at the end. */
  speculative: number;
}

export interface Batch extends Pick<RunRequest, 'slots' | 'positions' | 'tokens'> {
  readonly count: number;
  readonly sequences: readonly Sequence[];
}

export function batchOf(rows: Pick<RunRequest, 'slots' | 'positions' | 'tokens' | 'speculative'>): Batch {
  const { slots, positions, tokens, speculative } = rows;
  const sequences: Sequence[] = [];
  slots.forEach((slot, row) => {
    if (sequences.at(-1)?.slot !== slot)
      sequences.push({ slot, row, position: positions[row], count: 0, speculative: 0 });
    const sequence = sequences[sequences.length - 1];
    sequence.count++;
    if (speculative?.includes(row)) sequence.speculative++;
  });
  return { slots, positions, tokens, count: slots.length, sequences };
}

export function pickRows({ slots, positions, tokens }: Batch, rows: Int32Array): Batch {
  const pick = (values: Int32Array): Int32Array => rows.map((row) => values[row]);
  return batchOf({ slots: pick(slots), positions: pick(positions), tokens: pick(tokens) });
}

export function insist(condition: boolean, complaint: string): asserts condition {
  if (!condition) throw new HexlingError('backend_failed', `cpu: ${complaint}`);
}

export function checkRange(what: string, value: number, least: number, most: number): void {
  const fits = Number.isInteger(value) && value >= least && value <= most;
  if (!fits) insist(false, `${what} ${value} is outside ${least} to ${most}`);
}

/** The kernels check nothing, and a row out of range would overwrite its neighbours. */
export function checkRows(request: RunRequest, session: SessionOptions): void {
  const { count, sequences, positions } = batchOf(request);
  checkRange('row count', count, 1, session.maxRows);
  insist(positions.length === count, 'every row needs a slot and a position');
  insist(new Set(sequences.map(({ slot }) => slot)).size === sequences.length, "a slot's rows must be adjacent");
  const lastRows: number[] = [];
  for (const { slot, row, position, count: length, speculative } of sequences) {
    checkRange('slot', slot, 0, session.slots - 1);
    checkRange('position', position, 0, session.context - length);
    const consecutive = positions.subarray(row, row + length).every((each, index) => each === position + index);
    insist(consecutive, "a slot's positions must be consecutive");
    checkRange('speculative row count', speculative, 0, Math.min(length - 1, MAX_SPECULATIVE_ROWS));
    for (let last = row + length - speculative; last < row + length; last++) lastRows.push(last);
  }
  insist(lastRows.join() === (request.speculative?.join() ?? ''), "speculative rows must be the last of their slot's");
  request.outputs.forEach((row, index) => {
    checkRange('output row', row, index > 0 ? request.outputs[index - 1] + 1 : 0, count - 1);
  });
}
