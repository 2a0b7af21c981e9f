/** Text to token ids and back, from the vocabulary in a GGUF file. */
import { HexlingError } from '../../errors.js';
import type { Metadata } from '../gguf/metadata.js';
import { BytePairEncoder } from './byte-pair.js';
import { SentencePieceEncoder } from './sentence-piece.js';
import { type Part, readSpecialTokens, type SpecialTokens } from './special-tokens.js';
import { type PlainEncoder, readVocabulary, TOKEN_TYPE, type Vocabulary } from './vocabulary.js';
import { WordPieceEncoder } from './word-piece.js';

const NO_BYTES = new Uint8Array(0);
/** Controls, and code points that are private or unassigned: what a vocabulary's training may never have met. */
const RARE = /[\p{Cc}\p{Co}\p{Cn}]/gu;
const CONTROL_PICTURES = 0x2400;
const LEADING_SPACE = /^[ \t-\r]+/;

export class Tokenizer {
  readonly special: SpecialTokens;
  /** Whether the model wants BOS at the start of every prompt. */
  readonly addsBos: boolean;
  /** No token stands for more bytes of text than this. */
  readonly longestToken: number;
  private readonly addsEos: boolean;
  private readonly types: ArrayLike<number>;
  private readonly specialText: ReadonlyMap<number, string>;

  constructor(
    vocabulary: Vocabulary,
    private readonly plain: PlainEncoder,
  ) {
    this.special = readSpecialTokens(vocabulary);
    this.types = vocabulary.types;
    this.longestToken = plain.table.longestToken;
    const { bos, control, added } = this.special;
    const { metadata } = vocabulary;
    // BERT was trained with both ends, and some of its files deny that.
    const isBert = plain instanceof WordPieceEncoder;
    // So do the first files of Gemma 4 with its BOS.
    const needsBos = isBert || metadata.string('tokenizer.ggml.model') === 'gemma4';
    this.addsBos =
      bos !== undefined && (needsBos || metadata.boolean('tokenizer.ggml.add_bos_token', plain.addsBosByDefault));
    this.addsEos = isBert || metadata.boolean('tokenizer.ggml.add_eos_token', false);
    this.specialText = new Map([...control.ids, ...added.ids].map(([text, id]) => [id, text]));
  }

  get size(): number {
    return this.types.length;
  }

  get addsSpacePrefix(): boolean {
    return this.plain.addsSpacePrefix;
  }

  /** No BOS, and whatever looks like a control token is text. */
  encode(text: string): number[] {
    return this.encodeParts([text]);
  }

  /** Strings are encoded like `encode`; numbers are tokens. It may stop once it has more than `limit` ids. */
  encodeParts(parts: Iterable<Part>, limit = Infinity): number[] {
    const ids: number[] = [];
    for (const part of this.withAddedTokens(parts)) {
      if (ids.length > limit) break;
      if (typeof part === 'number') {
        ids.push(part);
        continue;
      }
      const text = this.special.swallowsSpace.has(ids[ids.length - 1]) ? part.replace(LEADING_SPACE, '') : part;
      if (text !== '') this.plain.encode(text, ids, limit);
    }
    return ids;
  }

  /** Puts a visible sign for each character that `encode` would drop, so that the text around it does not join up. */
  withStandIns(text: string): string {
    return text.replace(RARE, (character) => {
      if (!this.plain.lacks?.(character)) return character;
      return character < ' ' ? String.fromCharCode(CONTROL_PICTURES + character.charCodeAt(0)) : '\ufffd';
    });
  }

  /** The ids with exactly one BOS in front if the model wants one, and otherwise with no more than one. */
  withBos(ids: readonly number[]): number[] {
    const { bos } = this.special;
    let leading = 0;
    while (leading < ids.length && ids[leading] === bos) leading++;
    return bos !== undefined && (this.addsBos || leading > 0) ? [bos, ...ids.slice(leading)] : [...ids];
  }

  /** A whole text as an embedding model takes it: between those of BOS and EOS that it wants. */
  withEnds(ids: readonly number[]): number[] {
    const { eos } = this.special;
    return this.addsEos && eos !== undefined ? [...this.withBos(ids), eos] : this.withBos(ids);
  }

  /** What a token prints, which may be part of a character. Control tokens and padding print nothing. */
  bytesOf(id: number): Uint8Array {
    if (this.types[id] === TOKEN_TYPE.normal || this.types[id] === TOKEN_TYPE.byte) return this.plain.bytesOf(id);
    const text = this.specialText.get(id);
    return text !== undefined && this.special.added.ids.has(text) ? Buffer.from(text) : NO_BYTES;
  }

  decode(ids: readonly number[]): string {
    const text = Buffer.concat(ids.map((id) => this.bytesOf(id))).toString();
    return this.addsSpacePrefix && text.startsWith(' ') ? text.slice(1) : text;
  }

  /** How a chat template writes a token, control tokens included. */
  spellingOf(id: number): string {
    return this.specialText.get(id) ?? Buffer.from(this.bytesOf(id)).toString();
  }

  endsTurn(id: number): boolean {
    return this.special.endOfTurn.has(id);
  }

  private *withAddedTokens(parts: Iterable<Part>): Generator<Part> {
    for (const part of parts) {
      if (typeof part === 'number') yield part;
      else yield* this.special.added.split(part);
    }
  }
}

const ENCODERS: ReadonlyMap<string, new (vocabulary: Vocabulary) => PlainEncoder> = new Map(
  Object.entries({
    gpt2: BytePairEncoder,
    llama: SentencePieceEncoder,
    gemma4: SentencePieceEncoder,
    bert: WordPieceEncoder,
  }),
);

/** Models made for benchmarks may come without one. */
export function hasVocabulary(metadata: Metadata): boolean {
  return !['none', 'no_vocab'].includes(metadata.string('tokenizer.ggml.model', 'none'));
}

/** `embeddings` is the number of tokens that the model's weights know. */
export function loadTokenizer(metadata: Metadata, embeddings = Infinity): Tokenizer {
  const kind = metadata.string('tokenizer.ggml.model', 'none');
  const Encoder = ENCODERS.get(kind);
  if (!Encoder) {
    throw new HexlingError(
      'unsupported_model',
      `${metadata.path}: its tokenizer is ${JSON.stringify(kind.slice(0, 40))}; use a model with gpt2 (byte-level BPE), llama or gemma4 (SentencePiece) or bert (WordPiece)`,
    );
  }
  const vocabulary = readVocabulary(metadata, embeddings);
  return new Tokenizer(vocabulary, new Encoder(vocabulary));
}
