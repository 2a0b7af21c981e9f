import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, describe, expect, it, onTestFinished } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import { argmax } from '../../agent/engine/logits.js';
import { openModel } from '../../agent/model/model.js';
import { ReferenceBackend } from '../reference/reference-backend.js';
import { modelLogits, randomTokens } from '../support/agreement.js';
import { CONTROL_TOKENS, generateModel } from '../support/generated-model.js';

const CONTEXT = 640;
const modelPath = await generateModel({ family: 'llama' });
const engine = await openEngine({
  modelPath,
  context: CONTEXT,
  threads: 1,
  parallel: 1,
  placement: 'cpu',
});
afterAll(() => engine.close());

const chat = (content: string) => ({ messages: [{ role: 'user', content }] });
const greedy = { prompt: chat('hello'), temperature: 0, maxTokens: 8 };

async function openOwn(spec: object, options: object = {}) {
  const own = await openEngine({
    modelPath: await generateModel({ family: 'llama', ...spec }),
    threads: 1,
    ...options,
  });
  onTestFinished(() => own.close());
  return own;
}

it("continues a prompt with the scalar reference's likeliest tokens", async () => {
  const model = await openModel(modelPath);
  const prompt = randomTokens(5, model.vocabSize);
  const { tokens } = await engine.generate({ ...greedy, prompt: { tokens: prompt } });
  const logits = await modelLogits(new ReferenceBackend(), model, [...prompt, ...tokens]);
  const row = (position: number) => logits.subarray(position * model.vocabSize, (position + 1) * model.vocabSize);
  expect(tokens).toHaveLength(8);
  expect(tokens).toEqual(tokens.map((_, index) => argmax(row(prompt.length - 1 + index))));
});

it.each(['llama', 'qwen35'])('%s answers the same at any chunk size, and after a cancelled request', async (family) => {
  const request = { ...greedy, prompt: { tokens: randomTokens(129, 256) }, logprobs: 5 };
  const [usual, small] = [await openOwn({ family }), await openOwn({ family }, { chunk: 7 })];
  const controller = new AbortController();
  const cancelled = await small.generate({ ...greedy, signal: controller.signal, onText: () => controller.abort() });
  expect(cancelled.finishReason).toBe('cancelled');
  expect((await small.generate(request)).logprobs).toEqual((await usual.generate(request)).logprobs);
});

it('reads a control token as one in raw text, and as text in a message', async () => {
  const ends = async (prompt) =>
    (await engine.generate({ prompt, maxTokens: 1 })).promptTokens.filter((id) => id === CONTROL_TOKENS['<|im_end|>']);
  expect(await ends({ text: '<|im_end|><|im_end|>' })).toHaveLength(2);
  expect(await ends(chat('<|im_end|><|im_end|>'))).toHaveLength(1);
});

it('stops at 512 tokens by default, or at the end of the context', async () => {
  const byDefault = await engine.generate({ prompt: { tokens: [1] }, temperature: 0 });
  expect([byDefault.tokens.length, byDefault.finishReason]).toEqual([512, 'length']);
  const atEnd = await engine.generate({ ...greedy, prompt: { tokens: Array(CONTEXT - 1).fill(1) } });
  expect([atEnd.tokens.length, atEnd.finishReason]).toEqual([1, 'length']);
});

it('counts what runs and waits', async () => {
  const answers = [engine.generate(greedy), engine.generate(greedy)];
  await nextTurn();
  expect(engine.status()).toMatchObject({ running: 1, queued: 1, context: CONTEXT });
  const [first, second] = await Promise.all(answers);
  expect(second.tokens).toEqual(first.tokens);
  expect(second.timings.queueMs).toBeGreaterThan(first.timings.queueMs);
  expect(engine.status()).toMatchObject({ running: 0, queued: 0 });
});

describe('refuses', () => {
  it.each([
    [{ maxTokens: 0 }, /max_tokens must be a whole number/],
    [{ temperature: Number.NaN }, /temperature/],
    [{ temperature: '1' }, /temperature.*string/],
    [{ topK: 1.5 }, /top_k/],
    [{ topP: 1.1 }, /top_p/],
    [{ minP: -1 }, /min_p/],
    [{ repeatPenalty: 0 }, /repeat_penalty/],
    [{ presencePenalty: 3 }, /presence_penalty/],
    [{ frequencyPenalty: null }, /frequency_penalty/],
    [{ seed: 2 ** 60 }, /seed/],
    [{ logprobs: 1001 }, /logprobs/],
    [{ timeoutMs: 2 ** 31 }, /timeout_ms/],
    [{ stop: [''] }, /stop/],
    [{ stop: 'x' }, /stop/],
    [{ prompt: 'hello' }, /exactly one of/],
    [{ prompt: { text: '' } }, /empty/],
    [{ prompt: { messages: [] } }, /at least one message/],
    [{ prompt: { messages: [{ role: 'user', content: 7 }] } }, /messages\[0\]/],
    [{ prompt: { tokens: [387] } }, /token.*0 to 386/],
  ])('%j', async (wrong, message) => {
    const failure = { code: 'invalid_request', message: expect.stringMatching(message) };
    await expect(engine.generate({ ...greedy, ...wrong })).rejects.toMatchObject(failure);
  });

  it.each([
    ['that fills the context', { tokens: Array(CONTEXT).fill(1) }, /has 640 tokens/],
    ['a little over the context', { text: '1'.repeat(700) }, /has 700 tokens/],
    ['of a megabyte', chat('a'.repeat(2 ** 20)), /has at least \d+ tokens/],
    ['of countless messages', { messages: Array(1e5).fill({ role: 'user', content: '' }) }, /at least 100000/],
  ])('a prompt %s', async (_, prompt, message) => {
    const failure = { code: 'context_exceeded', message: expect.stringMatching(message) };
    await expect(engine.generate({ prompt })).rejects.toMatchObject(failure);
  });
});

it('continues text without a template, and ids without a vocabulary', async () => {
  const base = await openOwn({ metadata: { 'tokenizer.chat_template': null } });
  await expect(base.generate(greedy)).rejects.toThrow(/no chat template.*--raw/);
  expect((await base.generate({ ...greedy, prompt: { text: 'hello' } })).tokens).toHaveLength(8);

  const bare = await openOwn({ metadata: { 'tokenizer.ggml.model': null } });
  await expect(bare.generate(greedy)).rejects.toThrow(/no vocabulary/);
  expect((await bare.generate({ ...greedy, prompt: { tokens: [1] } })).tokens).toHaveLength(8);
});

it('ends unfinished and later requests when it closes', async () => {
  const own = await openOwn({});
  const unfinished = own.generate({ ...greedy, maxTokens: 4000, onText: () => void own.close() });
  await expect(unfinished).rejects.toMatchObject({ code: 'unavailable' });
  await expect(own.generate(greedy)).rejects.toMatchObject({ code: 'unavailable' });
});
