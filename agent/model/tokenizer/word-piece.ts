/** WordPiece (`tokenizer.ggml.model` is `bert`): cut text into words, and each word into its longest known pieces. */
import { unescapeSpaces } from './sentence-piece.js';
import { namedToken } from './special-tokens.js';
import { NOT_FOUND, type TokenTable } from './token-table.js';
import { buildTable, type PlainEncoder, type Vocabulary } from './vocabulary.js';

export const LOWERCASE_KEY = 'tokenizer.ggml.normalizer.lowercase';
export const STRIP_ACCENTS_KEY = 'tokenizer.ggml.normalizer.strip_accents';
/** In characters. A longer word is unknown. */
export const LONGEST_WORD = 100;

const USUAL_UNKNOWN = 100;
const DROPPED = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\ufffd]/gu;
/** The ideographs as BERT lists them, without kana and Hangul. */
const CHINESE = String.raw`\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2ceaf}\u{2f800}-\u{2fa1f}`;
const ALONE = String.raw`!-/:-@\[-\x60{-~\p{P}${CHINESE}`;
const WORD = new RegExp(String.raw`[${ALONE}]|[^\s${ALONE}]+`, 'gu');

export class WordPieceEncoder implements PlainEncoder {
  /** A word's first piece starts with a space, which files spell as U+2581. */
  readonly table: TokenTable;
  readonly addsSpacePrefix = true;
  readonly addsBosByDefault = true;
  private readonly longestPiece: number;
  private readonly unknown?: number;
  private readonly lowercases: boolean;
  private readonly stripsAccents: boolean;

  constructor(vocabulary: Vocabulary) {
    this.table = buildTable(vocabulary, unescapeSpaces);
    this.longestPiece = this.table.longestToken;
    this.unknown = namedToken(vocabulary, 'unknown', USUAL_UNKNOWN);
    this.lowercases = vocabulary.metadata.boolean(LOWERCASE_KEY, true);
    this.stripsAccents = vocabulary.metadata.boolean(STRIP_ACCENTS_KEY, this.lowercases);
  }

  encode(text: string, out: number[], limit: number): void {
    for (const [word] of this.normalize(text).matchAll(WORD)) {
      if (out.length > limit) return;
      const isTooLong =
        word.length > 2 * LONGEST_WORD || (word.length > LONGEST_WORD && [...word].length > LONGEST_WORD);
      const pieces = isTooLong ? undefined : this.piecesOf(Buffer.from(` ${word}`));
      if (pieces) out.push(...pieces);
      else if (this.unknown !== undefined) out.push(this.unknown);
    }
  }

  bytesOf(id: number): Uint8Array {
    return this.table.bytesOf(id);
  }

  /** Character by character: NFD takes quadratic time on a run of marks, and a final sigma must stay a plain one. */
  private normalize(text: string): string {
    const folded = text.replace(DROPPED, '').replace(/\P{ASCII}/gu, (character) => {
      const bare = this.stripsAccents ? character.normalize('NFD').replace(/\p{Mn}/gu, '') : character;
      return this.lowercases ? bare.toLowerCase() : bare;
    });
    return this.lowercases ? folded.toLowerCase() : folded;
  }

  /** Undefined if some part of the word is in no piece. */
  private piecesOf(word: Uint8Array): number[] | undefined {
    const pieces: number[] = [];
    for (let start = 0, end = 0; start < word.length; start = end) {
      // The leading space is no piece by itself.
      const shortest = Math.max(2, start + 1);
      end = Math.min(word.length, start + this.longestPiece);
      while (end >= shortest && this.table.find(word, start, end) === NOT_FOUND) end--;
      if (end < shortest) return undefined;
      pieces.push(this.table.find(word, start, end));
    }
    return pieces;
  }
}
