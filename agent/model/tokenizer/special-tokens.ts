/** The tokens that are matched whole, before any merging, and what each of them means. */
import { damaged } from '../gguf/metadata.js';
import { isGemma, TOKEN_TYPE, type Vocabulary } from './vocabulary.js';

/** A model's end-of-turn token is often not its EOS token, and few files say which it is. */
const END_OF_TURN = [
  '<|im_end|>',
  '<|endoftext|>',
  '<|end|>',
  '<|eot_id|>',
  '<|eom_id|>',
  '<|end_of_text|>',
  '<end_of_turn>',
  '<｜end▁of▁sentence｜>',
  '</s>',
];

/** Gemma stops for a tool's result too. In its vocabulary `</s>` is an HTML tag. */
const GEMMA_END_OF_TURN = ['<eos>', '<end_of_turn>', '<turn|>', '<|tool_response>', '<start_function_response>'];

export const END_IDS_KEY = 'tokenizer.ggml.eos_token_ids';

/** Some files list control tokens as user-defined. Anybody could then write them into a message. */
const LOOKS_LIKE_CONTROL = /^<[|｜].+[|｜]>$/;

/** Phi-3's special tokens swallow the whitespace that follows them, except for these. */
const PHI3_KEEPS_SPACE = ['<unk>', '<s>', '<|endoftext|>'];

/** A text's pieces: a number is a special token, and a string has none of the kind that was looked for. */
export type Part = string | number;

/** Finds the leftmost, longest occurrence of any of a set of tokens. */
export class TokenMatcher {
  private readonly pattern: RegExp;

  constructor(readonly ids: ReadonlyMap<string, number>) {
    const longestFirst = [...ids.keys()].sort((a, b) => b.length - a.length);
    const escaped = longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
    this.pattern = new RegExp(escaped.join('|') || '(?!)', 'g');
  }

  find(text: string): IterableIterator<RegExpExecArray> {
    return text.matchAll(this.pattern);
  }

  *split(text: string): Generator<Part> {
    let done = 0;
    for (const match of this.find(text)) {
      if (match.index > done) yield text.slice(done, match.index);
      yield this.ids.get(match[0]) as number;
      done = match.index + match[0].length;
    }
    if (done < text.length) yield text.slice(done);
  }
}

export interface SpecialTokens {
  /** They structure a conversation, never come from a user's text, and print as nothing. */
  readonly control: TokenMatcher;
  /** Words added to the vocabulary, such as `<think>`. They are text in every respect. */
  readonly added: TokenMatcher;
  readonly bos?: number;
  readonly eos?: number;
  readonly endOfTurn: ReadonlySet<number>;
  readonly swallowsSpace: ReadonlySet<number>;
}

export function namedToken({ metadata, tokens }: Vocabulary, name: string, fallback?: number): number | undefined {
  const key = `tokenizer.ggml.${name}_token_id`;
  if (!metadata.has(key)) return fallback !== undefined && fallback < tokens.length ? fallback : undefined;
  const id = metadata.integer(key);
  if (id >= 0 && id < tokens.length) return id;
  // Some converters write −1, signed or not, for "none".
  if (id === -1 || id === 2 ** 32 - 1) return undefined;
  throw damaged(metadata.path, `${key} is ${id}, but there are ${tokens.length} tokens`);
}

/** WordPiece has `[CLS]` and `[SEP]` for these two, under keys of their own. The misspelling is the format's. */
function readEnds(vocabulary: Vocabulary): Pick<SpecialTokens, 'bos' | 'eos'> {
  const kind = vocabulary.metadata.string('tokenizer.ggml.model');
  const [usualBos, usualEos] = kind === 'llama' ? [1, 2] : kind === 'bert' ? [101, 102] : [];
  const [bos, eos] = [namedToken(vocabulary, 'bos', usualBos), namedToken(vocabulary, 'eos', usualEos)];
  if (kind !== 'bert') return { bos, eos };
  return { bos: namedToken(vocabulary, 'cls', bos), eos: namedToken(vocabulary, 'seperator', eos) };
}

export function readSpecialTokens(vocabulary: Vocabulary): SpecialTokens {
  const { metadata, tokens, types } = vocabulary;
  const isSentencePiece = ['llama', 'gemma4'].includes(metadata.string('tokenizer.ggml.model'));
  const { bos, eos } = readEnds(vocabulary);
  const listedEnds = Array.from(metadata.numbers(END_IDS_KEY, [])).filter((id) => id >= 0 && id < tokens.length);
  const namedEnds = [eos, namedToken(vocabulary, 'eot'), namedToken(vocabulary, 'eom'), ...listedEnds];
  const endOfTurn = new Set(namedEnds.filter((id) => id !== undefined));
  const endTexts = isGemma(metadata) ? GEMMA_END_OF_TURN : END_OF_TURN;
  const control = new Map<string, number>();
  const added = new Map<string, number>();

  for (let id = 0; id < tokens.length; id++) {
    const isControl = types[id] === TOKEN_TYPE.control || types[id] === TOKEN_TYPE.unknown;
    if (!isControl && types[id] !== TOKEN_TYPE.userDefined) continue;
    const text = tokens.at(id);
    if (text === '') continue;
    if (endTexts.includes(text)) endOfTurn.add(id);
    if (isControl || id === bos || endOfTurn.has(id) || LOOKS_LIKE_CONTROL.test(text)) control.set(text, id);
    // Gemma's runs of spaces are added tokens, which some files spell as SentencePiece does.
    else added.set(isSentencePiece ? text.replaceAll('\u2581', ' ') : text, id);
  }

  const names = [metadata.string('general.architecture', ''), metadata.string('general.name', '')];
  const isPhi3 = isSentencePiece && names.some((name) => /phi[- ]?3/i.test(name));
  const swallowing = isPhi3 ? [...control, ...added].filter(([text]) => !PHI3_KEEPS_SPACE.includes(text)) : [];
  return {
    control: new TokenMatcher(control),
    added: new TokenMatcher(added),
    bos,
    eos,
    endOfTurn,
    swallowsSpace: new Set(swallowing.map(([, id]) => id)),
  };
}
