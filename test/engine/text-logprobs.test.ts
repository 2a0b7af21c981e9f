import { expect, it } from 'vitest';
import { logSumExp } from '../../agent/engine/logits.js';
import { dictate } from '../../agent/engine/probe.js';
import { PLAIN, testEngine } from '../support/engines.js';
import { TEMPLATES } from '../support/reciting-engine.js';
import { recitingModel } from '../support/reciting-model.js';

const MODEL = { family: 'llama', type: 'Q8_0' } as const;
const prompt = { messages: [{ role: 'user', content: 'a b a b a b a b' }] };
const WORDS = new Map(Array.from({ length: 259 }, (_, id) => [id, -100]));

it.each([
  ['a draw', { temperature: 1.5, repeatPenalty: 1.3, logitBias: WORDS }],
  ['a bias', { logitBias: new Map([[300, 100]]) }],
  ['a grammar', { schema: { type: 'string', pattern: '^[a-z]{40}$' } }],
])("scores each token of %s by the model's own logits, whatever is drafted", async (_, options) => {
  const [plain, drafting] = [
    await testEngine(MODEL, PLAIN),
    await testEngine(MODEL, { speculation: 'ngram', draftTokens: 4 }),
  ];
  const request = { prompt, maxTokens: 16, seed: 1, ...options };
  const { tokens, text, textLogprobs } = await plain.generate({ ...request, textLogprobs: 3 });
  const expected = [];
  await dictate(plain, { prompt }, tokens, (logits, token) => {
    const total = logSumExp(logits, Math.max(...logits));
    const scored = (logit: number) => ({ logprob: expect.closeTo(logit - total, 5) });
    expected.push({
      ...scored(logits[token]),
      alternatives: [...logits]
        .sort((a, b) => b - a)
        .slice(0, 3)
        .map(scored),
    });
  });
  // A grammar allows spaces before the JSON, and they are no part of the text.
  expect(textLogprobs).toMatchObject(expected.slice(tokens.findIndex((token) => token !== 32)));
  expect(textLogprobs.map(({ token }) => token).join('')).toBe(text);
  expect((await drafting.generate({ ...request, textLogprobs: 3 })).textLogprobs).toEqual(textLogprobs);
  // Without scores, the back end returns only a top-k where that is enough.
  expect((await drafting.generate(request)).tokens).toEqual(tokens);
});

it('forces and forbids tokens by their bias, and refuses one that the model lacks', async () => {
  const engine = await testEngine(MODEL, { speculation: 'ngram', draftTokens: 4 });
  const answer = (...biases: [number, number][]) =>
    engine.generate({ prompt, maxTokens: 12, temperature: 0, logitBias: new Map(biases) });
  const forced = await answer([300, 100]);
  expect([forced.tokens, forced.speculation.accepted > 0]).toEqual([Array(12).fill(300), true]);
  const [first] = (await answer()).tokens;
  expect((await answer([first, -100])).tokens).not.toContain(first);
  await expect(answer([999_999, 1])).rejects.toThrow(/a token of logit_bias must be .* not 999999/);
});

const CALL = ['<tool_call>', '\n{"name": "f", "arguments": {}}\n', '</tool_call>'];

it.each([
  [['<think>', 'think', ' on', '</think>', '\n\n', 'think', ' twice'], {}, ['think', ' twice']],
  [['<think>', '</think>', '<', 'b>'], {}, ['<', 'b>']],
  [['I', ' look', ' \n', ...CALL], { tools: [{ name: 'f' }] }, ['I', ' look']],
  [['a', 'a', 'a', 'b', 'c'], { stop: ['aab'] }, ['a']],
])('scores only the text of %j, and streams each token with its piece', async (pieces, options, expected) => {
  const engine = await testEngine(await recitingModel({ pieces, template: TEMPLATES.qwen3 }), { context: 1024 });
  const streamed = [];
  const onText = (text, scores) => streamed.push([text, scores.map(({ token }) => token).join('')]);
  const { textLogprobs } = await engine.generate({ prompt, temperature: 0, textLogprobs: 0, onText, ...options });
  expect(textLogprobs).toMatchObject(expected.map((token) => ({ token, alternatives: [] })));
  expect(streamed.map(([text]) => text)).toEqual(streamed.map(([, tokens]) => tokens));
});

it('gives the bytes of a character that takes several tokens', async () => {
  const engine = await testEngine(MODEL, PLAIN);
  const schema = { const: 'é€' };
  const { text, textLogprobs } = await engine.generate({
    prompt,
    schema,
    textLogprobs: 0,
    logitBias: new Map([[92, -100]]),
  });
  expect(text).toContain('"é€"');
  expect(
    Buffer.concat(textLogprobs.map(({ bytes }) => bytes))
      .toString()
      .trim(),
  ).toBe(text.trim());
});
