/** Cuts a run into what one execution takes. */
import type { RunRequest } from '../../../agent/backend/backend.js';
import { AXES } from '../../../agent/model/ops.js';
import { CHUNK_ROWS } from './graph/shapes.js';

/** Rows of a run. `outputs` count from the first of them. */
export interface Span extends Pick<RunRequest, 'slots' | 'positions' | 'coordinates' | 'input' | 'side' | 'outputs'> {
  /** In a staged pass: every row sees so many cached positions, later ones too. */
  readonly seen?: number;
}

/** Under `sequencesApart` a chunk has rows of one slot. Under `firstApart`, a row at position 0 is alone. */
export function chunksOf(
  { slots, positions, coordinates, input, side, outputs }: Span,
  sequencesApart: boolean,
  firstApart: boolean,
  mostRows = CHUNK_ROWS,
): Span[] {
  const [width, sideWidth] = [input.length / slots.length, (side?.length ?? 0) / slots.length];
  const chunks: Span[] = [];
  for (let start = 0, end = 1; start < slots.length; start = end++) {
    const most = firstApart && positions[start] === 0 ? 1 : mostRows;
    while (end < slots.length && end - start < most && !(sequencesApart && slots[end] !== slots[start])) end++;
    chunks.push({
      slots: slots.subarray(start, end),
      positions: positions.subarray(start, end),
      coordinates: coordinates?.subarray(start * AXES, end * AXES),
      input: input.subarray(start * width, end * width),
      side: side?.subarray(start * sideWidth, end * sideWidth),
      outputs: outputs.filter((row) => row >= start && row < end).map((row) => row - start),
    });
  }
  return chunks;
}
