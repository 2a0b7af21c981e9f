import { expect, it } from 'vitest';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { testEngine } from '../../support/engines.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { objectOf } from '../../support/schemas.js';
import { templateSource } from '../../support/templates.js';
import { smallMetadata } from '../../support/vocabularies.js';

const question = { role: 'user', content: 'Name metals' };

function goOn(template: string, last: object, wanted: string, request = {}) {
  const engine = new RecitingEngine(encoderFor(templateSource(template)), wanted);
  const messages = [question, { role: 'assistant', content: '', ...last }];
  return engine.generate({ prompt: { messages }, ...request });
}

it("keeps the space that begins a continuation, and drops SentencePiece's before a new answer", async () => {
  const vocabulary = Object.fromEntries(smallMetadata(['▁tin'], ['<|im_start|>', '<|im_end|>']));
  const engine = await testEngine({
    family: 'llama',
    metadata: {
      ...vocabulary,
      'tokenizer.ggml.merges': null,
      'tokenizer.chat_template': ggufValue.string(templateSource('forgetful')),
    },
  });
  const say = (messages: object[]) =>
    engine.generate({ prompt: { messages }, maxTokens: 1, logitBias: new Map([[3, 100]]) });
  expect((await say([question])).text).toBe('tin');
  expect((await say([question, { role: 'assistant', content: 'Iron and' }])).text).toBe(' tin');
});

it('continues the text of a model that thinks, as text', async () => {
  const answer = await goOn('tagged-calls', { content: 'Iron and' }, ' tin.');
  expect([answer.text, answer.reasoning]).toEqual([' tin.', undefined]);
});

it('continues a thought, and then answers', async () => {
  const answer = await goOn('tagged-calls', { reasoning: 'Iron, and' }, ' tin?\n</think>\n\nTin.');
  expect(answer).toMatchObject({ reasoning: ' tin?', text: 'Tin.' });
});

it('continues JSON within its schema', async () => {
  const schema = objectOf({ metal: { enum: ['iron ore', 'tin'] } });
  const answer = await goOn('json-calls', { content: '{"metal": "iron' }, ' ore"}', { schema });
  expect(answer).toMatchObject({ text: ' ore"}', finishReason: 'stop' });
  await expect(goOn('json-calls', { content: '{"metal": "iron' }, '"}', { schema })).rejects.toThrow(/forbidden/);
  await expect(goOn('json-calls', { content: 'Sure:' }, '{}', { schema })).rejects.toMatchObject({
    code: 'invalid_request',
  });
});

it('continues text up to a call', async () => {
  const call = '<tool_call>\n{"name": "list", "arguments": {}}\n</tool_call>';
  const answer = await goOn('json-calls', { content: 'Let me' }, ` look.\n${call}`, { tools: [{ name: 'list' }] });
  expect(answer).toMatchObject({ text: ' look.', toolCalls: [{ name: 'list' }], finishReason: 'tool_calls' });
});

it.each([
  ['<think>\n\n</think>\n\n', '{"metal": "tin"}'],
  ['<think>Hm</think>{"metal":', ' "tin"}'],
])('continues JSON after the thought in %j', async (content, text) => {
  const answer = await goOn('json-calls', { content }, text, { schema: objectOf({ metal: { type: 'string' } }) });
  expect(answer).toMatchObject({ text, finishReason: 'stop' });
});

it("keeps a message that names the thought's tag, where the template writes only the closing one", async () => {
  const engine = new RecitingEngine(encoderFor(`${TEMPLATES.plain}</think>`), 'x</think>Tin.');
  const messages = [
    { role: 'user', content: 'Use <think>,then:metals' },
    { role: 'assistant', content: '', reasoning: 'Iron' },
  ];
  await engine.generate({ prompt: { messages } });
  expect(engine.prompt).toMatch(/,then:metals.*assistant.<think>.Iron$/s);
});

it("answers when the template takes the last user's message for a tool's result", async () => {
  const needsQuestion = `{% if messages | selectattr('role', 'eq', 'user') | rejectattr('content', 'eq', '<tool_response>') | list | length == 0 %}{{ raise_exception('No question') }}{% endif %}`;
  const engine = new RecitingEngine(encoderFor(needsQuestion + TEMPLATES.plain), 'Tin.');
  const messages = [question, { role: 'assistant', content: 'I look.' }, { role: 'user', content: '<tool_response>' }];
  expect(await engine.generate({ prompt: { messages } })).toMatchObject({ text: 'Tin.' });
});
