// Real engines on models that want to say something, and take their next choice when they may not.
import { describe, expect, it } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { TEMPLATES } from '../../support/reciting-engine.js';
import { type Recital, recitingModel } from '../../support/reciting-model.js';

const properties = {
  name: { type: 'string' },
  area: { type: ['string', 'null'] },
  level: { type: 'integer' },
  on: { type: 'boolean' },
};
const light = (more = {}) => [{ name: 'light', parameters: { type: 'object', properties, ...more } }];
const jsonCall = (...values: string[]) => [
  '<tool_call>',
  '\n{"name": "light", "arguments": ',
  ...values,
  '}\n',
  '</tool_call>',
];
const taggedCall = (values: Record<string, string>) => [
  '<tool_call>',
  '\n<function=light>\n',
  ...Object.entries(values).flatMap(([key, text]) => [`<parameter=${key}>\n`, text, '\n</parameter>\n']),
  '</function>\n',
  '</tool_call>',
];

async function run(template: string, pieces: string[], options = {}, recital: Partial<Recital> = {}) {
  const modelPath = await recitingModel({ pieces, template: TEMPLATES[template], ...recital });
  const engine = await openEngine({ modelPath, context: 1024, threads: 1 });
  const streamed = { text: '', reasoning: '' };
  try {
    const { text, reasoning, toolCalls, finishReason } = await engine.generate({
      prompt: { messages: [{ role: 'user', content: 'Go' }] },
      temperature: 0,
      maxTokens: 100,
      onText: (piece) => (streamed.text += piece),
      onReasoning: (piece) => (streamed.reasoning += piece),
      ...options,
    });
    expect(streamed).toEqual({ text, reasoning: reasoning ?? '' });
    return { text, reasoning, finishReason, calls: toolCalls?.map((call) => call.arguments) };
  } finally {
    await engine.close();
  }
}

describe('a valid call comes as the model meant it', () => {
  it.each([
    ['arguments out of order', 'qwen35', taggedCall({ level: '40', name: 'lamp' }), '{"level":40,"name":"lamp"}'],
    ["Python's words", 'qwen35', taggedCall({ on: 'True', area: 'None' }), '{"on":true,"area":null}'],
    ['words as strings', 'qwen35', taggedCall({ name: 'True', area: '7' }), '{"name":"True","area":"7"}'],
    ['a key that is not listed', 'qwen35', taggedCall({ hue: '[1.50]', note: '007' }), '{"hue":[1.50],"note":"007"}'],
    ['a long integer', 'qwen35', taggedCall({ level: '1767000000123456789' }), '{"level":1767000000123456789}'],
    ['arguments out of order', 'qwen3', jsonCall('{"on": true', ', "name": "a"', '}'), '{"on":true,"name":"a"}'],
    ['a key that is not listed', 'qwen3', jsonCall('{', '"hue": 21.0, ', '"level": 1', '}'), '{"hue":21.0,"level":1}'],
    ['a long integer', 'qwen3', jsonCall('{"level": ', '1767000000123456789', '}'), '{"level":1767000000123456789}'],
    ['an escape', 'qwen3', jsonCall('{"name": "caf', '\\u00e9', '"}'), '{"name":"café"}'],
  ])('%s, in the format of %s', async (_, template, pieces, values) => {
    for (const more of [{}, { additionalProperties: true }]) {
      const answer = await run(template, pieces, { tools: light(more), thinking: false });
      expect(answer).toEqual({ text: '', finishReason: 'tool_calls', calls: [values] });
    }
  });

  it('also after the model was kept from writing text', async () => {
    const options = { tools: light(), thinking: false, toolChoice: 'required' };
    const { calls } = await run('qwen3', ['Sure', ...jsonCall('{', '"hue": 1', '}')], options);
    expect(calls).toEqual(['{"hue":1}']);
  });
});

describe('a call before the end of a thought', () => {
  const call = taggedCall({ level: '3' });

  it.each([
    ['with no end', ['Dim it.\n', ...call]],
    ['with the end after it', ['Dim it.\n', ...call, '\n', '</think>']],
  ])('is made: %s', async (_, pieces) => {
    for (const options of [{}, { toolChoice: 'required' }, { schema: { type: 'object' } }]) {
      const answer = await run('qwen35', pieces, { tools: light(), ...options });
      expect(answer).toEqual({ text: '', reasoning: 'Dim it.', finishReason: 'tool_calls', calls: ['{"level":3}'] });
    }
  });

  it.each([
    ['the thought goes on', [...call, ' would be too dark']],
    ['an answer follows', call],
    ['only the tag is named', ['No ', '<tool_call>', ' is needed']],
  ])('is part of the thought if %s', async (_, thought) => {
    const answer = await run('qwen35', [...thought, '</think>', 'No.'], { tools: light() });
    expect(answer).toEqual({ text: 'No.', reasoning: thought.join(''), finishReason: 'stop' });
  });

  it('is an error if it breaks its schema', async () => {
    const failure = { code: 'invalid_answer', message: expect.stringContaining('"type" at "/level"') };
    await expect(run('qwen35', taggedCall({ level: 'low' }), { tools: light() })).rejects.toMatchObject(failure);
  });
});

describe('tags are found by token', () => {
  const control = ['<think>', '</think>', '<tool_call>', '</tool_call>'];

  it.each([{}, { tools: light() }, { schema: { type: 'integer' } }])(
    'when they are control tokens, under %j',
    async (options) => {
      const answer = await run('qwen3', ['<think>', 'Hm', '</think>', '42'], options, { control });
      expect(answer).toEqual({ reasoning: 'Hm', text: '42', finishReason: 'stop' });
    },
  );

  it('in a call too', async () => {
    const answer = await run(
      'qwen35',
      ['Hm', '</think>', 'Yes.', ...taggedCall({ on: 'False' })],
      { tools: light() },
      { control },
    );
    expect(answer).toEqual({ reasoning: 'Hm', text: 'Yes.', finishReason: 'tool_calls', calls: ['{"on":false}'] });
  });

  it.each([{}, { schema: { type: 'integer' } }])('and not by their letters, under %j', async (options) => {
    const answer = await run('qwen3', ['<think>', 'I end with ', '</th', 'ink>', ' later', '</think>', '42'], options);
    expect(answer).toEqual({ reasoning: 'I end with </think> later', text: '42', finishReason: 'stop' });
  });

  it('so the letters of a call are text', async () => {
    const pieces = ['Write <tool', '_call>', ' first.'];
    expect(await run('qwen3', pieces, { tools: light() })).toEqual({ text: pieces.join(''), finishReason: 'stop' });
  });
});

describe('a JSON answer', () => {
  const schema = { properties: { a: { type: 'array', uniqueItems: true } }, required: ['a'] };

  it('keeps what the model meant', async () => {
    const pieces = ['{', '"z": 1e-7, ', '"a": [21.0]', '}'];
    expect(await run('plain', pieces, { schema })).toEqual({ text: pieces.join(''), finishReason: 'stop' });
  });

  it('gets only the listed keys from a model that is guessing', async () => {
    const pieces = ['```json', '"text"', '{', '"answer": 1, ', '"a": []', ', "more": 1', '}'];
    expect(await run('plain', pieces, { schema })).toEqual({ text: '{"a": []}', finishReason: 'stop' });
  });

  it('ends a string in which an overruled model loops, and no other', async () => {
    const run40 = (piece: string) => Array.from({ length: 40 }, () => piece);
    const schema = { type: 'string', pattern: '^[a-z ]+x$' };
    const textOf = async (...pieces: string[]) => (await run('plain', ['"', ...pieces, 'x"'], { schema })).text;
    expect(await textOf('!', ...run40('a'))).toBe(`"${'a'.repeat(32)}x"`);
    expect(await textOf('!', ...run40(' a'))).toBe(`"${' a'.repeat(40)}x"`);
    expect(await textOf(...run40('a'))).toBe(`"${'a'.repeat(40)}x"`);
  });

  it('is an error, and never stop, if it breaks what was not enforced', async () => {
    const failure = { code: 'invalid_answer', message: expect.stringContaining('"uniqueItems" at "/a"') };
    await expect(run('plain', ['{"a": [1, 1]}'], { schema })).rejects.toMatchObject(failure);
  });

  it("goes on from the assistant's last message", async () => {
    const from = (content: string) => ({
      schema,
      prompt: {
        messages: [
          { role: 'user', content: 'Go' },
          { role: 'assistant', content },
        ],
      },
    });
    expect(await run('plain', ['{"a": [', ', 2', ']}'], from('{"a": [1'))).toEqual({
      text: ', 2]}',
      finishReason: 'stop',
    });
    await expect(run('plain', [' 2', ']}'], from('{"a": [2,'))).rejects.toThrow('uniqueItems');
    await expect(run('plain', ['{}'], from('Sure'))).rejects.toThrow('not the beginning of an answer');
  });
});
