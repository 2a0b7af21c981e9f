/**
 * A model's slots: who holds each, which inputs its state stands for, and how many of them are computed. An idle slot
 * keeps its state, so this is also the prefix cache. It only decides: the scheduler has the state copied.
 */
import type { SlotLengths } from '../runtime/layer-mover.js';

/** A shorter run of tokens is not worth a slot of its own. */
const WORTH_KEEPING = 32;
/** A prefix that requests share outlives ordinary entries by this many turnovers of the slots. */
const SHARED_TURNOVERS = 4;
/** Prompts that share a document inside one message mostly part within this many tokens of their end. */
const TYPICAL_QUESTION = 64;

/** Tokens that stand for an image. They are the same for every image, so its key tells two apart. */
export interface MediaSpan {
  readonly start: number;
  readonly end: number;
  readonly key: string;
}

export interface Inputs {
  /** Only ever appended to, so slots can share the array. */
  readonly tokens: readonly number[];
  /** The lengths at which a message ends, ascending. The last is the prompt's own. */
  readonly messageEnds: readonly number[];
  /** Ascending. */
  readonly media?: readonly MediaSpan[];
  /** Inputs with different keys share nothing. */
  readonly cacheKey?: string;
}

/** Where a state that cannot be cut back is put aside, as later prompts may part from this one there. */
interface SnapshotPoint {
  readonly length: number;
  /** Whether other conversations are likely to begin with it too. */
  readonly shared: boolean;
}

const NO_INPUTS: Inputs = { tokens: [], messageEnds: [] };

/**
 * How much of `length` common tokens another request may use. What is reused shows in `cached_tokens` and in the time.
 * If that could be part of a message, a sender could guess another's text token by token. An image cannot be guessed
 * in pieces, so its end counts like a message's.
 */
function shareable({ messageEnds, media = [], cacheKey }: Inputs, length: number): number {
  if (cacheKey !== undefined) return length;
  return Math.max(
    messageEnds.findLast((end) => end <= length) ?? 0,
    media.findLast(({ end }) => end <= length)?.end ?? 0,
  );
}

/** Where the first image starts that only one of the two has. */
function partingOfMedia({ media: ours = [] }: Inputs, { media: theirs = [] }: Inputs): number {
  let same = 0;
  while (same < ours.length && ours[same].key === theirs[same]?.key && ours[same].start === theirs[same].start) same++;
  return Math.min(ours[same]?.start ?? Infinity, theirs[same]?.start ?? Infinity);
}

export class Slot {
  inputs = NO_INPUTS;
  /** The leading inputs that its state covers. */
  computed = 0;
  busy = false;
  /** Some of it was computed before layers moved, so a fresh run would give other bits. It serves nobody else. */
  outdated = false;
  /** A recurrent state that was put aside for others, and is not to be continued in place. */
  snapshot = false;
  /** Those not yet taken, ascending. */
  snapshotPoints: SnapshotPoint[] = [];
  /** The idle slot with the lowest rank is overwritten first. */
  rank = 0;

  constructor(readonly id: number) {}

  /** How many leading tokens of `other` it may stand for. */
  common(other: Inputs): number {
    const { inputs } = this;
    if (this.outdated || inputs.cacheKey !== other.cacheKey) return 0;
    const most = Math.min(this.computed, partingOfMedia(inputs, other));
    let count = 0;
    while (count < most && inputs.tokens[count] === other.tokens[count]) count++;
    // The last token is always read, for its logits.
    return Math.min(shareable(inputs, count), other.tokens.length - 1);
  }
}

export interface Claim {
  readonly slot: Slot;
  /** Holds the state of the first `reused` tokens. It may be `slot` itself. */
  readonly source: Slot;
  readonly reused: number;
}

export interface KvCacheOptions {
  readonly slots: number;
  /** A recurrent state cannot be cut back, so it serves only prompts that begin with all of its tokens. */
  readonly recurrent: boolean;
  /** Nor can a window's, from this many tokens on. */
  readonly window?: number;
  readonly prefixReuse: boolean;
}

/** `seenBefore` tokens were an earlier request's too, but its recurrent state had run past them. */
function snapshotPoints(inputs: Inputs, reused: number, seenBefore: number): SnapshotPoint[] {
  const { tokens, messageEnds } = inputs;
  const byValue: SnapshotPoint[] = [
    { length: seenBefore, shared: true },
    // The next question may be about the same picture.
    { length: inputs.media?.at(-1)?.end ?? 0, shared: false },
    // The system prompt.
    { length: messageEnds[0], shared: true },
    // A template may write the coming answer differently once it is history.
    { length: messageEnds.at(-2) ?? 0, shared: false },
    { length: tokens.length - TYPICAL_QUESTION, shared: false },
  ];
  const points: SnapshotPoint[] = [];
  for (const point of byValue.filter(({ length }) => shareable(inputs, length) === length)) {
    const isNew = points.every(({ length }) => Math.abs(length - point.length) >= WORTH_KEEPING);
    // The one that is reused is passed over, unless a fault makes the slot start again.
    const isWorthIt = point.length >= (point.length === reused ? 0 : reused) + WORTH_KEEPING;
    if (isNew && isWorthIt && point.length < tokens.length) points.push(point);
  }
  return points.sort((a, b) => a.length - b.length);
}

export class KvCache implements SlotLengths {
  /** Slots from this number on are left alone once they are idle. */
  limit = Number.POSITIVE_INFINITY;
  private readonly slots: Slot[];
  private clock = 0;

  constructor(readonly options: KvCacheOptions) {
    this.slots = Array.from({ length: options.slots }, (_, id) => new Slot(id));
  }

  get size(): number {
    return Math.min(this.slots.length, this.limit);
  }

  get keptTokens(): number {
    return this.idle().reduce((sum, slot) => sum + slot.computed, 0);
  }

  computed(slot: number): number {
    return this.slots[slot].computed;
  }

  lose(slot: number): void {
    Object.assign(this.slots[slot], { computed: 0, outdated: false });
  }

  outdate(): void {
    for (const slot of this.slots) {
      if (!slot.busy) slot.computed = 0;
      slot.outdated = slot.computed > 0;
    }
  }

  /** An empty slot for a request, and the longest prefix that it need not read. There must be an idle slot. */
  claim(inputs: Inputs): Claim {
    const { recurrent, window = Number.POSITIVE_INFINITY, prefixReuse } = this.options;
    const finalFrom = recurrent ? 0 : window;
    this.clock++;
    let [source, reused, seenBefore] = [this.victim() as Slot, 0, 0];
    for (const slot of prefixReuse ? this.slots.slice(0, this.limit) : []) {
      const common = slot.common(inputs);
      const usable = slot.computed >= finalFrom && common < slot.computed ? 0 : common;
      if (usable > reused) [source, reused] = [slot, usable];
      seenBefore = Math.max(seenBefore, common);
    }
    const losesLittle = reused > 0 && !source.snapshot && source.computed - reused < Math.min(WORTH_KEEPING, reused);
    if (reused >= WORTH_KEEPING && source.snapshot) source.rank = this.sharedRank();
    const slot = this.take(losesLittle && !source.busy ? source : (this.victim() as Slot), inputs);
    if (Number.isFinite(finalFrom) && prefixReuse && this.size > 1)
      slot.snapshotPoints = snapshotPoints(inputs, reused, seenBefore);
    return { slot, source, reused };
  }

  /** An empty slot for a checkpoint, if one is idle. A shared prefix in the last one saves more than a draft. */
  borrow(): Slot | undefined {
    const slot = this.victim();
    if (!slot || (this.idle().length === 1 && slot.computed > 0 && slot.rank > this.clock)) return undefined;
    return this.take(slot, NO_INPUTS);
  }

  /** An empty slot for a snapshot of `slot`, if one is due and an idle slot holds something less valuable. */
  borrowForSnapshot(slot: Slot): Slot | undefined {
    const point = slot.snapshotPoints.find(({ length }) => length === slot.computed);
    slot.snapshotPoints = slot.snapshotPoints.filter((each) => each !== point);
    const rank = point?.shared ? this.sharedRank() : this.clock;
    const victim = point && !slot.outdated ? this.victim() : undefined;
    if (!victim || (victim.computed > 0 && victim.rank >= rank)) return undefined;
    return Object.assign(this.take(victim, slot.inputs), { snapshot: true, rank });
  }

  release(slot: Slot): void {
    const { inputs, computed } = slot;
    slot.busy = false;
    if (!slot.snapshot) slot.rank = this.clock;
    // An answer is a message too.
    if (computed > (inputs.messageEnds.at(-1) ?? 0))
      slot.inputs = { ...inputs, messageEnds: [...inputs.messageEnds, computed] };
    if (slot.outdated || !this.options.prefixReuse) this.lose(slot.id);
  }

  private take(slot: Slot, inputs: Inputs): Slot {
    return Object.assign(slot, { inputs, computed: 0, busy: true, snapshot: false, snapshotPoints: [] });
  }

  private idle(): Slot[] {
    return this.slots.slice(0, this.limit).filter(({ busy }) => !busy);
  }

  private sharedRank(): number {
    return this.clock + SHARED_TURNOVERS * this.slots.length;
  }

  /** Among those that hold next to nothing, the first: on the CPU, a slot that is never used takes no memory. */
  private victim(): Slot | undefined {
    const idle = this.idle();
    return idle.find((slot) => slot.computed < WORTH_KEEPING) ?? idle.sort((a, b) => a.rank - b.rank)[0];
  }
}
