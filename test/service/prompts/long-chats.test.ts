import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Conversation } from '../../../agent/cli/chat.js';
import { testClient, useFleet } from '../../support/agent.js';
import { testEngine } from '../../support/engines.js';
import { serveHttp } from '../../support/http.js';
import { MOSQUITTO } from '../../support/mosquitto.js';

const CONTEXT = 256;
const open = () => testEngine({ family: 'llama' }, { context: CONTEXT });
const system = { role: 'system', content: 'Be brief.' };
const turns = Array.from({ length: 41 }, (_, at) => ({ role: at % 2 ? 'assistant' : 'user', content: `text ${at}` }));
const messages = [system, ...turns];
const settings = { max_tokens: 4, temperature: 0 };
const counts = { prompt_tokens: expect.toSatisfy((count) => count > CONTEXT), context_tokens: CONTEXT };

it('leaves out as few turns as make room for the answer', async () => {
  const engine = await open();
  const ask = (kept: object[], more = {}) =>
    engine.generate({ prompt: { messages: kept }, temperature: 0, maxTokens: 1, ...more });
  for (const [maxTokens, room] of [
    [1, 1],
    [60, 60],
    [1000, CONTEXT / 2],
  ]) {
    const signal = AbortSignal.abort();
    const { truncatedMessages, promptTokens } = await ask(messages, { truncates: true, maxTokens, signal });
    const tokensFrom = (start: number) =>
      ask([system, ...turns.slice(start)], { signal }).then(({ promptTokens }) => promptTokens);
    expect(promptTokens).toEqual(await tokensFrom(truncatedMessages));
    expect(promptTokens.length).toBeLessThanOrEqual(CONTEXT - room);
    const withOneMore = await tokensFrom(truncatedMessages - 2).then(
      ({ length }) => length,
      (error) => error.counts.prompt_tokens,
    );
    expect(withOneMore).toBeGreaterThan(CONTEXT - room);
  }
  expect(await ask(messages.slice(0, 4), { truncates: true })).not.toHaveProperty('truncatedMessages');
  const tooLong = [...messages, turns[1], { role: 'user', content: '1'.repeat(300) }];
  await expect(ask(tooLong, { truncates: true })).rejects.toMatchObject({ code: 'context_exceeded', counts });
});

it('truncates over HTTP, whole, streamed and as a response, and otherwise gives the counts', async () => {
  const { chat, openai } = await serveHttp({ engine: await open() });
  const asked = { model: 'any', messages, ...settings };
  await expect(chat.create(asked)).rejects.toMatchObject({ code: 'context_length_exceeded', error: counts });
  const { truncated_messages } = await chat.create({ ...asked, truncation: 'auto' });
  expect(truncated_messages).toBeGreaterThan(0);
  const chunks = [];
  for await (const chunk of await chat.create({ ...asked, truncation: 'auto', stream: true })) chunks.push(chunk);
  expect(chunks.at(-1)).toMatchObject({ truncated_messages });
  const response = await openai.responses.create({
    model: 'any',
    input: messages,
    max_output_tokens: 4,
    truncation: 'auto',
  });
  expect(response).toMatchObject({ truncated_messages });
});

describe.skipIf(!MOSQUITTO)('over MQTT', () => {
  const fleet = useFleet();

  async function connect(config = {}) {
    const { start, observer, broker, root } = await fleet();
    await start({ engine: await open(), config });
    return { observer, client: await testClient({ broker: broker.url, topicRoot: root }) };
  }

  it('says how many messages went, or gives the counts', async () => {
    const { observer, client } = await connect();
    await expect(client.ask({ id: 'r1', messages, ...settings })).rejects.toMatchObject({
      code: 'context_exceeded',
      counts,
    });
    expect(await observer.final('r1')).toMatchObject(counts);
    const cut = await client.ask({ messages, truncation: 'auto', ...settings });
    const same = await client.ask({ messages: [system, ...turns.slice(cut.truncated_messages)], ...settings });
    expect([cut.text, cut.usage.prompt_tokens]).toEqual([same.text, same.usage.prompt_tokens]);
  });

  it.each([
    ['the context', {}, '1'.repeat(60)],
    ['a payload', { prompts: { max_bytes: 400 } }, '1'],
  ])('the terminal chat says when it forgets, once %s is full', async (_, config, question) => {
    const { client } = await connect(config);
    const [notes, text] = [process.stderr, process.stdout].map((stream) =>
      vi.spyOn(stream, 'write').mockReturnValue(true),
    );
    onTestFinished(() => void vi.restoreAllMocks());
    const conversation = new Conversation(client, settings);
    const forgets = () => /no longer sees the (\d+ )?oldest turn/.test(notes.mock.calls.join());
    await conversation.ask(question);
    expect([forgets(), text.mock.calls.length > 0]).toEqual([false, true]);
    for (let turn = 0; turn < 3; turn++) await conversation.ask(question);
    expect(forgets()).toBe(true);
  });
});
