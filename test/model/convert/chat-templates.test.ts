import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from 'vitest';
import { PromptEncoder } from '../../../agent/engine/prompt-encoder.js';
import { describeFolder } from '../../../agent/model/convert/safetensors-source.js';
import { ggufValue, Metadata } from '../../../agent/model/gguf/metadata.js';
import { writeCheckpoint } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { tokenizerMetadata } from '../../support/generated-metadata.js';

const SAID = '{% for m in messages %}{{ m.content }}{% endfor %}';
const [PLAIN, RAG] = [`plain ${SAID}`, `rag ${SAID}`];
const TOOL_USE = `{# <tool_call> #}{% for tool in tools %}{{ tool.function.name }} {% endfor %}${SAID}`;
const NAMED = { rag: RAG, tool_use: TOOL_USE, default: PLAIN };
const LISTED = Object.entries(NAMED).map(([name, template]) => ({ name, template }));

function prompts(keys: object) {
  const encoder = new PromptEncoder({
    gguf: { metadata: new Metadata(new Map(Object.entries(keys)), 't') },
    context: 99,
    vocabSize: Infinity,
  });
  return (options = {}) => encoder.conversations.render([{ role: 'user', content: 'Q' }], options).join('');
}

const tools = [{ name: 'light' }];

it.each([
  ['a list in tokenizer_config.json', { 'tokenizer_config.json': { chat_template: LISTED } }],
  ['a mapping in chat_template.json', { 'chat_template.json': { chat_template: NAMED } }],
  [
    'files of their own',
    {
      'chat_template.json': { chat_template: 'stale' },
      'chat_template.jinja': PLAIN,
      'additional_chat_templates/rag.jinja': RAG,
      'additional_chat_templates/tool_use.jinja': TOOL_USE,
      'additional_chat_templates/._tool_use.jinja': '\0\x05',
    },
  ],
])('keeps named templates from %s, and uses tool_use for tools', async (_, files) => {
  const folder = writeCheckpoint(scratchFolder(), 'llama', {});
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), typeof content === 'string' ? content : JSON.stringify(content));
  }
  const { keys } = (await describeFolder(folder)).contents(() => false);
  const metadata = new Metadata(new Map(Object.entries(keys)), folder);
  expect([...metadata.strings('tokenizer.chat_templates')]).toEqual(['rag', 'tool_use']);
  expect(metadata.string('tokenizer.chat_template.rag')).toBe(RAG);
  const render = prompts(keys);
  expect([render(), render({ tools }), render({ tools, toolChoice: 'none' })]).toEqual([
    'plain Q',
    'light Q',
    'plain Q',
  ]);
});

it('chats with a file that has only named templates', () => {
  const { 'tokenizer.chat_template': _, ...vocabulary } = tokenizerMetadata(600);
  const render = prompts({ ...vocabulary, 'tokenizer.chat_template.tool_use': ggufValue.string(TOOL_USE) });
  expect([render(), render({ tools })]).toEqual(['Q', 'light Q']);
});

it('chats with a file whose template for tools is broken', () => {
  const templates = {
    'tokenizer.chat_template': ggufValue.string(PLAIN),
    'tokenizer.chat_template.tool_use': ggufValue.string('{% if'),
  };
  const render = prompts({ ...tokenizerMetadata(600), ...templates });
  expect(render()).toBe('plain Q');
  expect(() => render({ tools })).toThrow(/cannot be read/);
});
