/** Reads a tokenizer.json: byte-level BPE with a split pattern that we know, or SentencePiece BPE restated. */
import { z } from 'zod';
import { quoted } from '../gguf/format.js';
import { badFile } from '../safetensors/json.js';
import { TOKEN_TYPE } from '../tokenizer/vocabulary.js';
import { unsupported } from './config.js';
import type { Token, Vocabulary } from './vocabulary.js';

const stepSchema = z.looseObject({
  type: z.string(),
  pattern: z.object({ Regex: z.string().optional(), String: z.string().optional() }).optional(),
  single: z.array(z.object({ SpecialToken: z.object({ id: z.string() }).optional() })).optional(),
});
const steps = z.array(stepSchema).optional();
const stageSchema = stepSchema.extend({ pretokenizers: steps, normalizers: steps, processors: steps }).nullish();

export const tokenizerJsonSchema = z.object({
  added_tokens: z
    .array(z.object({ id: z.int(), content: z.string(), special: z.boolean().default(false) }))
    .default([]),
  normalizer: stageSchema,
  pre_tokenizer: stageSchema,
  post_processor: stageSchema,
  model: z.object({
    type: z.string().default('BPE'),
    byte_fallback: z.boolean().default(false),
    ignore_merges: z.boolean().optional(),
    unk_token: z.string().nullish(),
    // Checked while they are read: a schema would copy 250,000 entries of each.
    vocab: z.custom<Record<string, unknown>>((value) => typeof value === 'object' && value !== null),
    merges: z.custom<unknown[]>(Array.isArray).default([]),
  }),
});

export type TokenizerJson = z.infer<typeof tokenizerJsonSchema>;
type Step = z.infer<typeof stepSchema>;

const CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const splitPattern = (letters: string, digits: string, others: string) =>
  String.raw`${CONTRACTIONS}|[^\r\n\p{L}\p{N}]?${letters}+|${digits}| ?[^\s${others}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

function caseAwarePattern(wordEnding: string, digits: string): string {
  const [upper, lower] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];
  const words = [`${upper}*${lower}+`, `${upper}+${lower}*`].map(
    (word) => String.raw`[^\r\n\p{L}\p{N}]?${word}${wordEnding}`,
  );
  return String.raw`${words.join('|')}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
}

/** GGUF's name for each chain of pre-tokenizers, as `describeStep` writes it. */
const SPLIT_NAMES = new Map([
  ['ByteLevel+regex', 'gpt-2'],
  ['Digits+individual ByteLevel+regex', 'smollm'],
  [`${splitPattern('\\p{L}', '\\p{N}{1,3}', '\\p{L}\\p{N}')} ByteLevel`, 'llama-bpe'],
  [`${splitPattern('\\p{L}', '\\p{N}', '\\p{L}\\p{N}')} ByteLevel`, 'qwen2'],
  [`${splitPattern('[\\p{L}\\p{M}]', '\\p{N}', '\\p{L}\\p{M}\\p{N}')} ByteLevel`, 'qwen35'],
  [`${caseAwarePattern(`${CONTRACTIONS}?`, '\\p{N}{1,3}')} ByteLevel`, 'gpt-4o'],
  [`${caseAwarePattern('', '\\p{N}')} ByteLevel`, 'tekken'],
  [`\\p{N}{1,3} ${splitPattern('\\p{L}', '\\p{N}+', '\\p{L}\\p{N}')} ByteLevel`, 'minicpm5'],
  [
    `[\r\n] \\s?\\p{L}+ \\s?\\p{P}+ [\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+ Digits+individual ByteLevel`,
    'deepseek-coder',
  ],
]);

function stepsOf(stage: z.infer<typeof stageSchema>): Step[] {
  return stage ? (stage.pretokenizers ?? stage.normalizers ?? stage.processors ?? [stage]) : [];
}

function describeStep(step: Step): string {
  if (step.type === 'Digits') return step.individual_digits ? 'Digits+individual' : 'Digits';
  if (step.type === 'ByteLevel')
    return `ByteLevel${step.add_prefix_space ? '+space' : ''}${step.use_regex === false ? '' : '+regex'}`;
  // The known patterns match every character, so keeping the matches is the same as cutting around them.
  const keepsMatches = step.behavior === (step.invert ? 'Removed' : 'Isolated');
  return (keepsMatches && step.pattern?.Regex) || step.type;
}

/** Whether a special token is put in front of every text. Undefined if there is no template that would say so. */
export function addsLeadingToken(json: TokenizerJson): boolean | undefined {
  const templates = stepsOf(json.post_processor).flatMap(({ single }) => (single ? [single] : []));
  return templates.length > 0 ? templates.some(([first]) => first?.SpecialToken !== undefined) : undefined;
}

/** The special token that is put after every text, if there is one. */
export function trailingToken(json: TokenizerJson): string | undefined {
  return stepsOf(json.post_processor).flatMap((step) => step.single?.at(-1)?.SpecialToken?.id ?? [])[0];
}

function readMerges(path: string, json: TokenizerJson): string[][] {
  return json.model.merges.map((merge, index) => {
    const pair = typeof merge === 'string' ? merge.split(' ') : merge;
    if (Array.isArray(pair) && pair.length === 2 && pair.every((part) => typeof part === 'string')) return pair;
    throw badFile(path, `merge ${index} is not a pair of tokens`);
  });
}

function readTokens(path: string, { model }: TokenizerJson): Token[] {
  return Object.keys(model.vocab).map((text) => {
    const id = model.vocab[text];
    if (typeof id !== 'number') throw badFile(path, `the token ${quoted(text)} has no id`);
    return { id, text, type: TOKEN_TYPE.normal };
  });
}

/** GGUF's SentencePiece merges the pair whose result scores highest, so a token scores by its first merge. */
function asSentencePiece(path: string, json: TokenizerJson, keepsMerges: boolean): Vocabulary {
  const preparation = [...stepsOf(json.normalizer), ...stepsOf(json.pre_tokenizer)];
  // Gemma splits at spaces after it has replaced them all.
  const isIdle = (step: Step): boolean => step.pattern?.String === ' ' && preparation[0].type === 'Replace';
  const odd = preparation.find((step) => !['Prepend', 'Replace', 'Metaspace'].includes(step.type) && !isIdle(step));
  if (odd) throw unsupported(path, `the step ${quoted(odd.type)} before SentencePiece`);
  const merges = readMerges(path, json);
  const ranks = new Map(merges.map((pair, rank) => [pair.join(''), rank] as const).reverse());
  const tokens = readTokens(path, json).map((token) => ({
    ...token,
    score: -(ranks.get(token.text) ?? merges.length),
    type: /^<0x[0-9A-F]{2}>$/.test(token.text)
      ? TOKEN_TYPE.byte
      : token.text === json.model.unk_token
        ? TOKEN_TYPE.unknown
        : token.type,
  }));
  const addSpacePrefix = preparation.some(
    (step) => step.type === 'Prepend' || (step.type === 'Metaspace' && step.prepend_scheme !== 'never'),
  );
  if (!keepsMerges) return { model: 'llama', pre: 'default', tokens, addSpacePrefix };
  return { model: 'gemma4', pre: 'gemma4', tokens, addSpacePrefix, merges: merges.map((pair) => pair.join(' ')) };
}

/** `keepsMerges` asks for Gemma 4's form of a SentencePiece vocabulary. */
export function readTokenizerJson(path: string, json: TokenizerJson, keepsMerges = false): Vocabulary {
  if (json.model.type !== 'BPE') throw unsupported(path, `a tokenizer of type ${quoted(json.model.type)}`);
  if (json.model.byte_fallback) return asSentencePiece(path, json, keepsMerges);
  const normalizer = stepsOf(json.normalizer).find((step) => step.type !== 'NFC');
  if (normalizer) throw unsupported(path, `the normalizer ${quoted(normalizer.type)}`);
  const chain = stepsOf(json.pre_tokenizer).map(describeStep).join(' ');
  const pre = SPLIT_NAMES.get(chain);
  if (!pre) throw unsupported(path, `the pre-tokenizer ${quoted(chain)}`);
  return {
    model: 'gpt2',
    // The same split, but a word that is a token is merged like any other.
    pre: pre === 'llama-bpe' && json.model.ignore_merges === false ? 'dbrx' : pre,
    nfc: stepsOf(json.normalizer).length > 0,
    tokens: readTokens(path, json),
    merges: readMerges(path, json).map((pair) => pair.join(' ')),
  };
}
