/** A WordPiece vocabulary as GGUF keys, from tokenizer.json or else from vocab.txt. */
import { join } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { decodeText } from '../../util/text.js';
import { quoted } from '../gguf/format.js';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { badFile, check, readJson, readSmallFile } from '../safetensors/json.js';
import { TOKEN_TYPE } from '../tokenizer/vocabulary.js';
import { LONGEST_WORD, LOWERCASE_KEY, STRIP_ACCENTS_KEY } from '../tokenizer/word-piece.js';
import { unsupported } from './config.js';
import { tokenTable } from './tokenizer.js';
import type { Token } from './vocabulary.js';

/** By the name of their key. */
const SPECIAL = { bos: '[CLS]', seperator: '[SEP]', unknown: '[UNK]', padding: '[PAD]', mask: '[MASK]' };

const jsonSchema = z.object({
  added_tokens: z.array(z.object({ id: z.int(), content: z.string(), special: z.boolean().optional() })).default([]),
  normalizer: z.looseObject({ lowercase: z.boolean().optional(), strip_accents: z.boolean().nullish() }).nullish(),
  pre_tokenizer: z.looseObject({}).nullish(),
  model: z.looseObject({}),
});

const settingsSchema = z.object({
  do_lower_case: z.boolean().optional(),
  strip_accents: z.boolean().nullish(),
  tokenize_chinese_chars: z.boolean().optional(),
});

interface WordPieces {
  readonly ids: readonly (readonly [text: string, id: number])[];
  readonly added?: z.infer<typeof jsonSchema>['added_tokens'];
  readonly lowercase?: boolean;
  readonly stripAccents?: boolean | null;
}

function fromJson(
  path: string,
  { model, normalizer, pre_tokenizer, added_tokens }: z.infer<typeof jsonSchema>,
): WordPieces {
  const usual: [string, unknown, unknown][] = [
    ['a tokenizer of type', model.type ?? 'WordPiece', 'WordPiece'],
    ['the normalizer', normalizer?.type, 'BertNormalizer'],
    ['the pre-tokenizer', pre_tokenizer?.type, 'BertPreTokenizer'],
    ['clean_text =', normalizer?.clean_text ?? true, true],
    ['handle_chinese_chars =', normalizer?.handle_chinese_chars ?? true, true],
    ['continuing_subword_prefix =', model.continuing_subword_prefix ?? '##', '##'],
    ['max_input_chars_per_word =', model.max_input_chars_per_word ?? LONGEST_WORD, LONGEST_WORD],
  ];
  const odd = usual.find(([, found, expected]) => found !== expected);
  if (odd) throw unsupported(path, `${odd[0]} ${quoted(String(odd[1]))} in a BERT model`);
  const ids = Object.entries(check(path, z.record(z.string(), z.int()), model.vocab));
  return { ids, added: added_tokens, lowercase: normalizer?.lowercase, stripAccents: normalizer?.strip_accents };
}

async function fromList(folder: string): Promise<WordPieces> {
  const [path, settingsPath] = [join(folder, 'vocab.txt'), join(folder, 'tokenizer_config.json')];
  const bytes = await readSmallFile(path);
  if (!bytes)
    throw new HexlingError('invalid_model', `${folder} has no tokenizer.json or vocab.txt; add the model's own`);
  const settings = await readJson(settingsPath, settingsSchema);
  if (settings?.tokenize_chinese_chars === false) throw unsupported(settingsPath, 'tokenize_chinese_chars = false');
  const lines = decodeText(bytes, path, 'invalid_model')
    .replace(/\r?\n$/, '')
    .split(/\r?\n/);
  const ids = lines.map((text, id) => [text, id] as const);
  return { ids, lowercase: settings?.do_lower_case, stripAccents: settings?.strip_accents };
}

/** GGUF marks the pieces that start a word, where BERT marks those that continue one. */
function tokenOf([text, id]: readonly [string, number]): Token {
  if (Object.values(SPECIAL).includes(text)) return { id, text, type: TOKEN_TYPE.control };
  return { id, text: text.startsWith('##') ? text.slice(2) : `\u2581${text}`, type: TOKEN_TYPE.normal };
}

export async function convertWordPiece(folder: string, size: number): Promise<Record<string, GgufValue>> {
  const path = join(folder, 'tokenizer.json');
  const json = await readJson(path, jsonSchema);
  const { ids, added = [], lowercase = true, stripAccents } = json ? fromJson(path, json) : await fromList(folder);
  // Those are matched after the text is normalized, which a GGUF file cannot say.
  const word = added.find(({ special }) => !special);
  if (word) throw unsupported(path, `the added word ${quoted(word.content)} in a BERT model`);
  const controls = added.map(({ id, content }) => ({ id, text: content, type: TOKEN_TYPE.control }));
  const table = tokenTable(folder, size, ids.map(tokenOf), controls);
  const { array, bool, string, strings, u32 } = ggufValue;
  const special = Object.entries(SPECIAL).map(([role, text]) => {
    const id = table.findIndex((token) => token.text === text);
    if (id < 0) throw badFile(folder, `its vocabulary has no ${text}`);
    return [`tokenizer.ggml.${role}_token_id`, u32(id)];
  });
  const types = table.map(({ type }) => type);
  return {
    'tokenizer.ggml.model': string('bert'),
    'tokenizer.ggml.tokens': strings(table.map(({ text }) => text)),
    'tokenizer.ggml.token_type': array('i32', types),
    [LOWERCASE_KEY]: bool(lowercase),
    [STRIP_ACCENTS_KEY]: bool(stripAccents ?? lowercase),
    ...Object.fromEntries(special),
  };
}
