/** Reads the pair of files that older folders have in place of tokenizer.json: vocab.json and merges.txt. */
import { join } from 'node:path';
import { z } from 'zod';
import { decodeText } from '../../util/text.js';
import { quoted } from '../gguf/format.js';
import { badFile, readJson, readSmallFile } from '../safetensors/json.js';
import { TOKEN_TYPE } from '../tokenizer/vocabulary.js';
import { unsupported } from './config.js';
import type { Vocabulary } from './vocabulary.js';

/** The files do not say how text is split. That is in the code of the tokenizer's class. */
const CLASSES: Readonly<Record<string, Pick<Vocabulary, 'pre' | 'nfc'>>> = {
  GPT2Tokenizer: { pre: 'gpt-2' },
  Qwen2Tokenizer: { pre: 'qwen2', nfc: true },
  Qwen3_5Tokenizer: { pre: 'qwen35', nfc: true },
};

/** Undefined unless both are there. */
export async function readVocabAndMerges(folder: string, className: string): Promise<Vocabulary | undefined> {
  const path = join(folder, 'merges.txt');
  const vocab = await readJson(join(folder, 'vocab.json'), z.record(z.string(), z.int()));
  const bytes = await readSmallFile(path);
  if (!vocab || !bytes) return undefined;
  const name = className.replace(/Fast$/, '');
  if (!Object.hasOwn(CLASSES, name)) {
    throw unsupported(
      path,
      `reading it for the tokenizer_class ${quoted(className)}`,
      "add the model's tokenizer.json",
    );
  }
  const merges = decodeText(bytes, path, 'invalid_model')
    .split(/\r?\n/)
    .filter((line) => line !== '' && !line.startsWith('#version'));
  const odd = merges.find((line) => !/^[^ ]+ [^ ]+$/.test(line));
  if (odd !== undefined) throw badFile(path, `the line ${quoted(odd)} is not a pair of tokens`);
  const tokens = Object.entries(vocab).map(([text, id]) => ({ id, text, type: TOKEN_TYPE.normal }));
  return { model: 'gpt2', ...CLASSES[name], tokens, merges };
}
