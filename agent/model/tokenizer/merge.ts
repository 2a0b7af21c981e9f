/** The merge loop that both tokenizers share: join the best adjacent pair until none is left, in O(n log n). */
import TinyQueue from 'tinyqueue';

/** How soon `text[start, middle)` joins `text[middle, end)`: lowest first, and Infinity for never. */
export type PairRank = (text: Uint8Array, start: number, middle: number, end: number) => number;

interface Pair {
  readonly rank: number;
  readonly start: number;
  readonly middle: number;
  readonly end: number;
}

const ABSORBED = -1;

/**
 * Starts from single bytes or single UTF-8 characters.
 * Returns the pieces as a chain: the one that starts at `at` ends at `ends[at]`, and the first starts at 0.
 */
export function mergePieces(text: Uint8Array, unit: 'byte' | 'character', rankOf: PairRank): number[] {
  const ends = new Array<number>(text.length);
  const previous = new Array<number>(text.length);
  const heap = new TinyQueue<Pair>([], (a, b) => a.rank - b.rank || a.start - b.start);
  const consider = (start: number, middle: number): void => {
    const rank = rankOf(text, start, middle, ends[middle]);
    if (rank !== Infinity) heap.push({ rank, start, middle, end: ends[middle] });
  };

  for (let start = 0, before = 0; start < text.length; before = start, start = ends[start]) {
    let end = start + 1;
    while (unit === 'character' && end < text.length && (text[end] & 0xc0) === 0x80) end++;
    ends[start] = end;
    previous[start] = before;
    if (start > 0) consider(before, start);
  }
  for (let pair = heap.pop(); pair; pair = heap.pop()) {
    const { start, middle, end } = pair;
    if (ends[start] !== middle || ends[middle] !== end) continue; // A half has since joined another piece.
    ends[start] = end;
    ends[middle] = ABSORBED;
    if (start > 0) consider(previous[start], start);
    if (end < text.length) {
      previous[end] = start;
      consider(start, end);
    }
  }
  return ends;
}
