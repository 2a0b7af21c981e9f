/** How byte-level BPE cuts text into words before merging, by the value of `tokenizer.ggml.pre`. */
import { HexlingError } from '../../errors.js';

/** Overrides the rule's `nfc`. */
export const NFC_KEY = 'tokenizer.ggml.normalizer.nfc';
/** The same, in files that earlier releases converted. */
export const OLD_NFC_KEY = 'tokenizer.hexling.nfc';

export interface SplitRule {
  /** Applied in turn, each to the pieces that the one before left. */
  readonly patterns: readonly RegExp[];
  /** A word that is a token stays whole, even if the merges do not lead to it. */
  readonly wholeWords?: boolean;
  /** The default for a file without `tokenizer.ggml.add_bos_token`. */
  readonly addBos?: boolean;
  /** The model was trained on text in NFC. Few files say so, so the name stands for it. */
  readonly nfc?: boolean;
}

// JavaScript's \s has U+FEFF and lacks U+0085, unlike the engines that these vocabularies were trained with.
const SPACE = String.raw`\p{White_Space}`;
const CONTRACTION = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
const WORD_PREFIX = String.raw`[^\r\n\p{L}\p{N}]?`;
const SPACES = [`${SPACE}+(?![^${SPACE}])`, `${SPACE}+`];
const LINE_ENDS = String.raw`${SPACE}*[\r\n]+`;

function anyOf(...alternatives: string[]): RegExp {
  return new RegExp(alternatives.join('|'), 'gu');
}

function gpt4Style(letters: string, digits: string): RegExp {
  const punctuation = String.raw` ?[^${SPACE}${letters}\p{N}]+[\r\n]*`;
  return anyOf(CONTRACTION, `${WORD_PREFIX}[${letters}]+`, digits, punctuation, LINE_ENDS, ...SPACES);
}

/** A capital after a small letter starts a new word. */
function caseAware(wordEnding: string, digits: string): RegExp {
  const upper = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
  const lower = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
  const words = [`${upper}*${lower}+`, `${upper}+${lower}*`].map((word) => WORD_PREFIX + word + wordEnding);
  return anyOf(...words, digits, String.raw` ?[^${SPACE}\p{L}\p{N}]+[\r\n/]*`, LINE_ENDS, ...SPACES);
}

const LETTER = String.raw`\p{L}`;
const DIGIT = String.raw`\p{N}`;
const THREE_DIGITS = `${DIGIT}{1,3}`;
const GPT2 = anyOf("'(?:[stmd]|re|ve|ll)", ` ?${LETTER}+`, ` ?${DIGIT}+`, ` ?[^${SPACE}${LETTER}${DIGIT}]+`, ...SPACES);
const GPT4 = gpt4Style(LETTER, THREE_DIGITS);
const QWEN2 = gpt4Style(LETTER, DIGIT);
const DEEPSEEK_CODER = [
  String.raw`[\r\n]`,
  `${SPACE}?${LETTER}+`,
  String.raw`${SPACE}?\p{P}+`,
  String.raw`[\u0800-\u9fa5\uac00-\ud7ff]+`,
  DIGIT,
].map((pattern) => anyOf(pattern));

const RULES: readonly (readonly [names: readonly string[], rule: SplitRule])[] = [
  [['gpt-2', 'phi-2', 'olmo'], { patterns: [GPT2] }],
  [['smollm', 'starcoder', 'refact'], { patterns: [anyOf(DIGIT), GPT2] }],
  [
    ['llama-bpe', 'llama3', 'llama-v3', 'falcon3', 'pixtral', 'lfm2'],
    { patterns: [GPT4], wholeWords: true, addBos: true },
  ],
  [['dbrx', 'smaug-bpe'], { patterns: [GPT4] }],
  [['qwen2'], { patterns: [QWEN2], nfc: true }],
  [['deepseek-r1-qwen', 'megrez'], { patterns: [QWEN2] }],
  [['qwen35'], { patterns: [gpt4Style(String.raw`\p{L}\p{M}`, DIGIT)], nfc: true }],
  [['minicpm5'], { patterns: [anyOf(THREE_DIGITS), gpt4Style(LETTER, `${DIGIT}+`)], wholeWords: true }],
  [['deepseek-coder'], { patterns: DEEPSEEK_CODER }],
  [['gpt-4o'], { patterns: [caseAware(`(?:${CONTRACTION})?`, THREE_DIGITS)] }],
  [['tekken'], { patterns: [caseAware('', DIGIT)], wholeWords: true, addBos: true }],
];

export const PRE_TOKENIZERS: readonly string[] = RULES.flatMap(([names]) => names);

export function splitRule(name: string): SplitRule {
  const rule = RULES.find(([names]) => names.includes(name))?.[1];
  if (rule) return rule;
  throw new HexlingError(
    'unsupported_model',
    name === ''
      ? 'the model does not name its pre-tokenizer (tokenizer.ggml.pre), and a guess would spoil its answers; fetch a newer file or convert it again'
      : `the model's pre-tokenizer ${JSON.stringify(name.slice(0, 40))} is unknown; use a model with one of ${PRE_TOKENIZERS.join(', ')}`,
  );
}

/** The matches and what lies between them, so that no text is lost. */
export function* splitWords(text: string, patterns: readonly RegExp[]): Generator<string> {
  if (patterns.length === 0) {
    yield text;
    return;
  }
  const rest = patterns.slice(1);
  let done = 0;
  for (const match of text.matchAll(patterns[0])) {
    if (match.index > done) yield* splitWords(text.slice(done, match.index), rest);
    yield* splitWords(match[0], rest);
    done = match.index + match[0].length;
  }
  if (done < text.length) yield* splitWords(text.slice(done), rest);
}
