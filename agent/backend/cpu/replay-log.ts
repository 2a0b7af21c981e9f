/**
 * How a recurrent stage takes speculative rows back. Its state stays where it was before them: they run on a copy, and a
 * replay log keeps their inputs. The slot's next run first replays those that lie before its own position, through the
 * same kernel, so the state has the same bits as if they had been certain.
 *
 * A slot holds the state, then a mark for each task, then the replay log's entries. A mark is the position of the first
 * entry, or 0 when there is none. Tasks share nothing.
 */
import type { ConvOp, DeltaOp } from '../../model/ops.js';
import { MAX_SPECULATIVE_ROWS } from '../backend.js';
import type { Sequence } from './batch.js';
import { rowStride } from './formats.js';

export const CHANNELS_PER_TASK = 1024;

/** Offsets within a slot, and sizes, in bytes. */
export interface ReplayLayout {
  readonly tasks: number;
  readonly stateBytes: number;
  readonly entries: number;
  /** One row's inputs, for all tasks. */
  readonly entryBytes: number;
  readonly slotBytes: number;
  /** What a thread needs for a copy of one task's state, and beside it. */
  readonly threadBytes: number;
}

/** A head's part of an entry: its key, its value, and then its decay and strength. */
export function deltaEntryBytes({ headSize }: DeltaOp): number {
  return 2 * rowStride(headSize) + rowStride(2);
}

/** The kernel's three vectors, then the output of a replayed row. */
export function deltaVectorsBytes({ headSize }: DeltaOp): number {
  return 4 * rowStride(headSize);
}

function layoutOf(tasks: number, stateBytes: number, entryBytes: number, threadBytes: number): ReplayLayout {
  const entries = stateBytes + rowStride(tasks);
  return {
    tasks,
    stateBytes,
    entries,
    entryBytes,
    threadBytes,
    slotBytes: entries + MAX_SPECULATIVE_ROWS * entryBytes,
  };
}

export function replayLayout(op: ConvOp | DeltaOp): ReplayLayout {
  if (op.op === 'conv') {
    const channels = op.kernel.length / op.taps;
    const row = rowStride(channels);
    return layoutOf(Math.ceil(channels / CHANNELS_PER_TASK), (op.taps - 1) * row, row, op.taps * row);
  }
  const { valueHeads, headSize } = op;
  const matrix = headSize * rowStride(headSize);
  return layoutOf(valueHeads, valueHeads * matrix, valueHeads * deltaEntryBytes(op), deltaVectorsBytes(op) + matrix);
}

/** One task's part of one slot's state. Entries are given by their address. */
export interface Recurrence {
  clear(): void;
  /** From now on, rows change a copy of the state. */
  branch(): void;
  advance(row: number): void;
  record(row: number, entry: number): void;
  replay(entry: number): void;
}

/** Takes one task through a sequence, in the slot at address `slot`. */
export function followSequence(
  recurrence: Recurrence,
  { row: first, position, count, speculative }: Sequence,
  words: Int32Array,
  { stateBytes, entries, entryBytes }: ReplayLayout,
  slot: number,
  task: number,
): void {
  const markAt = (slot + stateBytes) / 4 + task;
  const entry = (index: number): number => slot + entries + index * entryBytes;
  if (position === 0) recurrence.clear();
  const replayed = position > 0 && words[markAt] > 0 ? Math.min(position - words[markAt], MAX_SPECULATIVE_ROWS) : 0;
  for (let index = 0; index < replayed; index++) recurrence.replay(entry(index));

  const sure = count - speculative;
  words[markAt] = speculative > 0 ? position + sure : 0;
  for (let index = 0; index < count; index++) {
    if (index === sure) recurrence.branch();
    if (index >= sure) recurrence.record(first + index, entry(index - sure));
    recurrence.advance(first + index);
  }
}
