/** SentencePiece BPE (`tokenizer.ggml.model` is `llama`): merge characters by score, and spell the rest as bytes. */
import { mergePieces, type PairRank } from './merge.js';
import { NOT_FOUND, type TokenTable } from './token-table.js';
import { buildTable, type PlainEncoder, perToken, TOKEN_TYPE, type Unescape, type Vocabulary } from './vocabulary.js';

const SPACE = 0x20;

/** Files spell a space as U+2581. */
export const unescapeSpaces: Unescape = (source, start, end, out, from) => {
  let at = from;
  for (let index = start; index < end; index++) {
    const isMark =
      index + 2 < end && source[index] === 0xe2 && source[index + 1] === 0x96 && source[index + 2] === 0x81;
    out[at++] = isMark ? SPACE : source[index];
    if (isMark) index += 2;
  }
  return at;
};

function spansWords(token: Uint8Array): boolean {
  return token.some((byte, at) => at > 0 && byte === SPACE && token[at - 1] !== SPACE);
}

export class SentencePieceEncoder implements PlainEncoder {
  readonly table: TokenTable;
  readonly addsSpacePrefix: boolean;
  readonly addsBosByDefault = true;
  private readonly rankOf: PairRank;
  private readonly tokenOfByte = new Int32Array(256).fill(NOT_FOUND);
  private readonly byteOfToken = new Map<number, number>();
  private readonly unknown: number;
  /** What can be merged on its own: each word with its leading spaces, unless some token spans two words. */
  private readonly word: RegExp = / *[^ ]+| +/g;

  constructor(vocabulary: Vocabulary) {
    const { metadata, tokens, types } = vocabulary;
    const scores = perToken(metadata, 'tokenizer.ggml.scores', 0);
    this.table = buildTable(vocabulary, unescapeSpaces);
    this.addsSpacePrefix = metadata.boolean('tokenizer.ggml.add_space_prefix', true);
    this.unknown = Array.prototype.indexOf.call(types, TOKEN_TYPE.unknown);
    this.rankOf = (text, start, _middle, end) => {
      const id = this.table.find(text, start, end);
      return id === NOT_FOUND ? Infinity : -scores[id];
    };
    for (let id = 0; id < tokens.length; id++) {
      if (types[id] === TOKEN_TYPE.normal && spansWords(this.table.bytesOf(id))) this.word = /.+/gs;
      const hex = types[id] === TOKEN_TYPE.byte && /^<0x([0-9A-F]{2})>$/i.exec(tokens.at(id));
      if (!hex) continue;
      const byte = Number.parseInt(hex[1], 16);
      this.tokenOfByte[byte] = id;
      this.byteOfToken.set(id, byte);
    }
  }

  encode(text: string, out: number[], limit: number): void {
    const spaced = (this.addsSpacePrefix ? ` ${text}` : text).replaceAll('\u2581', ' ');
    for (const [word] of spaced.matchAll(this.word)) {
      if (out.length > limit) return;
      this.encodeWord(Buffer.from(word), out);
    }
  }

  bytesOf(id: number): Uint8Array {
    const byte = this.byteOfToken.get(id);
    return byte === undefined ? this.table.bytesOf(id) : Uint8Array.of(byte);
  }

  private encodeWord(word: Uint8Array, out: number[]): void {
    const ends = mergePieces(word, 'character', this.rankOf);
    for (let start = 0; start < word.length; start = ends[start]) {
      const id = this.table.find(word, start, ends[start]);
      if (id !== NOT_FOUND) out.push(id);
      else out.push(...this.spellInBytes(word.subarray(start, ends[start])));
    }
  }

  private spellInBytes(character: Uint8Array): number[] {
    const ids = Array.from(character, (byte) => this.tokenOfByte[byte]);
    if (!ids.includes(NOT_FOUND)) return ids;
    return this.unknown === NOT_FOUND ? [] : [this.unknown];
  }
}
