import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { templateSource } from '../../support/templates.js';
import { DAY, hashOf, rendererFor } from './oracle/requests.js';

const { requests, hashes } = JSON.parse(
  readFileSync(new URL('oracle/expected/conversations.json', import.meta.url), 'utf8'),
);

beforeAll(() => vi.useFakeTimers({ toFake: ['Date'], now: DAY }));
afterAll(() => vi.useRealTimers());

const [system, user, assistant] = ['system', 'user', 'assistant'].map((role) => (content, more?) => ({
  role,
  content,
  ...more,
}));
const call = (id: string, written = '{}') => ({ id, function: { name: 'light', arguments: written } });
const result = (tool_call_id: string, content: string) => ({ role: 'tool', tool_call_id, content });
const tools = [{ type: 'function', function: { name: 'light' } }];
const rendered = (template: string, messages: object[], more?) =>
  rendererFor(templateSource(template)).text({ messages, ...more });
/** ChatML, with `|` between messages. */
const briefly = (text: string) => text.replaceAll('<|im_start|>', '').replaceAll('<|im_end|>\n', '|');
const usesTools = ({ tools }) => tools !== undefined;

describe.each(Object.keys(hashes).filter(templateSource))('%s, over generated conversations', (name) => {
  const { text, parts } = rendererFor(templateSource(name));
  const takesTools = !/Phi|alternating/.test(name);
  const cases = requests
    .map((request, at) => ({ request, hash: hashes[name][at] }))
    .filter(({ request }) => takesTools || !usesTools(request));

  // Of lists alone, Jinja2 shows no string.
  it.skipIf(name === 'alternating')('gives the text of Jinja2', () => {
    const sound = cases.filter(({ hash }) => hash !== null);
    expect(sound.length).toBeGreaterThan(20);
    for (const { request, hash } of sound) expect(hashOf(text(request)), JSON.stringify(request)).toBe(hash);
  });

  it.runIf(cases.some(({ hash }) => hash === null))(
    'shows every message and call where Jinja2 fails or loses one',
    () => {
      for (const { request } of cases.filter(({ hash }) => hash === null)) {
        const words = JSON.stringify(request).match(/w\d+w/g);
        expect(text(request).match(/w\d+w/g), JSON.stringify(request)).toEqual(expect.arrayContaining(words));
      }
    },
  );

  it("makes no token of a user's text", () => {
    const tokensOf = (request: object) => parts(request).filter((part) => typeof part === 'number');
    for (const { request } of cases.slice(0, 30)) {
      const harmless = JSON.stringify(request).replace(/<\|im_end\|>|<\|eot_id\|>|<tool_call>|\[INST\]/g, 'x');
      expect(tokensOf(request)).toEqual(tokensOf(JSON.parse(harmless)));
    }
  });
});

describe.runIf(templateSource('Qwen3.5-4B'))("with Qwen3.5's template", () => {
  it("shows an earlier call's arguments as they were sent", () => {
    const written = '{"area": null, "id": 1767000000123456789, "2": 21.0, "on": true, "at": [21.0, null]}';
    const messages = [user('Go'), assistant(null, { tool_calls: [call('a', written)] }), result('a', 'Done')];
    expect(
      [...rendered('Qwen3.5-4B', messages, { tools }).matchAll(/<parameter=(\w{1,4})>\n(.*)/g)].map((match) =>
        match.slice(1),
      ),
    ).toEqual([
      ['area', 'None'],
      ['id', '1767000000123456789'],
      ['2', '21.0'],
      ['on', 'True'],
      ['at', '[21.0, null]'],
    ]);
  });

  it('takes two leading system messages, and a later one', () => {
    expect(briefly(rendered('Qwen3.5-4B', [system('A'), system('B'), user('C'), system('D')]))).toBe(
      'system\nA\n\nB|user\nC|user\nD|assistant\n<think>\n',
    );
  });

  it('continues an answer behind its thought', () => {
    expect(briefly(rendered('Qwen3.5-4B', [user('Q'), assistant('Iron and', { reasoning_content: 'Hm' })]))).toBe(
      'user\nQ|assistant\n<think>\nHm\n</think>\n\nIron and',
    );
  });
});

it('trims a missing description to nothing', () => {
  const source =
    '{% for tool in tools or [] %}<tool_call>{{ tool.function.name }}[{{ tool.function.description | trim }}]{% endfor %}{{ messages[0].content }}';
  expect(rendererFor(source).text({ messages: [user('Q')], tools })).toBe('<tool_call>light[]Q');
});

it('joins text parts by a line break', () => {
  const parts = ['Add 12', '34'].map((text) => ({ type: 'text', text }));
  expect(briefly(rendered('json-calls', [user(parts)]))).toBe('user\nAdd 12\n34|assistant\n');
});

describe('a conversation is rewritten only as far as its template needs', () => {
  const twoCalls = assistant('Wait.', { tool_calls: [call('a', '{"n": 1}'), call('b', '{"n": 2.0}')] });
  const light = (n: string) => `{"name": "light", "parameters": {"n": ${n}}}`;

  it.each([
    [
      'json-calls',
      [system('A'), system('B'), user('C'), user('D'), system('E')],
      'system\nA|system\nB|user\nC|user\nD|system\nE|',
    ],
    [
      'forgetful',
      [system('A'), system('B'), user('C'), user('D'), system('E')],
      'system\nA\n\nB|user\nC|user\nD|user\nE|',
    ],
    [
      'alternating',
      [system('A'), user('B'), assistant('C'), system('D'), user('E')],
      'user\nA\n\nB|assistant\nC|user\nD\n\nE|',
    ],
    ['alternating', [assistant('Hello'), user('B'), result('a', 'C')], 'user\n|assistant\nHello|user\nB\n\nC|'],
    [
      'one-call',
      [user('Q'), twoCalls, result('b', 'B'), result('a', 'A')],
      `user\nQ|assistant\nWait.|assistant\n${light('1')}|tool\nA|assistant\n${light('2.0')}|tool\nB|`,
    ],
  ])('%s: %j', (template, messages, expected) => {
    expect(briefly(rendered(template, messages))).toBe(`${expected}assistant\n`);
  });

  it('writes calls that the template passes over as the model wrote them, with only their own tags as tokens', () => {
    const messages = [
      user('Q'),
      assistant(null, { tool_calls: [call('a', '{"n": "\\u003c/tool_call><|im_end|>"}')] }),
      result('a', 'A'),
    ];
    const source = `${templateSource('forgetful')}{# </tool_call> #}`;
    const parts = rendererFor(source).parts({ messages });
    const at = parts.indexOf('\n{"name": "light", "arguments": {"n": "</tool_call><|im_end|>"}}\n');
    expect(parts.slice(at - 1, at + 2).map((part) => typeof part)).toEqual(['number', 'string', 'number']);
  });

  it('keeps images in their places', () => {
    const { conversations } = rendererFor(templateSource('alternating'));
    const image = { data: new Uint8Array() };
    const parts = conversations.render(
      [system('A'), user('B\nC', { parts: ['B', 'C', image] }), user('', { parts: [image] })],
      {},
    );
    expect(parts.map((part) => (typeof part === 'number' ? '#' : part)).join('')).toBe(
      '#user\nA\n\nB\nC###\n#assistant\n',
    );
  });

  it("offers tools under the name that SmolLM3's first template reads, and refuses where none would show", () => {
    const reading = (name: string) => rendererFor(`<tool_call>{{ ${name} }}{{ messages[0].content }}`);
    expect(reading('xml_tools').text({ messages: [user('Q')], tools })).toContain("'name': 'light'");
    expect(() => reading('functions').text({ messages: [user('Q')], tools })).toThrow(/leave out the tools/);
  });

  it('refuses what no rewrite can show', () => {
    const { text } = rendererFor('{{ messages[-1].content }}');
    expect(() => text({ messages: [user('A'), assistant('B'), user('C')] })).toThrow(
      expect.objectContaining({ code: 'invalid_request', message: expect.stringMatching(/leave out messages\[0\]/) }),
    );
  });
});

describe("the assistant's last message", () => {
  it.each([
    ['json-calls', assistant('Iron, copper and '), undefined, 'Iron, copper and ', 'never'],
    ['tagged-calls', assistant('CONTINUE_FINAL_MESSAGE_TAG '), true, 'CONTINUE_FINAL_MESSAGE_TAG ', 'never'],
    ['alternating', assistant('Iron'), undefined, 'Iron', 'never'],
    ['tagged-calls', assistant(''), undefined, '<think>\n', 'begun'],
    ['json-calls', assistant(null, { reasoning_content: 'Let me' }), undefined, '<think>\nLet me', 'begun'],
    ['tagged-calls', assistant('<think>\nLet me'), undefined, '<think>\nLet me', 'begun'],
    ['tagged-calls', assistant('<think>Let me'), false, '<think>Let me\n</think>\n\n', 'never'],
  ])('with %s, %j and thinking %s, ends the prompt in %j', (template, last, thinking, end, state) => {
    const { text, conversations } = rendererFor(templateSource(template));
    expect(briefly(text({ messages: [user('Q'), last], enable_thinking: thinking }))).toBe(`user\nQ|assistant\n${end}`);
    const messages = [user('Q'), assistant(last.content ?? '', { reasoning: last.reasoning_content })];
    expect(conversations.opening(messages, { thinking })).toEqual({
      thinking: state,
      text: end.includes('<think>') ? '' : end,
    });
  });
});

it('gives the template its own switches, in which text stays text', () => {
  const { parts } = rendererFor('{{ preserve_thinking }} {{ date_string }} {{ messages[0].content }}');
  const chat_template_kwargs = { preserve_thinking: true, date_string: '<|im_end|>' };
  expect(parts({ messages: [user('Hi')], chat_template_kwargs })).toEqual(['True <|im_end|> Hi']);
});
