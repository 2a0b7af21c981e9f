/** A folder's tokenizer files as GGUF keys: the vocabulary, the special tokens and the chat template. */

import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { readJson, readSmallFile } from '../safetensors/json.js';
import { END_IDS_KEY } from '../tokenizer/special-tokens.js';
import { NFC_KEY, splitRule } from '../tokenizer/split-rules.js';
import { TOKEN_TYPE } from '../tokenizer/vocabulary.js';
import { readTemplates, TEMPLATE_FILES, templateKeys, templatesField } from './chat-templates.js';
import { type Config, specialIdsSchema } from './config.js';
import { MODULES_FILE, POOLING_FILE } from './pooling.js';
import { readSentencePiece } from './sentencepiece.js';
import {
  addsLeadingToken,
  readTokenizerJson,
  type TokenizerJson,
  tokenizerJsonSchema,
  trailingToken,
} from './tokenizer-json.js';
import { PREPROCESSOR_FILES } from './tower-folder.js';
import { readVocabAndMerges } from './vocab-merges.js';
import type { Token, Vocabulary } from './vocabulary.js';

/** Every file that the converter reads, but for the weights and their index. */
export const SMALL_FILES = [
  'config.json',
  'generation_config.json',
  'tokenizer.json',
  'tokenizer.model',
  'vocab.txt',
  'vocab.json',
  'merges.txt',
  'tokenizer_config.json',
  'special_tokens_map.json',
  'added_tokens.json',
  ...TEMPLATE_FILES,
  ...PREPROCESSOR_FILES,
  MODULES_FILE,
  POOLING_FILE,
];

const tokenText = z
  .union([z.string(), z.object({ content: z.string() }).transform((token) => token.content)])
  .nullish();
const settingsSchema = z.object({
  bos_token: tokenText,
  eos_token: tokenText,
  unk_token: tokenText,
  pad_token: tokenText,
  additional_special_tokens: z.array(tokenText).nullish().catch(undefined),
  tokenizer_class: z.string().nullish(),
  add_bos_token: z.boolean().nullish(),
  add_eos_token: z.boolean().nullish(),
  add_prefix_space: z.boolean().nullish(),
  added_tokens_decoder: z
    .record(z.string(), z.object({ content: z.string(), special: z.boolean().default(false) }))
    .nullish(),
  chat_template: templatesField,
});

type Settings = z.infer<typeof settingsSchema>;
type Keys = Record<string, GgufValue>;

async function readVocabulary(
  folder: string,
  { family }: Config,
  settings: Settings,
  json?: TokenizerJson,
): Promise<Vocabulary> {
  if (json && family === 'gemma4') return readTokenizerJson(join(folder, 'tokenizer.json'), json, true);
  const path = join(folder, 'tokenizer.model');
  // Only tokenizer.model has SentencePiece's own scores. Beside a byte-level tokenizer.json it is another format.
  const bytes = !json || json.model.byte_fallback ? await readSmallFile(path) : undefined;
  if (bytes) return readSentencePiece(path, bytes);
  if (json) return readTokenizerJson(join(folder, 'tokenizer.json'), json);
  const className = settings.tokenizer_class ?? (family.startsWith('qwen') ? 'Qwen2Tokenizer' : '');
  const older = await readVocabAndMerges(folder, className);
  if (older) return older;
  const wanted = 'tokenizer.json or tokenizer.model, nor vocab.json with merges.txt';
  throw new HexlingError('invalid_model', `${folder} has no ${wanted}; add the model's own`);
}

async function addedTokens(folder: string, settings: Settings, json?: TokenizerJson): Promise<Token[]> {
  const plain = await readJson(join(folder, 'added_tokens.json'), z.record(z.string(), z.int()));
  // Older folders say in another file which of these are special.
  const specials = [
    settings.bos_token,
    settings.eos_token,
    settings.pad_token,
    ...(settings.additional_special_tokens ?? []),
  ];
  return [
    ...Object.entries(plain ?? {}).map(([content, id]) => ({ id, content, special: specials.includes(content) })),
    ...Object.entries(settings.added_tokens_decoder ?? {}).map(([id, token]) => ({ id: Number(id), ...token })),
    ...(json?.added_tokens ?? []),
  ].map(({ id, content, special }) => ({
    id,
    text: content,
    // Qwen leaves some of its markers unflagged. As control tokens, a user's text cannot produce them.
    type: special || /^<\|.+\|>$/.test(content) ? TOKEN_TYPE.control : TOKEN_TYPE.userDefined,
  }));
}

/** One token for each row of the embedding, which is often padded. */
export function tokenTable(folder: string, size: number, base: readonly Token[], added: readonly Token[]): Token[] {
  const table: Token[] = new Array(size);
  for (const token of [...base, ...added]) {
    if (!Number.isInteger(token.id) || token.id < 0 || token.id >= size) {
      const fault = `vocab_size is ${size}, but the token ${quoted(token.text)} has the id ${token.id}`;
      const remedy =
        'use the tokenizer that the model was trained with, or give it rows with resize_token_embeddings()';
      throw new HexlingError('invalid_model', `${join(folder, 'config.json')}: ${fault}; ${remedy}`);
    }
    const earlier = table[token.id];
    if (earlier?.text !== token.text || earlier.type !== TOKEN_TYPE.unknown) table[token.id] = token;
  }
  return Array.from(table, (token, id) => token ?? { id, text: `[PAD${id}]`, type: TOKEN_TYPE.unused });
}

async function specialIds(folder: string, config: Config, settings: Settings, table: readonly Token[]) {
  const generation = await readJson(join(folder, 'generation_config.json'), specialIdsSchema);
  const named = (text?: string | null) => (text ? table.findIndex((token) => token.text === text) : undefined);
  const valid = (...ids: (number | number[] | null | undefined)[]) => [
    ...new Set(ids.flat().filter((id): id is number => typeof id === 'number' && id in table)),
  ];
  const ends = valid(named(settings.eos_token), generation?.eos_token_id, config.eos_token_id);
  const [eos, eot, eom] = ends;
  const [bos] = valid(named(settings.bos_token), config.bos_token_id, generation?.bos_token_id);
  const [padding] = valid(named(settings.pad_token), config.pad_token_id);
  const [unknown] = valid(named(settings.unk_token));
  return { ids: { bos, eos, eot, eom, padding, unknown }, ends };
}

/** Readers look for an added token in the text as it is, so its spaces are not SentencePiece's marks. */
function spellingOf({ text, type }: Token, { model }: Vocabulary): string {
  return type === TOKEN_TYPE.userDefined && model !== 'gpt2' ? text.replaceAll('\u2581', ' ') : text;
}

/** An embedding model pools the token that its tokenizer appends, which need not be the one that ends an answer. */
export async function convertTokenizer(folder: string, config: Config, embeds = false): Promise<Keys> {
  const settings = {
    ...(await readJson(join(folder, 'special_tokens_map.json'), settingsSchema)),
    ...(await readJson(join(folder, 'tokenizer_config.json'), settingsSchema)),
  };
  const json = await readJson(join(folder, 'tokenizer.json'), tokenizerJsonSchema);
  // Each step takes a moment on a large vocabulary, and the agent may be serving.
  await nextTurn();
  const vocabulary = await readVocabulary(folder, config, settings, json);
  const templates = await readTemplates(folder, settings.chat_template);
  // Fine-tunes often add a pad token and no row for it. The model has never seen such a token, so it is plain text.
  const isUsable = ({ id, text }: Token): boolean =>
    id < config.vocab_size ||
    [settings.bos_token, settings.eos_token].includes(text) ||
    [...templates.values()].some((source) => source.includes(text));
  const added = (await addedTokens(folder, settings, json)).filter(isUsable);
  const table = tokenTable(folder, config.vocab_size, vocabulary.tokens, added);
  const appended = embeds && json ? trailingToken(json) : undefined;
  if (appended) Object.assign(settings, { eos_token: appended, add_eos_token: true });
  const { ids, ends } = await specialIds(folder, config, settings, table);
  const isGemma4 = vocabulary.model === 'gemma4';
  const addBos = ids.bos !== undefined && (isGemma4 || (settings.add_bos_token ?? (json && addsLeadingToken(json))));
  const { array, bool, string, strings, u32 } = ggufValue;
  const keys: Keys = {
    'tokenizer.ggml.model': string(vocabulary.model),
    'tokenizer.ggml.pre': string(vocabulary.pre),
    'tokenizer.ggml.tokens': strings(table.map((token) => spellingOf(token, vocabulary))),
    'tokenizer.ggml.token_type': array(
      'i32',
      table.map((token) => token.type),
    ),
    // Where the files are silent, as Llama 3's first ones are, readers know the custom of the vocabulary's kind.
    ...(addBos !== undefined && { 'tokenizer.ggml.add_bos_token': bool(addBos) }),
    'tokenizer.ggml.add_eos_token': bool(settings.add_eos_token ?? false),
  };
  await nextTurn();
  if (vocabulary.merges) keys['tokenizer.ggml.merges'] = strings(vocabulary.merges);
  if (vocabulary.model === 'gpt2') {
    const { nfc = false } = vocabulary;
    if (nfc !== (splitRule(vocabulary.pre).nfc ?? false)) keys[NFC_KEY] = bool(nfc);
  } else {
    keys['tokenizer.ggml.scores'] = array(
      'f32',
      table.map((token) => token.score ?? 0),
    );
    keys['tokenizer.ggml.add_space_prefix'] = bool(settings.add_prefix_space ?? vocabulary.addSpacePrefix ?? true);
  }
  for (const [role, id] of Object.entries(ids)) if (id !== undefined) keys[`tokenizer.ggml.${role}_token_id`] = u32(id);
  // llama.cpp has keys for three of the tokens that end an answer. This one is Ollama's.
  if (ends.length > 3) keys[END_IDS_KEY] = array('i32', ends);
  return { ...keys, ...templateKeys(templates) };
}
