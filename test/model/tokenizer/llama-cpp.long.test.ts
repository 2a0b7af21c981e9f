import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ChatTemplate } from '../../../agent/model/chat-template.js';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { writeGguf } from '../../../agent/model/gguf/writer.js';
import { PRE_TOKENIZERS, splitRule } from '../../../agent/model/tokenizer/split-rules.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { awkwardText } from '../../support/awkward-text.js';
import { scratchFolder } from '../../support/cli.js';
import { llamaTool, publicData } from '../../support/requirements.js';
import { metadataWith, packagedMetadata, publicMetadata } from '../../support/vocabularies.js';

const llamaTokenize = llamaTool('llama-tokenize');
const TEXT = fc.sample(awkwardText, { seed: 7, numRuns: 600 }).join('');

function oracle(model: string, text: string, ...flags: string[]): number[] {
  const file = join(scratchFolder(), 'input.txt');
  writeFileSync(file, text);
  const args = ['-m', model, '-f', file, '--ids', '--no-bos', '--no-escape', '--log-disable', ...flags];
  return JSON.parse(execFileSync(llamaTokenize, args, { encoding: 'utf8' }));
}

describe.skipIf(!llamaTokenize)('llama-tokenize agrees', () => {
  const llama3 = packagedMetadata('llama-bpe');

  // This build is older than minicpm5.
  it.each(PRE_TOKENIZERS.filter((name) => name !== 'minicpm5'))('on the split of %s', async (pre) => {
    const metadata = metadataWith({ pre: ggufValue.string(pre) }, [
      ...llama3,
      ['general.architecture', ggufValue.string('llama')],
    ]);
    const path = join(scratchFolder(), 'vocabulary.gguf');
    await writeGguf(path, { metadata, tensors: [] });
    // llama.cpp approximates these two patterns: it sees letter case in ASCII only, and no combining marks.
    const approximated = ['gpt-4o', 'tekken'].includes(pre) ? /\P{ASCII}/gu : /(?!)/g;
    // And it takes wide spaces out of DeepSeek's range of CJK, which in the publisher's pattern starts at U+0800.
    const text = TEXT.replace(pre === 'deepseek-coder' ? /[\u2000-\u3000](?<=\s)/g : approximated, '');
    // Nor does it normalize, as Qwen's own tokenizer does.
    const normalized = splitRule(pre).nfc ? text.normalize('NFC') : text;
    expect(loadTokenizer(metadata).encode(text)).toEqual(oracle(path, normalized, '--no-parse-special'));
  });

  const folder = publicData('');
  it.skipIf(!folder).each(['llama-spm', 'phi-3'] as const)('on %s', async (name) => {
    const expected = oracle(`${folder}/vocab/ggml-vocab-${name}.gguf`, TEXT, '--no-parse-special');
    expect(loadTokenizer(await publicMetadata(name)).encode(TEXT)).toEqual(expected);
  });

  it.skipIf(!folder)('on a Phi-3.5 chat, with its whitespace rule', async () => {
    const tokenizer = loadTokenizer(await publicMetadata('phi-3'));
    const source = readFileSync(`${folder}/templates/microsoft-Phi-3.5-mini-instruct.jinja`, 'utf8');
    const parts = new ChatTemplate(source, tokenizer).render([
      { role: 'system', content: ' Be brief.\n' },
      { role: 'user', content: TEXT },
    ]);
    const rendered = `<|system|>\n Be brief.\n<|end|>\n<|user|>\n${TEXT}<|end|>\n<|assistant|>\n`;
    expect(tokenizer.encodeParts(parts)).toEqual(oracle(`${folder}/vocab/ggml-vocab-phi-3.gguf`, rendered));
  });
});
