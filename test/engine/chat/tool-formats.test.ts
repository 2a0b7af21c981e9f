import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { toolFormatOf, writeCalls } from '../../../agent/engine/chat/tool-formats.js';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { objectOf } from '../../support/schemas.js';
import { smallMetadata } from '../../support/vocabularies.js';

/** Like most of LFM2's and SmolLM3's, it names its family's tags, and leaves earlier calls to the engine. */
const naming = (tags: string[]) =>
  `{% if false %}${tags.join(' ')}{% endif %}${TEMPLATES.plain.replace(/{% if m.tool_calls.*?{% endif %}/, '')}`;
const TAGS = {
  gemma4: ['<|tool_call>', '<tool_call|>', '<|"|>', '<|channel>', '<channel|>'],
  functionGemma: ['<start_function_call>', '<end_function_call>', '<escape>'],
  lfm2: ['<|tool_call_start|>', '<|tool_call_end|>', '<think>', '</think>'],
  ministral: ['[TOOL_CALLS]', '[ARGS]', '[THINK]', '[/THINK]'],
  granite: ['<tool_call>', '</tool_call>'],
  qwen35: ['<tool_call>', '</tool_call>', '<parameter='],
  llama3: ['<|python_tag|>', '"parameters": '],
};
const engines = Object.fromEntries(
  Object.entries(TAGS).map(([family, tags]) => {
    const vocabulary = smallMetadata(
      [],
      tags.filter((tag) => !tag.includes('parameter')),
      { add_space_prefix: ggufValue.bool(false) },
    );
    return [family, new RecitingEngine(encoderFor(naming(tags), vocabulary))];
  }),
);

const properties = {
  name: { type: 'string' },
  code: { type: 'string', pattern: '^[a-z\\n]+$', minLength: 2 },
  mode: { enum: ["it's on", 'off', 3] },
  level: { type: 'integer', maximum: 9 },
  on: { type: ['boolean', 'null'] },
  more: { type: 'object' },
};
const tools = [{ name: 'set.fan', parameters: objectOf(properties, []) }, { name: 'stop' }];
const user = { role: 'user', content: 'Go' };

async function recite(family: string, wanted: string, options = {}) {
  engines[family].wanted = wanted;
  const answer = await engines[family].generate({ prompt: { messages: [user] }, tools, ...options });
  return { ...answer, calls: answer.toolCalls?.map((call) => call.name + call.arguments) };
}

it.each([
  [
    'gemma4',
    '<|channel>thought\nHm.\n<channel|>Yes.<|tool_call>call:set.fan{more:{a b:[1.0,<|"|>"x",\n}<|"|>]},on:true}<tool_call|><|tool_call>call:stop{}<tool_call|>',
    { reasoning: 'Hm.', text: 'Yes.', calls: ['set.fan{"more":{"a b":[1.0,"\\"x\\",\\n}"]},"on":true}', 'stop{}'] },
  ],
  [
    'gemma4',
    '<|tool_call>call:set.fan{<|"|>code<|"|>: <|"|>a\nb<|"|>, name:"x", on:None}<tool_call|>',
    { calls: ['set.fan{"code":"a\\nb","name":"x","on":null}'] },
  ],
  ['gemma4', '<|channel>thought\n<channel|>A thought.', { text: 'A thought.', calls: undefined }],
  [
    'functionGemma',
    '<start_function_call>call:set.fan{level:3,name:<escape>a<escape>}<end_function_call>',
    { calls: ['set.fan{"level":3,"name":"a"}'] },
  ],
  [
    'lfm2',
    `<think>Hm</think><|tool_call_start|>[set.fan(name='it's C:\\d\\x41', on=False, more={'a': [None], "b": true}), stop()]<|tool_call_end|>Checking.`,
    {
      reasoning: 'Hm',
      text: 'Checking.',
      calls: [`set.fan{"name":"it's C:\\\\dA","on":false,"more":{"a":[null],"b":true}}`, 'stop{}'],
    },
  ],
  [
    'ministral',
    '[THINK]Hm[/THINK]Yes.[TOOL_CALLS]set.fan[ARGS]{"level": -3}[TOOL_CALLS]stop[ARGS]{}',
    { reasoning: 'Hm', text: 'Yes.', calls: ['set.fan{"level":-3}', 'stop{}'] },
  ],
  [
    'granite',
    'One.<tool_call>{"arguments": {"level": 3}, "name": "set.fan"}</tool_call> Two. <tool_call>\n{"name": "stop"}\n</tool_call>',
    { text: 'One.\nTwo.', calls: ['set.fan{"level":3}', 'stop{}'] },
  ],
  [
    'qwen35',
    '<tool_call>\n<function=set.fan>\n<parameter=name>\na </parameter> b</parameter>\n<parameter=level>\n5</parameter>\n</function>\n</tool_call>',
    { calls: ['set.fan{"name":"a </parameter> b","level":5}'] },
  ],
  [
    'qwen35',
    '<tool_call>\n<function=set.fan>\n<parameter=name>\n</parameter>\n<parameter=level>\n5\n</parameter>\n</function>\n</tool_call>',
    { calls: ['set.fan{"name":"","level":5}'] },
  ],
  ['llama3', '{"type": "function", "name": "stop", "parameters": {}}', { text: '', calls: ['stop{}'] }],
  ['llama3', '{"name": "stop", "age": 3}', { text: '{"name": "stop", "age": 3}', calls: undefined }],
])('reads %s: %j', async (family, wanted, expected) => {
  expect(await recite(family, wanted)).toMatchObject(expected);
});

describe.each(Object.keys(TAGS))('the format of %s', (family) => {
  const format = toolFormatOf(naming(TAGS[family]));
  const written = (values: object, name = 'set.fan') =>
    writeCalls(format, [{ name, arguments: JSON.stringify(values) }]);

  it('reads back any valid call that it writes', async () => {
    const text = fc.string({ unit: fc.constantFrom(...'a1 ,:"\'\\\n{}()=é🔥'), maxLength: 6 });
    const leaf = fc.oneof(text, fc.double({ noNaN: true, noDefaultInfinity: true }), fc.boolean(), fc.constant(null));
    const valid = fc.record(
      {
        name: text,
        code: fc.constantFrom('ab', 'a\n'),
        mode: fc.constantFrom(...properties.mode.enum),
        level: fc.integer({ max: 9 }),
        on: fc.constantFrom(true, false, null),
        more: fc.dictionary(fc.constantFrom('a', 'b c', 'é'), fc.oneof(leaf, fc.array(leaf, { maxLength: 2 }))),
      },
      { requiredKeys: [] },
    );
    const inAnyOrder = valid.map(Object.entries).chain((all) => fc.shuffledSubarray(all, { minLength: all.length }));
    const property = fc.asyncProperty(inAnyOrder.map(Object.fromEntries), async (values) => {
      expect((await recite(family, written(values))).calls).toEqual([`set.fan${JSON.stringify(values)}`]);
    });
    await fc.assert(property, { seed: 1, numRuns: 12 });
  });

  it.each([{ level: 10 }, { level: '3x' }, { code: 'a' }, { mode: 'on' }, { other: 1 }])(
    'forbids %j',
    async (values) => {
      await expect(recite(family, written(values))).rejects.toThrow('forbidden after');
    },
  );

  it('keeps to tool_choice and parallel_tool_calls', async () => {
    const stop = { name: 'stop', arguments: '{}' };
    await expect(recite(family, 'No', { toolChoice: 'required' })).rejects.toThrow('forbidden');
    await expect(recite(family, written({}), { toolChoice: { name: 'stop' } })).rejects.toThrow('forbidden');
    await expect(recite(family, writeCalls(format, [stop, stop]), { parallelToolCalls: false })).rejects.toThrow(
      'forbidden',
    );
    expect((await recite(family, written({}, 'stop'), { toolChoice: 'required' })).calls).toEqual(['stop{}']);
  });

  it('shows the model its earlier call', async () => {
    const toolCalls = [{ id: '1', name: 'set.fan', arguments: '{"name":"a","level":3}' }];
    const messages = [user, { role: 'assistant', content: '', toolCalls }, { role: 'tool', content: 'ok' }];
    await recite(family, 'Done', { prompt: { messages } });
    expect(engines[family].prompt.replaceAll(' ', '')).toContain(writeCalls(format, toolCalls).replaceAll(' ', ''));
  });
});
