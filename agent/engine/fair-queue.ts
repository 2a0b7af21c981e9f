/** Requests that wait, served in rounds: each sender gets one turn a round, however many it has sent. */

interface Waiter {
  readonly sender?: string;
  /** A request that is cancelled or times out gives up its place at once. */
  readonly ended: boolean;
}

export class FairQueue<Item extends Waiter> {
  private entries: { readonly item: Item; readonly round: number; readonly isFirst: boolean }[] = [];
  /** Of the latest request to be served. */
  private round = 0;

  get items(): Item[] {
    this.entries = this.entries.filter(({ item }) => !item.ended);
    return this.entries.map(({ item }) => item);
  }

  add(item: Item): void {
    const own = this.entries.findLast((each) => each.item.sender === item.sender && !each.item.ended);
    const entry = { item, round: 1 + Math.max(this.round, own?.round ?? 0), isFirst: !own };
    // Within a round, a sender with nothing else waiting goes before one that has queued up.
    const goesAfter = ({ round, isFirst }: typeof entry): boolean =>
      round < entry.round || (round === entry.round && (isFirst || !entry.isFirst));
    this.entries.splice(this.entries.findLastIndex(goesAfter) + 1, 0, entry);
  }

  take(): Item | undefined {
    const next = this.items.length > 0 ? this.entries.shift() : undefined;
    this.round = next?.round ?? this.round;
    return next?.item;
  }
}
