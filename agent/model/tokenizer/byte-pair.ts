/** Byte-level BPE (`tokenizer.ggml.model` is `gpt2`): cut into words, then merge each word's bytes by rank. */
import { damaged } from '../gguf/metadata.js';
import { StringArray } from '../gguf/string-array.js';
import { mergePieces, type PairRank } from './merge.js';
import { NFC_KEY, OLD_NFC_KEY, type SplitRule, splitRule, splitWords } from './split-rules.js';
import { NOT_FOUND, type TokenTable } from './token-table.js';
import { buildTable, type PlainEncoder, type Unescape, type Vocabulary } from './vocabulary.js';

const SPACE = 0x20;

/** Files spell a printable Latin-1 byte as itself, and the 68 others as U+0100 onward. */
const UNPRINTABLE = Uint8Array.from({ length: 256 }, (_, byte) => byte).filter(
  (byte) => byte <= SPACE || (byte >= 0x7f && byte <= 0xa0) || byte === 0xad,
);

export function escapeBytes(bytes: Uint8Array): string {
  const codeOf = (byte: number): number => (UNPRINTABLE.includes(byte) ? 0x100 + UNPRINTABLE.indexOf(byte) : byte);
  return Array.from(bytes, (byte) => String.fromCharCode(codeOf(byte))).join('');
}

const unescapeBytes: Unescape = (source, start, end, out, from) => {
  let at = from;
  for (let index = start; index < end; index++) {
    const lead = source[index];
    const code =
      lead >= 0xc2 && lead <= 0xc5 && index + 1 < end ? ((lead & 0x1f) << 6) | (source[index + 1] & 0x3f) : 0;
    if (code === 0 || code >= 0x100 + UNPRINTABLE.length) {
      out[at++] = lead;
    } else {
      out[at++] = code < 0x100 ? code : UNPRINTABLE[code - 0x100];
      index++;
    }
  }
  return at;
};

/** A merge is known by the token it makes and the length of its left half. The ways to make a token form a list. */
export function readMerges({ metadata }: Vocabulary, table: TokenTable, unescapeInto = unescapeBytes): PairRank {
  const merges = metadata.strings('tokenizer.ggml.merges', StringArray.from([]));
  const firstWay = new Int32Array(table.size).fill(NOT_FOUND);
  const nextWay = new Int32Array(merges.length);
  const leftLength = new Uint32Array(merges.length);
  let joined = new Uint8Array(0);
  for (let rank = merges.length - 1; rank >= 0; rank--) {
    const start = merges.start(rank);
    const end = merges.end(rank);
    let gap = start + 1;
    while (gap < end && merges.bytes[gap] !== SPACE) gap++;
    if (gap >= end) throw damaged(metadata.path, `entry ${rank} of tokenizer.ggml.merges is not a pair`);
    if (joined.length < end - start) joined = new Uint8Array(2 * (end - start));
    leftLength[rank] = unescapeInto(merges.bytes, start, gap, joined, 0);
    const id = table.find(joined, 0, unescapeInto(merges.bytes, gap + 1, end, joined, leftLength[rank]));
    if (id === NOT_FOUND) continue;
    nextWay[rank] = firstWay[id];
    firstWay[id] = rank;
  }
  return (text, start, middle, end) => {
    const id = table.find(text, start, end);
    if (id === NOT_FOUND) return Infinity;
    for (let rank = firstWay[id]; rank !== NOT_FOUND; rank = nextWay[rank]) {
      if (leftLength[rank] === middle - start) return rank;
    }
    return Infinity;
  };
}

/** Sorting a run of combining marks takes quadratic time, so a run is cut at 30, as in Unicode's stream-safe text. */
export function toNfc(text: string): string {
  const pieces = text.split(/(\p{M}{30})/u);
  return pieces.map((piece) => piece.normalize('NFC')).join('');
}

export class BytePairEncoder implements PlainEncoder {
  readonly table: TokenTable;
  readonly addsSpacePrefix = false;
  readonly addsBosByDefault: boolean;
  private readonly rule: SplitRule;
  private readonly rankOf: PairRank;

  constructor(vocabulary: Vocabulary) {
    const { metadata } = vocabulary;
    const rule = splitRule(metadata.string('tokenizer.ggml.pre', ''));
    this.rule = { ...rule, nfc: metadata.boolean(NFC_KEY, metadata.boolean(OLD_NFC_KEY, rule.nfc ?? false)) };
    this.addsBosByDefault = this.rule.addBos ?? false;
    this.table = buildTable(vocabulary, unescapeBytes);
    this.rankOf = readMerges(vocabulary, this.table);
  }

  encode(text: string, out: number[], limit: number): void {
    for (const word of splitWords(this.rule.nfc ? toNfc(text) : text, this.rule.patterns)) {
      if (out.length > limit) return;
      this.encodeWord(Buffer.from(word), out);
    }
  }

  lacks(character: string): boolean {
    const bytes = Buffer.from(character);
    return bytes.some((_, at) => this.table.find(bytes, at, at + 1) === NOT_FOUND);
  }

  bytesOf(id: number): Uint8Array {
    return this.table.bytesOf(id);
  }

  private encodeWord(word: Uint8Array, out: number[]): void {
    const whole = this.rule.wholeWords ? this.table.find(word, 0, word.length) : NOT_FOUND;
    if (whole !== NOT_FOUND) {
      out.push(whole);
      return;
    }
    const ends = mergePieces(word, 'byte', this.rankOf);
    for (let start = 0; start < word.length; start = ends[start]) {
      const id = this.table.find(word, start, ends[start]);
      // SmolLM has no token for a few control bytes, and its own tokenizer drops them too.
      if (id !== NOT_FOUND) out.push(id);
    }
  }
}
