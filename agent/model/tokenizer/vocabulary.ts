/** What all tokenizers read from a GGUF file: each token's bytes and kind. */
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { damaged, type Metadata } from '../gguf/metadata.js';
import type { StringArray } from '../gguf/string-array.js';
import { TokenTable } from './token-table.js';

/** The values of `tokenizer.ggml.token_type`. */
export const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

/** Writes the bytes that `source[start, end)` stands for into `out` from `at`, and returns where they end. */
export type Unescape = (source: Uint8Array, start: number, end: number, out: Uint8Array, at: number) => number;

/** Splits text that has no special tokens. */
export interface PlainEncoder {
  readonly table: TokenTable;
  readonly addsSpacePrefix: boolean;
  readonly addsBosByDefault: boolean;
  /** Appends to `out`, and may stop once that is longer than `limit`. */
  encode(text: string, out: number[], limit: number): void;
  /** Whether `encode` would drop some of the character. */
  lacks?(character: string): boolean;
  /** The text of a normal or byte token. */
  bytesOf(id: number): Uint8Array;
}

export interface Vocabulary {
  readonly metadata: Metadata;
  /** As the file spells them. */
  readonly tokens: StringArray;
  readonly types: ArrayLike<number>;
}

/** An array with one number per token. */
export function perToken(metadata: Metadata, key: string, fallback: number): ArrayLike<number> {
  const tokens = metadata.strings('tokenizer.ggml.tokens').length;
  if (!metadata.has(key)) return new Int8Array(tokens).fill(fallback);
  const values = metadata.numbers(key);
  if (values.length === tokens) return values;
  throw damaged(metadata.path, `${key} has ${values.length} entries for ${tokens} tokens`);
}

export function isGemma(metadata: Metadata): boolean {
  return [metadata.string('general.architecture', ''), metadata.string('tokenizer.ggml.model', '')].some((name) =>
    name.startsWith('gemma'),
  );
}

/** Gemma's markers are among its first ids. Published files type some as text, which a user could then write. */
const GEMMA_MARKER_IDS = 256;
const GEMMA_MARKER = /^<(pad|bos|eos|(start|end)_of_turn|(start|end)_function_\w+|escape|\|.+|.+\|)>$/;

function typesOf(metadata: Metadata, tokens: StringArray): ArrayLike<number> {
  const stated = perToken(metadata, 'tokenizer.ggml.token_type', TOKEN_TYPE.normal);
  if (!isGemma(metadata)) return stated;
  const types = Int32Array.from(stated);
  for (let id = 0; id < Math.min(GEMMA_MARKER_IDS, tokens.length); id++) {
    if (GEMMA_MARKER.test(tokens.at(id))) types[id] = TOKEN_TYPE.control;
  }
  return types;
}

/** Added tokens past the model's `embeddings`, such as a fine-tune's pad token, are left out, and so are plain text. */
export function readVocabulary(metadata: Metadata, embeddings = Infinity): Vocabulary {
  const tokens = metadata.strings('tokenizer.ggml.tokens');
  const types = typesOf(metadata, tokens);
  for (let id = embeddings; id < tokens.length; id++) {
    const isAdded = types[id] !== TOKEN_TYPE.normal && types[id] !== TOKEN_TYPE.byte;
    if (isAdded && !metadata.string('tokenizer.chat_template', '').includes(tokens.at(id))) continue;
    const fault = `it has ${tokens.length} tokens but ${embeddings} embeddings, and needs ${quoted(tokens.at(id))}`;
    throw new HexlingError('invalid_model', `${metadata.path}: ${fault}; it was made with another model's tokenizer`);
  }
  return { metadata, tokens: tokens.first(Math.min(embeddings, tokens.length)), types };
}

/** Only normal tokens can be found in it, so no sequence of merges ever spells a control token. */
export function buildTable({ tokens, types }: Vocabulary, unescapeInto: Unescape): TokenTable {
  const bytes = new Uint8Array(tokens.bytes.length);
  const offsets = new Uint32Array(tokens.length + 1);
  for (let id = 0; id < tokens.length; id++) {
    offsets[id + 1] = unescapeInto(tokens.bytes, tokens.start(id), tokens.end(id), bytes, offsets[id]);
  }
  return new TokenTable(bytes.slice(0, offsets[tokens.length]), offsets, (id) => types[id] === TOKEN_TYPE.normal);
}
