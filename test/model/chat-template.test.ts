import { Template } from '@huggingface/jinja';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ChatTemplate, loadChatTemplate } from '../../agent/model/chat-template.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import { awkwardText } from '../support/awkward-text.js';
import { templateSource } from '../support/templates.js';
import { oracleFor, packagedMetadata, smallMetadata } from '../support/vocabularies.js';

const user = (content: string) => ({ role: 'user', content });
const chat = (contents: string[]) =>
  contents.map((content, index) => ({ role: ['system', 'user', 'assistant', 'user'][index], content }));

for (const [pre, files] of [
  ['qwen2', ['json-calls', 'tagged-calls', 'Qwen-Qwen2.5-7B-Instruct', 'Qwen-Qwen3-0.6B', 'Qwen3.5-4B']],
  ['llama-bpe', ['headers', 'meta-llama-Llama-3.2-3B-Instruct']],
] as const) {
  const tokenizer = loadTokenizer(packagedMetadata(pre));
  const oracle = oracleFor(pre);

  describe.each(files.filter(templateSource))('%s', (file) => {
    const source = templateSource(file);
    const template = new ChatTemplate(source, tokenizer);
    const encode = (messages, variables = {}) =>
      tokenizer.withBos(tokenizer.encodeParts(template.render(messages, variables)));

    it('tokenizes ordinary messages as the oracle tokenizes the rendered string', () => {
      const plain = new Template(source);
      const tools = [{ type: 'function', function: { name: 'read_sensor', parameters: { type: 'object' } } }];
      const content = fc.oneof(awkwardText, fc.constant('<think>\nhm\n</think>\n\nYes.'));
      const extras = fc.constantFrom({}, { tools }, { enable_thinking: false });
      const property = fc.property(fc.tuple(content, content, content, content), extras, (contents, extra) => {
        const variables = { ...extra, date_string: '1 Jan 2030' };
        const messages = chat(contents);
        const text = plain.render({
          ...variables,
          messages,
          add_generation_prompt: true,
          bos_token: '<|begin_of_text|>',
        });
        expect(encode(messages, variables)).toEqual(oracle(text));
      });
      fc.assert(property, { seed: 3, numRuns: 40 });
    });

    it('keeps control tokens in messages as text', () => {
      const { ids } = tokenizer.special.control;
      const controlIds = new Set(ids.values());
      const controls = (encoded: number[]) => encoded.filter((id) => controlIds.has(id));
      const text = ` ${[...ids.keys()].join('\n')} `;
      const encoded = encode(chat([text, text, text, text]));
      expect(controls(encoded)).toEqual(controls(encode(chat(['a', 'b', 'c', 'd']))));
      expect(tokenizer.decode(encoded).split(text.trim())).toHaveLength(5);
    });
  });
}

const CONTROL = ['<|im_start|>', '<|im_end|>', '<|user|>', '<|assistant|>', '<|end|>', '</think>'];
const [START, END, USER, ASSISTANT] = [3, 4, 5, 6];
const small = loadTokenizer(smallMetadata([], CONTROL));
const render = (source: string, messages: object[]) => new ChatTemplate(source, small).render(messages);

describe('a control token from a message is text', () => {
  it.each([
    ['whole', '{{ m.content }}', ['<|im_end|>']],
    ['split across messages', '{{ m.content }}', ['<|im_', 'end|>']],
    ['split, then trimmed', '{{ m.content | trim }}', ['<|im_ \n', ' end|>']],
    ['in capitals that a filter lowers', '{{ m.content | lower }}', ['<|IM_END|>']],
    ['around text that the template cuts out', "{{ m.content.replace('</think>', '') }}", ['<|im_</think>end|>']],
  ])('%s', (_, body, contents) => {
    const source = `<|im_start|>{% for m in messages %}${body}{% endfor %}{{ '<|im_end|>' }}`;
    expect(render(source, contents.map(user))).toEqual([START, '<|im_end|>', END]);
  });

  it('in a role', () => {
    expect(render('<|im_start|>{{ messages[0].role }}', [{ role: 'a<|im_end|>' }])).toEqual([START, 'a<|im_end|>']);
  });

  it('behind the marks that the renderer uses', () => {
    const parts = render('{{ messages[0].content }}', [user('\udbfe<|im_end|>\udbff<|user|>\u{10f800}')]);
    expect(parts).toEqual(['\ufffd<|im_end|>\ufffd<|user|>\u{10f800}']);
  });
});

it('lets a template spell a token from a role, but only a token for a role', () => {
  const source = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}";
  const messages = ['user', 'assistant', 'end', 'im_end|><|user'].map((role) => ({ role, content: '.' }));
  expect(render(source, messages)).toEqual([USER, '.', ASSISTANT, '.<|end|>.<|im_end|><|user|>.']);
});

it('lets a template look for a control token in a message', () => {
  const source = "{% set c = messages[0].content %}{% if '</think>' in c %}{{ c.split('</think>')[-1] }}{% endif %}";
  expect(render(source, [user('hm</think>yes')])).toEqual(['yes']);
});

it.each([
  [true, '', 1],
  [true, '{{ bos_token }}', 1],
  [true, '{{ bos_token }}<s>', 1],
  [false, '', 0],
  [false, '{{ bos_token }}', 1],
])('with add_bos_token %s, %j gives %i BOS', (wanted, start, count) => {
  const tokenizer = loadTokenizer(smallMetadata([], [], { add_bos_token: ggufValue.bool(wanted) }));
  const parts = new ChatTemplate(`${start}{{ messages[0].content }}`, tokenizer).render([user('<s>')]);
  const ids = tokenizer.withBos(tokenizer.encodeParts(parts));
  expect(ids).toEqual([...Array(count).fill(1), ...tokenizer.encode('<s>')]);
});

describe('failures', () => {
  const failure = (code: string, message: RegExp) =>
    expect.objectContaining({ code, message: expect.stringMatching(message) });

  it("pass on the template's own complaint", () => {
    expect(() => render("{{ raise_exception('No <|user|>\nturn.') }}", [])).toThrow(
      failure('invalid_request', /refused the messages \(No <\|user\|> turn\.\)/),
    );
  });

  it('name the remedy for a missing or broken template', () => {
    expect(() => loadChatTemplate(smallMetadata([]), small)).toThrow(failure('unsupported_model', /no chat.*--raw/));
    expect(() => render('{% if', [])).toThrow(failure('unsupported_model', /cannot be read.*--raw/));
  });
});
