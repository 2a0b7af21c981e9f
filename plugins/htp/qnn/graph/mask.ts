/** Which keys each row of an execution sees. */
import type { Span } from '../spans.js';

/** A mask's columns are the first `past` places of a cache, and then the rows themselves unless the cache is shared. */
export interface View {
  readonly cache: 'own' | 'shared' | 'none';
  readonly past: number;
  /** Infinity without one. */
  readonly window: number;
}

export function columnsOf({ cache, past }: View, rows: number): number {
  return cache === 'shared' ? past : past + rows;
}

/** Sets the seen places of a mask of `rows` rows. No real row sees the padding, and each row of that sees one key. */
export function markSeen(
  view: View,
  rows: number,
  { slots, positions, seen }: Span,
  mark: (start: number, end: number) => void,
): void {
  const { cache, past, window } = view;
  const columns = columnsOf(view, rows);
  for (let row = 0, at = 0; row < rows; row++, at += columns) {
    if (row >= slots.length) mark(at + columns - 1, at + columns);
    else if (seen) mark(at, at + seen);
    else if (cache === 'none') mark(at + row - positions[row], at + slots.lastIndexOf(slots[row]) + 1);
    else {
      const oldest = Math.max(0, positions[row] + 1 - window);
      const count = Math.max(0, (cache === 'own' ? positions[0] : positions[row] + 1) - oldest);
      // A graph that reads only the start of a ring is not used once that has wrapped.
      const place = oldest % past;
      mark(at + place, at + Math.min(past, place + count));
      mark(at, at + Math.max(0, place + count - past));
      if (cache === 'own') mark(at + past + Math.max(0, oldest - positions[0]), at + past + row + 1);
    }
  }
}
