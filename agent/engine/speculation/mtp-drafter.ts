/**
 * One request's drafts from the MTP block. The block's row for position t takes token t and the model's hidden state
 * at t − 1, and predicts token t + 1. Hidden states are kept here and read by the block only when a draft is due.
 *
 * The block attends over a window. Rotary positions are relative, so the window's first token is given position 0,
 * and a full window starts again from its later half. No kernel has to know.
 */
import { type MtpRunner, normalized } from './mtp-runner.js';

export class MtpDrafter {
  /** The model's hidden states, after its output norm, from position `firstHidden` on. */
  private hidden: Float32Array[] = [];
  private firstHidden = 0;
  /** The model's position of the window's first token. */
  private start = 0;

  constructor(
    private readonly block: MtpRunner,
    private readonly slot: number,
    /** Most positions that the block attends over. */
    readonly window: number,
  ) {
    block.computed.delete(slot);
  }

  /** Takes the last block's output from position `start` on. A gap ends what was known before it. */
  observe(start: number, rows: Float32Array): void {
    const { head } = this.block;
    const known = start - this.firstHidden;
    if (known >= 0 && known <= this.hidden.length) this.hidden.length = known;
    else [this.hidden, this.firstHidden] = [[], start];
    for (let at = 0; at < rows.length; at += head.inputWidth) {
      this.hidden.push(normalized(rows.subarray(at, at + head.inputWidth), head));
    }
    this.firstHidden += this.hidden.splice(0, this.hidden.length - this.window).length;
  }

  /** Whether it has the hidden state from which the last token was drawn. */
  canDraft(sequence: readonly number[]): boolean {
    return this.hidden.length > 0 && this.firstHidden + this.hidden.length === sequence.length - 1;
  }

  /** The likeliest `count` tokens to follow, or fewer after a fault. `count` ≤ window / 2. */
  async draft(sequence: readonly number[], count: number): Promise<number[]> {
    const { block, slot } = this;
    const { length } = sequence;
    const width = block.head.inputWidth;
    const from = Math.min(this.moveWindow(length, count), length - 1);
    const hidden = new Float32Array((length - from) * width);
    for (let position = Math.max(from, 1); position < length; position++) {
      hidden.set(this.hidden[position - 1 - this.firstHidden], (position - from) * width);
    }
    const tokens = Int32Array.from(sequence.slice(from));
    const [slots, positions] = [tokens.map(() => slot), tokens.map((_, row) => from + row - this.start)];
    const draft = await block.guess(
      { slots, positions, tokens, outputs: Int32Array.of(tokens.length - 1) },
      hidden,
      count,
    );
    // The next true rows go over those of the draft.
    if (draft.length === count) block.computed.set(slot, length - this.start);
    else block.computed.delete(slot);
    return draft;
  }

  /** Returns the first position that the block lacks. */
  private moveWindow(length: number, count: number): number {
    const computed = this.block.computed.get(this.slot) ?? 0;
    // Position 0 needs no hidden state: its input is zeros.
    const earliest = this.firstHidden === 0 ? 0 : this.firstHidden + 1;
    const fits = (start: number): boolean => length + count - 1 - start <= this.window;
    if (computed > 0 && this.start + computed >= earliest && fits(this.start)) return this.start + computed;
    this.start = fits(earliest) ? earliest : Math.max(earliest, length - (this.window >> 1));
    return this.start;
  }
}
