/**
 * One request's drafts from the MTP block. The block's row for position t takes token t and the model's hidden state
 * at t − 1, and predicts token t + 1. Hidden states are kept here and read by the block only when a draft is due.
 *
 * The block attends over a window. Rotary positions are relative, so the window's first token is given position 0,
 * and a full window starts again from its later half. No kernel has to know.
 */
import type { Rows } from '../rows.js';
import { type DraftLayers, normalized } from './draft-layers.js';

export class MtpDrafter {
  /** The model's hidden states, after its output norm, from position `firstHidden` on. */
  private hidden: Float32Array[] = [];
  private firstHidden = 0;
  /** The block's cache holds the positions from `start` up to `end`, if it has not been loaded anew since. */
  private cache = { start: 0, end: 0, loads: -1 };

  constructor(
    private readonly layers: DraftLayers,
    private readonly slot: number,
    /** Most positions that the block attends over. */
    readonly window: number,
  ) {}

  /** Takes the last block's output from position `start` on. A gap ends what was known before it. */
  observe(start: number, rows: Float32Array): void {
    const { layers, width } = this.layers.model;
    const known = start - this.firstHidden;
    if (known >= 0 && known <= this.hidden.length) this.hidden.length = known;
    else [this.hidden, this.firstHidden] = [[], start];
    for (let at = 0; at < rows.length; at += width) {
      this.hidden.push(normalized(rows.subarray(at, at + width), layers[layers.length - 1]));
    }
    this.firstHidden += this.hidden.splice(0, this.hidden.length - this.window).length;
  }

  /** Whether it has the hidden state from which the last token was drawn. */
  canDraft(sequence: readonly number[]): boolean {
    return this.hidden.length > 0 && this.firstHidden + this.hidden.length === sequence.length - 1;
  }

  /** The likeliest `count` tokens to follow, each fed back with the block's own output. `count` ≤ window / 2. */
  draft(sequence: readonly number[], count: number): Promise<number[]> {
    return this.layers.use(async (session) => {
      const { rows, hidden } = this.unread(sequence, count, session.loads);
      const tokens = await session.guess(rows, hidden, count);
      this.cache.end = sequence.length;
      return tokens;
    });
  }

  /** The true rows that the block lacks. They go over those of earlier drafts. */
  private unread(sequence: readonly number[], count: number, loads: number): { rows: Rows; hidden: Float32Array } {
    const { length } = sequence;
    const { width } = this.layers.model;
    // Position 0 needs no hidden state: its input is zeros.
    const earliest = this.firstHidden === 0 ? 0 : this.firstHidden + 1;
    const fits = (start: number): boolean => length + count - 1 - start <= this.window;
    if (this.cache.loads !== loads || this.cache.end < earliest || !fits(this.cache.start)) {
      const start = fits(earliest) ? earliest : Math.max(earliest, length - (this.window >> 1));
      this.cache = { start, end: start, loads };
    }
    const from = Math.min(this.cache.end, length - 1);
    const hidden = new Float32Array((length - from) * width);
    for (let position = Math.max(from, 1); position < length; position++) {
      hidden.set(this.hidden[position - 1 - this.firstHidden], (position - from) * width);
    }
    const tokens = Int32Array.from(sequence.slice(from));
    const slots = tokens.map(() => this.slot);
    const positions = tokens.map((_, row) => from + row - this.cache.start);
    return { rows: { slots, positions, tokens, outputs: Int32Array.of(tokens.length - 1) }, hidden };
  }
}
