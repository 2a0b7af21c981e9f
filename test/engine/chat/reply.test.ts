import { Template } from '@huggingface/jinja';
import { describe, expect, it } from 'vitest';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { objectOf } from '../../support/schemas.js';
import { templateSource } from '../../support/templates.js';
import { packagedMetadata, smallMetadata } from '../../support/vocabularies.js';

const user = { role: 'user', content: 'Set the fan' };
const properties = { label: { type: 'string' }, speed: { type: 'integer', maximum: 9 }, zones: { type: 'array' } };
const tools = [
  { name: 'set_fan', description: 'Sets it', parameters: objectOf(properties, ['speed']) },
  { name: 'stop' },
];
const jsonCall = (values: string, name = 'set_fan') =>
  `<tool_call>\n{"name": "${name}", "arguments": ${values}}\n</tool_call>`;

async function recite(engine: RecitingEngine | string, wanted: string, options = {}) {
  const reciter = typeof engine === 'string' ? new RecitingEngine(encoderFor(TEMPLATES[engine])) : engine;
  reciter.wanted = wanted;
  const streamed = { text: '', reasoning: '' };
  const answer = await reciter.generate({
    prompt: { messages: [user] },
    onText: (text) => (streamed.text += text),
    onReasoning: (text) => (streamed.reasoning += text),
    ...options,
  });
  expect(streamed).toEqual({ text: answer.text, reasoning: answer.reasoning ?? '' });
  const calls = answer.toolCalls?.map((call) => [call.name, JSON.parse(call.arguments)]);
  return { ...answer, calls, prompt: reciter.prompt };
}

describe('thinking', () => {
  it.each([
    ['qwen3', '<think>\nIs 1 < 2?\n\nYes\n</think>\n\nIt is <think>.', 'Is 1 < 2?\n\nYes', 'It is <think>.'],
    ['qwen3', '<thin air', undefined, '<thin air'],
    ['qwen3', '<think>\n\n</think>\n\nHi', undefined, 'Hi'],
    ['qwen35', 'Hm </thin\n</think>\n\nHi', 'Hm </thin', 'Hi'],
    ['qwen35', 'Never done </th', 'Never done </th', ''],
    ['plain', '<think>a</think>b', undefined, '<think>a</think>b'],
  ])('%s: %j', async (template, wanted, reasoning, text) => {
    const answer = await recite(template, wanted);
    expect([answer.reasoning, answer.text]).toEqual([reasoning, text]);
  });

  it.each(['qwen3', 'qwen35', 'alwaysThinking'])('is turned off for %s', async (template) => {
    const { prompt, text } = await recite(template, 'Hi', { thinking: false });
    expect([text, prompt]).toEqual(['Hi', expect.stringMatching(/<think>\s*<\/think>\s*$/)]);
  });

  it('is not ended by a stop string', async () => {
    const answer = await recite('qwen3', '<think>a\n\nb</think>\n\nOne\n\nTwo', { stop: ['\n\n'] });
    expect(answer).toMatchObject({ reasoning: 'a\n\nb', text: 'One', finishReason: 'stop' });
  });

  it('is free under a schema, which holds the text after it', async () => {
    const schema = { type: 'object' };
    expect(await recite('qwen3', '<think>no JSON</think>\n\n{}', { schema })).toMatchObject({ text: '{}' });
    await expect(recite('qwen35', 'a</think>\n\nb', { schema })).rejects.toThrow('forbidden after "a</think>\\n\\n"');
    await expect(recite('qwen35', 'a', { schema })).rejects.toThrow('forbidden after "a"');
  });
});

describe('tools', () => {
  it('gives text and several calls, and none from a thought', async () => {
    const calls = `${jsonCall('{"label": "</tool_call>", "speed": 3}')}\n${jsonCall('{}', 'stop')}`;
    expect(await recite('qwen3', `<think>${jsonCall('{}', 'stop')}</think>On it.\n${calls}`, { tools })).toMatchObject({
      text: 'On it.',
      finishReason: 'tool_calls',
      calls: [
        ['set_fan', { label: '</tool_call>', speed: 3 }],
        ['stop', {}],
      ],
    });
  });

  it.each([
    ['qwen3', 'Is a <tool> needed? {No}', {}],
    ['llama3', 'No {"name": "stop", "parameters": {}}', {}],
    ['qwen3', jsonCall('{}', 'stop'), { toolChoice: 'none' }],
    ['qwen3', '{"a": "<tool_call>"}', { schema: { type: 'object' } }],
    ['llama3', '{"name": "Ada"}', { schema: { type: 'object' } }],
  ])('leaves text as text: %s %j', async (template, text, options) => {
    expect(await recite(template, text, { tools, ...options })).toMatchObject({
      text,
      finishReason: 'stop',
      calls: undefined,
    });
  });

  it.each([
    ['an unknown tool', jsonCall('{}', 'reboot'), {}],
    ['an argument out of range', jsonCall('{"speed": 10}'), {}],
    ['a missing argument', jsonCall('{}'), {}],
    ['text where a call is required', 'No', { toolChoice: 'required' }],
    ['another tool than the chosen one', jsonCall('{}', 'stop'), { toolChoice: { name: 'set_fan' } }],
    ['a second call', `${jsonCall('{}', 'stop')}\n${jsonCall('{}', 'stop')}`, { parallelToolCalls: false }],
  ])('keeps the model from %s', async (_, wanted, options) => {
    await expect(recite('qwen3', wanted, { tools, ...options })).rejects.toThrow('forbidden after');
  });

  it('lets Llama begin a call with its control token, and only begin', async () => {
    const engine = new RecitingEngine(encoderFor(TEMPLATES.llama3, smallMetadata([], ['<|python_tag|>'])));
    const call = '{"name": "stop", "parameters": {}}';
    expect(await recite(engine, `<|python_tag|>${call}`, { tools })).toMatchObject({ text: '', calls: [['stop', {}]] });
    await expect(recite(engine, `${call}<|python_tag|>`, { tools })).rejects.toThrow('forbidden');
  });

  it('gives a call that is cut off as text, with length', async () => {
    expect(await recite('qwen3', jsonCall('{"speed": 3}'), { tools, maxTokens: 20 })).toMatchObject({
      text: expect.stringMatching(/^<tool_call>/),
      finishReason: 'length',
      calls: undefined,
    });
  });

  it.each([
    ['plain', { tools }, 'no known format for tools'],
    ['qwen3', { tools: [tools[1], tools[1]] }, 'two tools are named stop'],
    ['qwen3', { tools, toolChoice: { name: 'x' } }, 'not in tools'],
    ['qwen3', { toolChoice: 'required' }, 'not in tools'],
    ['qwen3', { tools, prompt: { text: 'a' } }, 'need a chat template'],
    ['qwen3', { schema: {}, stop: ['}'] }, 'leave out stop'],
    ['qwen35', { tools: [{ name: 'f', strict: true, parameters: { required: 1 } }] }, /tool f .*"required"/],
    ['qwen35', { tools: [{ name: 'f', parameters: objectOf({ a: false }) }] }, 'no value fits'],
  ])('refuses request %#', async (template, options, cause) => {
    await expect(recite(template, '', options)).rejects.toThrow(cause);
  });
});

describe.each(
  [
    ['json-calls', 'qwen2', '<|im_start|>assistant\n', '<|im_end|>'],
    ['tagged-calls', 'qwen2', '<|im_start|>assistant\n<think>\n', '<|im_end|>'],
    ['headers', 'llama-bpe', 'assistant<|end_header_id|>\n\n', '<|eot_id|>'],
    ['Qwen-Qwen2.5-7B-Instruct', 'qwen2', '<|im_start|>assistant\n', '<|im_end|>'],
    ['Qwen-Qwen3-0.6B', 'qwen2', '<|im_start|>assistant\n', '<|im_end|>'],
    ['Qwen3.5-4B', 'qwen2', '<|im_start|>assistant\n<think>\n', '<|im_end|>'],
    ['meta-llama-Llama-3.2-3B-Instruct', 'llama-bpe', 'assistant<|end_header_id|>\n\n', '<|eot_id|>'],
  ].filter(([file]) => templateSource(file)),
)('the template %s', (file, vocabulary, opening, closing) => {
  const source = templateSource(file);
  const engine = new RecitingEngine(encoderFor(source, packagedMetadata(vocabulary)));

  it.each(['7', 'two\n"lines" é </tool_call>'])('has its own writing of a call read back: %j', async (label) => {
    const values = { label, speed: 3, zones: [1, { a: null }] };
    const call = { role: 'assistant', content: '', tool_calls: [{ function: { name: 'set_fan', arguments: values } }] };
    const rendered = new Template(source).render({ messages: [user, call], bos_token: '' });
    const wanted = rendered.slice(rendered.lastIndexOf(opening) + opening.length, rendered.lastIndexOf(closing));
    const answer = await recite(engine, wanted, { tools });
    expect(answer).toMatchObject({ text: '', finishReason: 'tool_calls', calls: [['set_fan', values]] });
    expect(answer.prompt).toMatch(/"description": "Sets it"/);

    const result = { role: 'tool', content: 'fan at 3', toolCallId: answer.toolCalls[0].id };
    const messages = [user, { role: 'assistant', content: '', toolCalls: answer.toolCalls }, result];
    const next = await recite(engine, 'Done', { tools, thinking: false, prompt: { messages } });
    expect(next.text).toBe('Done');
    expect(next.prompt).toContain('fan at 3');
    if (label === '7') expect(next.prompt).toContain(wanted.replace(/^[^{]*<\/think>\s*/, ''));
  });

  it("keeps users' text in tools, calls and results as text", () => {
    const { control, added } = engine.prompts.tokenizer.special;
    const framing = new Map([...control.ids, ...[...added.ids].filter(([tag]) => tag.includes('tool_'))]);
    const ids = new Set(framing.values());
    const framingOf = (text: string) => {
      const toolCalls = [{ id: text, name: 'f', arguments: JSON.stringify({ [text]: text }) }];
      const messages = [user, { role: 'assistant', content: '', toolCalls }, { role: 'tool', content: text }];
      const offered = [{ name: 'f', description: text, parameters: objectOf({ [text]: { enum: [text] } }) }];
      return engine.prompts.encode({ messages }, { tools: offered }).filter((id) => ids.has(id));
    };
    const tags = [...framing.keys()].filter((tag) => !tag.includes('reserved'));
    expect(framingOf(tags.join(' '))).toEqual(framingOf('harmless'));
  });
});
