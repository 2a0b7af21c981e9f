/** A vocabulary in the order of its bytes, so that tokens with a common beginning are tried against a grammar once. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Tokenizer } from '../../model/tokenizer/tokenizer.js';
import { type Expression, type Grammar, NOTHING, TooComplex } from './expression.js';

export type Spellings = Pick<Tokenizer, 'size' | 'bytesOf' | 'endsTurn'>;

/** The event loop gets a turn after this many tokens, or this many of a grammar's steps: a few milliseconds. */
const TOKENS_PER_TURN = 4096;
const WORK_PER_TURN = 10_000;
const MOST_WORK_PER_MASK = 2_000_000;

/**
 * Most tokens are plain: letters, digits and spaces. They are sliced by length, and a state that takes any plain text
 * of a slice's length, as a string does, takes the whole slice without a walk.
 */
const PLAIN = [...Array(128).keys()].filter((byte) => /[\w ]/.test(String.fromCharCode(byte)));
const IS_PLAIN = Uint8Array.from({ length: 256 }, (_, byte) => Number(PLAIN.includes(byte)));
const SLICE_LENGTHS = [4, 8, 16];
/** If plain texts of one length lead to more states than this, the walk is left to find out. */
const MOST_STATES = 48;

export function allow(mask: Uint32Array, id: number): void {
  mask[id >>> 5] |= 1 << id;
}

interface Slice {
  /** Of its longest token, if they are plain. */
  readonly length: number;
  readonly mask: Uint32Array;
  readonly ids: Uint32Array;
  /** How many leading bytes each token has in common with the one before. */
  readonly shared: Uint32Array;
  /** The other bytes of the token at `i` are `tails` from `offsets[i]` to `offsets[i + 1]`. */
  readonly tails: Uint8Array;
  readonly offsets: Uint32Array;
  /** Where the tokens that begin with each byte end. */
  readonly ends: Uint32Array;
}

/** `groups` are by the first two bytes, so that no one sort takes long. */
async function sliceOf(tokenizer: Spellings, groups: Map<number, number[]>, length: number): Promise<Slice> {
  const size = [...groups.values()].reduce((sum, group) => sum + group.length, 0);
  const [ids, shared, offsets] = [new Uint32Array(size), new Uint32Array(size), new Uint32Array(size + 1)];
  const [mask, ends] = [new Uint32Array(Math.ceil(tokenizer.size / 32)), new Uint32Array(256)];
  const tails: number[] = [];
  let previous: Uint8Array = new Uint8Array(0);
  let count = 0;
  for (const key of Uint16Array.from(groups.keys()).sort()) {
    const tokens = (groups.get(key) as number[]).map((id) => ({ id, bytes: tokenizer.bytesOf(id) }));
    for (const { id, bytes } of tokens.sort((a, b) => compare(a.bytes, b.bytes))) {
      shared[count] = commonLength(previous, bytes);
      for (let at = shared[count]; at < bytes.length; at++) tails.push(bytes[at]);
      ids[count++] = id;
      offsets[count] = tails.length;
      ends[bytes[0]] = count;
      allow(mask, id);
      previous = bytes;
      if (count % (TOKENS_PER_TURN / 2) === 0) await nextTurn();
    }
  }
  return { length, mask, ids, shared, tails: Uint8Array.from(tails), offsets, ends };
}

export class TokenIndex {
  private constructor(
    private readonly slices: readonly Slice[],
    readonly endsOfTurn: readonly number[],
  ) {}

  static async build(tokenizer: Spellings): Promise<TokenIndex> {
    const endsOfTurn: number[] = [];
    const lengths = [...SLICE_LENGTHS, Infinity];
    const groups = lengths.map(() => new Map<number, number[]>());
    for (let id = 0; id < tokenizer.size; id++) {
      if (id % TOKENS_PER_TURN === 0) await nextTurn();
      const bytes = tokenizer.bytesOf(id);
      if (tokenizer.endsTurn(id)) endsOfTurn.push(id);
      else if (bytes.length > 0) {
        const length = bytes.every((byte) => IS_PLAIN[byte]) ? bytes.length : Infinity;
        const [slice, key] = [groups[lengths.findIndex((most) => length <= most)], bytes[0] * 256 + (bytes[1] ?? 0)];
        if (!slice.get(key)?.push(id)) slice.set(key, [id]);
      }
    }
    const slices: Slice[] = [];
    for (const [index, length] of lengths.entries()) slices.push(await sliceOf(tokenizer, groups[index], length));
    return new TokenIndex(slices, endsOfTurn);
  }

  /** A bit for each token that prints something that may follow `state`; if `direct`, on no detour. */
  async allowedAfter(grammar: Grammar, state: Expression, direct = false): Promise<Uint32Array> {
    const walk = new Walk(grammar, state, direct, this.slices[0].mask.length);
    let [states, room] = [[state], 0];
    for (const slice of this.slices) {
      for (; states.length > 0 && room < slice.length && slice.length < Infinity; room++) {
        states = walk.afterAnyPlain(states);
        if (walk.isTurnOver) await walk.pause();
      }
      if (states.length > 0 && room === slice.length) walk.takeWhole(slice);
      else
        for (let at = walk.through(slice, 0); at < slice.ids.length; at = walk.through(slice, at)) await walk.pause();
    }
    return walk.mask;
  }
}

/** The making of one mask. */
class Walk {
  readonly mask: Uint32Array;
  /** After each leading byte of the last token that was tried. `depth` of those bytes were allowed. */
  private readonly states: Expression[];
  private depth = 0;
  private work = 0;
  private turnEnds = WORK_PER_TURN;

  constructor(
    private readonly grammar: Grammar,
    start: Expression,
    private readonly direct: boolean,
    words: number,
  ) {
    this.states = [start];
    this.mask = new Uint32Array(words);
  }

  get isTurnOver(): boolean {
    return this.work >= this.turnEnds;
  }

  async pause(): Promise<void> {
    if (this.work > MOST_WORK_PER_MASK) throw new TooComplex();
    await nextTurn();
    this.turnEnds = this.work + WORK_PER_TURN;
  }

  /** The states after one more plain byte, or none if some such byte is not allowed. */
  afterAnyPlain(states: readonly Expression[]): Expression[] {
    const reached: Expression[] = [];
    for (const state of states) {
      let last: Expression | undefined;
      for (const byte of PLAIN) {
        const next = state.next[state.classes.of[byte]] ?? this.derive(state, byte);
        if (next === NOTHING || (this.direct && next.astray) || this.isTurnOver) return [];
        if (next === last) continue;
        if (!reached.includes(next) && reached.push(next) > MOST_STATES) return [];
        last = next;
      }
    }
    return reached;
  }

  takeWhole({ mask }: Slice): void {
    for (let word = 0; word < mask.length; word++) this.mask[word] |= mask[word];
  }

  /** Goes on for one turn's worth, and returns where it stopped. */
  through({ ids, shared, tails, offsets, ends }: Slice, from: number): number {
    const { mask, states, direct } = this;
    const last = Math.min(ids.length, from + 16 * TOKENS_PER_TURN);
    let { depth } = this;
    let at = from;
    tokens: for (; at < last && this.work < this.turnEnds; at++) {
      if (shared[at] > depth) continue;
      depth = shared[at];
      let state = states[depth];
      for (let offset = offsets[at]; offset < offsets[at + 1]; offset++) {
        const byte = tails[offset];
        const known = state.next[state.classes.of[byte]];
        // A long token may take several turns. It is begun again, on what has been derived.
        if (!known && this.isTurnOver) break tokens;
        state = known ?? this.derive(state, byte);
        if (state === NOTHING || (direct && state.astray)) {
          if (depth === 0) at = ends[byte] - 1;
          continue tokens;
        }
        states[++depth] = state;
      }
      allow(mask, ids[at]);
    }
    this.depth = depth;
    return at;
  }

  private derive(state: Expression, byte: number): Expression {
    const next = this.grammar.after(state, byte);
    this.work += this.grammar.renew();
    return next;
  }
}

function commonLength(one: Uint8Array, other: Uint8Array): number {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

function compare(one: Uint8Array, other: Uint8Array): number {
  const at = commonLength(one, other);
  return (one[at] ?? -1) - (other[at] ?? -1);
}
