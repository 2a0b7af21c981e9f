/** The table from which kernels learn a step's rows. As it is data, steps of one shape have the same commands. */
import type { RunRequest } from '../../agent/backend/backend.js';

/** A slot's rows in a step. */
export interface Span {
  readonly first: number;
  readonly slot: number;
  readonly position: number;
  count: number;
  /** So many of the last may be taken back. */
  speculative: number;
}

export const ENTRY_WORDS = 9;

/** Entry i describes row i, span i, and the i-th of the rows to return. */
export const TABLE = /* wgsl */ `
  struct Span { first: u32, slot: u32, position: u32, count: u32, speculative: u32 }
  struct Entry { slot: u32, position: u32, token: u32, returned: u32, span: Span }
  // A row-wise last layer runs only on rows to return, from number p.chosen - 1 on.
  fn sourceOf(row: u32) -> u32 {
    if (p.chosen == 0) { return row; }
    return table[p.chosen - 1 + row].returned;
  }`;

export function spansOf({ slots, positions, speculative }: RunRequest): Span[] {
  const spans: Span[] = [];
  for (const [row, slot] of slots.entries()) {
    if (slot !== slots[row - 1]) spans.push({ first: row, slot, position: positions[row], count: 0, speculative: 0 });
    spans[spans.length - 1].count++;
    if (speculative?.includes(row)) spans[spans.length - 1].speculative++;
  }
  return spans;
}

export function tableOf(spans: readonly Span[], request?: RunRequest): Uint32Array {
  const table = new Uint32Array(ENTRY_WORDS * (request?.slots.length ?? spans.length));
  request?.slots.forEach((slot, row) => {
    table.set([slot, request.positions[row], request.tokens[row], request.outputs[row] ?? 0], ENTRY_WORDS * row);
  });
  for (const [index, { first, slot, position, count, speculative }] of spans.entries()) {
    table.set([first, slot, position, count, speculative], ENTRY_WORDS * index + 4);
  }
  return table;
}
