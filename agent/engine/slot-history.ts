/** The tokens behind each slot's state, from which that state can be computed again when a back end loses it. */
import { type Rows, rowsOf } from './rows.js';

export class SlotHistory {
  private readonly tokens: number[][];
  /** Slots whose state is not what their tokens say. Each is replayed only if and when it is used again. */
  private readonly stale = new Set<number>();

  /** For slots whose last tokens are speculative: how many are not. */
  private readonly sureLengths = new Map<number, number>();

  constructor(slots: number) {
    this.tokens = Array.from({ length: slots }, () => []);
  }

  /** Forgets what `rows` are about to overwrite, and returns their slots. */
  rewindFor({ slots, positions }: Rows): number[] {
    const touched: number[] = [];
    for (const [row, slot] of slots.entries()) {
      if (row > 0 && slots[row - 1] === slot) continue;
      this.tokens[slot].length = positions[row];
      this.sureLengths.delete(slot);
      touched.push(slot);
    }
    return touched;
  }

  record({ slots, positions, tokens, speculative }: Rows): void {
    for (const [row, slot] of slots.entries()) this.tokens[slot][positions[row]] = tokens[row];
    for (const row of speculative ?? [])
      if (!this.sureLengths.has(slots[row])) this.sureLengths.set(slots[row], positions[row]);
  }

  /** Forgets speculative tokens past `length`, and returns the slot's length. By default it forgets all of them. */
  settle(slot: number, length = this.sureLengths.get(slot)): number {
    this.sureLengths.delete(slot);
    if (length !== undefined) this.tokens[slot].splice(length);
    return this.lengthOf(slot);
  }

  copy(from: number, to: number, length: number): void {
    this.tokens[to] = this.tokens[from].slice(0, length);
    this.stale.delete(to);
  }

  lengthOf(slot: number): number {
    return this.tokens[slot].length;
  }

  /** Cuts `slot` back to its checkpoint. False if that was lost, so that the slot is to be replayed instead. */
  rollBack(slot: number, spare: number): boolean {
    this.tokens[slot].length = this.tokens[spare].length;
    this.tokens[spare] = [];
    if (this.stale.has(spare)) this.stale.add(slot);
    return !this.stale.has(slot);
  }

  markStale(slots: Iterable<number> = this.tokens.keys()): void {
    for (const slot of slots) this.stale.add(slot);
  }

  isStale(slot: number): boolean {
    return this.stale.has(slot);
  }

  /** Whether the slot has state that is worth carrying to another back end. */
  isLive(slot: number): boolean {
    return this.tokens[slot].length > 0 && !this.stale.has(slot);
  }

  /** Brings a stale slot up to date, from position 0: recurrent state cannot be rewound. */
  async refresh(slot: number, chunk: number, run: (rows: Rows) => Promise<unknown>): Promise<void> {
    if (!this.stale.has(slot)) return;
    const tokens = this.tokens[slot];
    for (let start = 0; start < tokens.length; start += chunk) {
      const rows = rowsOf(tokens, start, Math.min(start + chunk, tokens.length), 0);
      await run({ ...rows, slots: rows.slots.fill(slot) });
    }
    this.stale.delete(slot);
  }
}
