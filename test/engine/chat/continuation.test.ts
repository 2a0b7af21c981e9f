import { expect, it } from 'vitest';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { testEngine } from '../../support/engines.js';
import { encoderFor, RecitingEngine } from '../../support/reciting-engine.js';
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
