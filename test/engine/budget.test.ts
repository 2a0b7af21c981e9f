// Random weights never end a thought by themselves.
import { expect, it } from 'vitest';
import { Budget } from '../../agent/engine/budget.js';
import { NO_LIMIT } from '../../agent/engine/request.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { PLAIN, testEngine, visible } from '../support/engines.js';
import { TEMPLATES } from '../support/reciting-engine.js';
import { recitingModel } from '../support/reciting-model.js';

const thinker = { family: 'llama', metadata: { 'tokenizer.chat_template': ggufValue.string(TEMPLATES.qwen35) } };
const ask = { prompt: { messages: [{ role: 'user', content: 'Why?' }] }, temperature: 0 };

it('ends a thought that would fill the context, and then gives the answer its own tokens', async () => {
  const [plain, drafting] = [await testEngine(thinker, PLAIN), await testEngine(thinker, { speculation: 'ngram' })];
  const answer = await plain.generate({ ...ask, answerTokens: 20 });
  const { text, reasoning, reasoningTokens, tokens, promptTokens } = answer;
  expect([text.length > 0, reasoning.length > 100, text.includes('think>')]).toEqual([true, true, false]);
  expect([tokens.length - reasoningTokens, promptTokens.length + tokens.length]).toEqual([20, 256]);
  expect(visible(await drafting.generate({ ...ask, answerTokens: 20 }))).toEqual(visible(answer));
  expect((await plain.generate({ ...ask, maxTokens: NO_LIMIT })).text).not.toBe('');
});

it('ends a thought by its token, which the model would have reached too late', async () => {
  const pieces = [...Array(40).keys()].map((index) => ` step${index}`);
  const model = await recitingModel({
    pieces: [...pieces, '</think>', 'Done'],
    template: TEMPLATES.qwen35,
    control: ['<think>', '</think>'],
  });
  const engine = await testEngine(model, { context: 56 });
  const { text, reasoning, finishReason } = await engine.generate(ask);
  expect([text, finishReason, reasoning.startsWith('step0'), reasoning.includes('step39')]).toEqual([
    'Done',
    'stop',
    true,
    false,
  ]);
});

it('ends it under a grammar too', async () => {
  const engine = await testEngine(thinker, PLAIN);
  const { text, finishReason } = await engine.generate({ ...ask, schema: { enum: ['on'] } });
  expect([text, finishReason]).toEqual(['"on"', 'stop']);
});

it('counts the thought toward a limit that the request gives', async () => {
  const engine = await testEngine(thinker, PLAIN);
  const answer = await engine.generate({ ...ask, maxTokens: 30, answerTokens: 5 });
  expect(answer).toMatchObject({ text: '', finishReason: 'length', reasoningTokens: 30 });
  expect((await engine.generate({ ...ask, thinking: false, answerTokens: 5 })).tokens).toHaveLength(5);
});

it.each([
  [4000, 3487],
  [100_000, 8192],
])('with room for %i tokens and no max_tokens, lets a thought have %i and the answer 512', (room, expected) => {
  const budget = new Budget({}, room, [7]);
  while (budget.closer() === undefined && budget.left > 0) budget.spend(1, true);
  expect(budget.thought).toBe(expected);
  budget.spend(7, true);
  expect(budget.left).toBe(512);
});
