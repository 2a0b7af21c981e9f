/** Spends a budget of bytes where it removes the most error. */

export interface Choice {
  readonly bytes: number;
  readonly cost: number;
}

/**
 * One choice from each list, within `spareBytes` more than the smallest of each. Greedy by cost removed per byte, which is
 * optimal until the first step that does not fit; smaller steps then use up the rest.
 */
export function allocate<T extends Choice>(lists: readonly (readonly T[])[], spareBytes: number): T[] {
  const chosen = lists.map((list) => list.toSorted((a, b) => a.bytes - b.bytes || a.cost - b.cost)[0]);
  for (let spare = spareBytes; ; ) {
    let best: { index: number; choice: T; rate: number } | undefined;
    for (const [index, list] of lists.entries()) {
      for (const choice of list) {
        const extra = choice.bytes - chosen[index].bytes;
        const rate = (chosen[index].cost - choice.cost) / extra;
        if (extra > 0 && extra <= spare && rate > (best?.rate ?? 0)) best = { index, choice, rate };
      }
    }
    if (!best) return chosen;
    spare -= best.choice.bytes - chosen[best.index].bytes;
    chosen[best.index] = best.choice;
  }
}
