/**
 * One request's drafts from the MTP block. The block's row for position t takes token t and the model's hidden state
 * at t − 1, and predicts token t + 1. Hidden states are kept here and read by the block only when a draft is due.
 *
 * The block attends over a window. Rotary positions are relative, so the window's first token is given position 0,
 * and a full window starts again from its later half. No kernel has to know.
 */
import type { RmsNormOp } from '../../model/ops.js';
import { type DraftLayers, type DraftSession, type Guess, normOf } from './draft-layers.js';

function normalized(row: Float32Array, { gain, epsilon }: RmsNormOp): Float32Array {
  let squares = 0;
  for (let index = 0; index < row.length; index++) squares += row[index] * row[index];
  const scale = 1 / Math.sqrt(squares / row.length + epsilon);
  const result = new Float32Array(row.length);
  for (let index = 0; index < row.length; index++) result[index] = row[index] * scale * gain[index];
  return result;
}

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
      this.hidden.push(normalized(rows.subarray(at, at + width), normOf(layers[layers.length - 1])));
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
      let guess = await this.catchUp(session, sequence, count);
      const tokens = [guess.token];
      while (tokens.length < count) {
        const hidden = normalized(guess.output, normOf(this.layers.model.mtp.head));
        guess = await this.read(session, sequence.length + tokens.length - 1, [guess.token], hidden);
        tokens.push(guess.token);
      }
      return tokens;
    });
  }

  /** Has the block read the true rows that it lacks, over those of earlier drafts. */
  private async catchUp(session: DraftSession, sequence: readonly number[], count: number): Promise<Guess> {
    const { length } = sequence;
    const { width } = this.layers.model;
    // Position 0 needs no hidden state: its input is zeros.
    const earliest = this.firstHidden === 0 ? 0 : this.firstHidden + 1;
    const fits = (start: number): boolean => length + count - 1 - start <= this.window;
    if (this.cache.loads !== session.loads || this.cache.end < earliest || !fits(this.cache.start)) {
      const start = fits(earliest) ? earliest : Math.max(earliest, length - (this.window >> 1));
      this.cache = { start, end: start, loads: session.loads };
    }
    const from = Math.min(this.cache.end, length - 1);
    const hidden = new Float32Array((length - from) * width);
    for (let position = Math.max(from, 1); position < length; position++) {
      hidden.set(this.hidden[position - 1 - this.firstHidden], (position - from) * width);
    }
    const guess = await this.read(session, from, sequence.slice(from), hidden);
    this.cache.end = length;
    return guess;
  }

  private read(session: DraftSession, from: number, tokens: number[], hidden: Float32Array): Promise<Guess> {
    const rows = {
      slots: new Int32Array(tokens.length).fill(this.slot),
      positions: Int32Array.from(tokens, (_, row) => from + row - this.cache.start),
      tokens: Int32Array.from(tokens),
      outputs: Int32Array.of(tokens.length - 1),
    };
    return session.read(rows, hidden);
  }
}
