/**
 * SentencePiece BPE: merge characters, and spell the rest as bytes. Where `tokenizer.ggml.model` is `llama` they merge by
 * the result's score, and where it is `gemma4` by a list of merges.
 */
import { readMerges, toNfc } from './byte-pair.js';
import { mergePieces, type PairRank } from './merge.js';
import { NFC_KEY } from './split-rules.js';
import { NOT_FOUND, type TokenTable } from './token-table.js';
import {
  buildTable,
  isGemma,
  type PlainEncoder,
  perToken,
  TOKEN_TYPE,
  type Unescape,
  type Vocabulary,
} from './vocabulary.js';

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

/**
 * What can be merged on its own: a word with its leading spaces. It goes on past a space after any character that has
 * one after it in a token, as `>` has in Gemma's `> </`.
 */
function wordPattern(spanning: readonly Uint8Array[]): RegExp {
  const joining = new Set(
    spanning.flatMap(
      (token) =>
        Buffer.from(token)
          .toString()
          .match(/[^ ](?= )/gsu) ?? [],
    ),
  );
  const escaped = [...joining].map((character) => `\\u{${character.codePointAt(0)?.toString(16)}}`).join('');
  return new RegExp(` *[^ ]+(?:(?<=[${escaped}]) +[^ ]*)*| +`, 'gu');
}

export class SentencePieceEncoder implements PlainEncoder {
  readonly table: TokenTable;
  readonly addsSpacePrefix: boolean;
  readonly addsBosByDefault = true;
  private readonly nfc: boolean;
  private readonly rankOf: PairRank;
  private readonly tokenOfByte = new Int32Array(256).fill(NOT_FOUND);
  private readonly byteOfToken = new Map<number, number>();
  private readonly unknown: number;
  private readonly word: RegExp;

  constructor(vocabulary: Vocabulary) {
    const { metadata, tokens, types } = vocabulary;
    const scores = perToken(metadata, 'tokenizer.ggml.scores', 0);
    this.table = buildTable(vocabulary, unescapeSpaces);
    const hasMerges = metadata.string('tokenizer.ggml.model') === 'gemma4';
    this.addsSpacePrefix = metadata.boolean('tokenizer.ggml.add_space_prefix', !isGemma(metadata));
    this.nfc = metadata.boolean(NFC_KEY, false);
    this.unknown = Array.prototype.indexOf.call(types, TOKEN_TYPE.unknown);
    const byScore: PairRank = (text, start, _middle, end) => {
      const id = this.table.find(text, start, end);
      return id === NOT_FOUND ? Infinity : -scores[id];
    };
    this.rankOf = hasMerges ? readMerges(vocabulary, this.table, unescapeSpaces) : byScore;
    const spanning: Uint8Array[] = [];
    for (let id = 0; id < tokens.length; id++) {
      if (types[id] === TOKEN_TYPE.normal && spansWords(this.table.bytesOf(id))) spanning.push(this.table.bytesOf(id));
      const hex = types[id] === TOKEN_TYPE.byte && /^<0x([0-9A-F]{2})>$/i.exec(tokens.at(id));
      if (!hex) continue;
      const byte = Number.parseInt(hex[1], 16);
      this.tokenOfByte[byte] = id;
      this.byteOfToken.set(id, byte);
    }
    this.word = wordPattern(spanning);
  }

  encode(text: string, out: number[], limit: number): void {
    const spaced = `${this.addsSpacePrefix ? ' ' : ''}${this.nfc ? toNfc(text) : text}`.replaceAll('\u2581', ' ');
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
