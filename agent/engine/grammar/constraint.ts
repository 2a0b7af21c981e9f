/** Holds one answer to a grammar. Each mask is worked out in short turns while the model computes the logits. */
import { HexlingError } from '../../errors.js';
import { argmax } from '../logits.js';
import type { TokenConstraint } from '../types.js';
import { type Expression, type Grammar, NOTHING } from './expression.js';
import { allow, type Spellings, TokenIndex } from './token-index.js';
import { explainOverflow } from './turns.js';

/** Inside free text or a string the state stays the same, and so does the mask. */
const MASKS_KEPT = 32;
/** Tokens in a row without a space, after which a model that was overruled in a string is taken to be in a loop. */
const LONGEST_GUESS = 32;
const ENDS_STRING = /["'\n]/;
const IN_PROSE = /[^!-~]/;

const indexes = new WeakMap<Spellings, Promise<TokenIndex>>();

function indexOf(tokenizer: Spellings): Promise<TokenIndex> {
  const index = indexes.get(tokenizer) ?? TokenIndex.build(tokenizer);
  indexes.set(tokenizer, index);
  return index;
}

const isAllowed = (mask: Uint32Array, id: number): boolean => ((mask[id >>> 5] >>> id) & 1) === 1;
const isEmpty = (mask: Uint32Array): boolean => mask.every((word) => word === 0);

interface Masks {
  /** Not worked out for a model that has been overruled: it is then `direct`. */
  readonly all: Uint32Array;
  /** Without detours, unless there is no other way. */
  readonly direct: Uint32Array;
}

/**
 * A model that writes something valid is never steered. Once its likeliest token has been forbidden, it is guessing at
 * the schema, and detours are closed to it until the next tag: it would invent keys, and never come to a required one.
 */
export class GrammarConstraint implements TokenConstraint {
  private readonly index: Promise<TokenIndex>;
  private readonly known = new Map<Expression, Masks>();
  private masks?: Masks;
  private overruled = false;
  /** Counts toward `LONGEST_GUESS`, from an overruling to the end of its string. */
  private guessed?: number;
  private wasForced = false;
  private accepted?: number;
  private pending?: Promise<void>;

  /** `tags` has what the grammar reads for each token that is a tag. Where that does not fit, the token is text. */
  constructor(
    private readonly grammar: Grammar,
    private state: Expression,
    private readonly tokenizer: Spellings,
    private readonly tags: ReadonlyMap<number, string> = new Map(),
  ) {
    this.index = indexOf(tokenizer);
  }

  ready(): Promise<void> {
    this.pending ??= this.prepare(this.accepted);
    return this.pending;
  }

  mask(logits: Float32Array): void {
    const { masks } = this;
    if (!masks) throw new HexlingError('internal', 'a token was drawn before its mask was ready');
    // A model may have more rows than tokens.
    logits.fill(-Infinity, this.tokenizer.size);
    this.wasForced = !isAllowed(masks.all, argmax(logits));
    this.overruled ||= this.wasForced;
    const allowed = this.overruled ? masks.direct : masks.all;
    for (let word = 0; word < allowed.length; word++) {
      const from = word;
      while (allowed[word] === 0) word++;
      if (word > from) logits.fill(-Infinity, 32 * from, 32 * word);
      for (let forbidden = ~allowed[word]; forbidden !== 0; forbidden &= forbidden - 1) {
        const id = 32 * word + 31 - Math.clz32(forbidden & -forbidden);
        if (id < logits.length) logits[id] = -Infinity;
      }
    }
  }

  accept(token: number): void {
    if (this.tokenizer.endsTurn(token)) return;
    [this.accepted, this.masks, this.pending] = [token, undefined, undefined];
  }

  private async prepare(token?: number): Promise<void> {
    const { grammar, known } = this;
    const index = await this.index;
    try {
      grammar.renew();
      grammar.trim();
      if (token !== undefined) this.advance(token);
      this.masks = known.get(this.state) ?? (await this.workOut(index));
    } catch (error) {
      throw explainOverflow(error);
    }
    known.delete(this.state);
    known.set(this.state, this.masks);
    if (known.size > MASKS_KEPT) known.delete([...known.keys()][0]);
  }

  private advance(token: number): void {
    const afterTag = this.afterTag(token);
    if (afterTag !== NOTHING) {
      if (this.overruled) this.known.clear();
      [this.state, this.overruled, this.guessed] = [afterTag, false, undefined];
      return;
    }
    const bytes = this.tokenizer.bytesOf(token);
    const text = String.fromCharCode(...bytes);
    this.state = this.grammar.read(this.state, bytes);
    if (ENDS_STRING.test(text)) this.guessed = undefined;
    if (this.guessed !== undefined || this.wasForced) this.guessed = IN_PROSE.test(text) ? 0 : (this.guessed ?? 0) + 1;
    if (this.guessed === LONGEST_GUESS) this.state = this.grammar.cutShort(this.state);
  }

  private afterTag(token: number): Expression {
    const tag = this.tags.get(token);
    return tag === undefined ? NOTHING : this.grammar.read(this.state, tag);
  }

  private async workOut(index: TokenIndex): Promise<Masks> {
    const { grammar, state } = this;
    const tags = [...this.tags.keys()].filter((id) => this.afterTag(id) !== NOTHING);
    const maskOf = async (isDirect: boolean): Promise<Uint32Array> => {
      grammar.renew();
      const mask = await index.allowedAfter(grammar, state, isDirect);
      for (const id of state.complete ? [...tags, ...index.endsOfTurn] : tags) allow(mask, id);
      return mask;
    };
    const direct = await maskOf(!state.astray);
    const all = state.astray || (this.overruled && !isEmpty(direct)) ? direct : await maskOf(false);
    if (!isEmpty(all)) return { all, direct: isEmpty(direct) ? all : direct };
    throw new HexlingError(
      'invalid_request',
      'no token of this model can continue the answer within the schema; check that some value fits it',
    );
  }
}
