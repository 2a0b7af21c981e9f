// A real engine behind every way in.
import { expect, it } from 'vitest';
import { testClient } from '../support/agent.js';
import { testEngine } from '../support/engines.js';
import { serveHttp } from '../support/http.js';

it('gives the same log-probabilities whole, streamed, in a response, and over MQTT in parts', async () => {
  const { agent, chat, openai } = await serveHttp({ engine: await testEngine({ family: 'llama' }) });
  const messages = [{ role: 'user', content: 'Hi' }];
  const options = { temperature: 0, top_logprobs: 20, logit_bias: { 300: 100 } };
  const ask = { messages, max_tokens: 150, logprobs: true, ...options };
  const [{ message, logprobs }] = (await chat.create(ask)).choices;
  const { content } = logprobs;
  expect(content.map(({ token }) => token)).toEqual(Array(150).fill(message.content.slice(0, 2)));
  expect(content[0]).toMatchObject({ bytes: [...Buffer.from(content[0].token)], top_logprobs: { length: 20 } });
  expect(content[0].logprob).toBeLessThan(content[0].top_logprobs[0].logprob);

  expect((await chat.stream(ask).finalChatCompletion()).choices[0].logprobs.content).toEqual(content);
  const { output } = await openai.responses.create({ input: messages, max_output_tokens: 150, ...options });
  expect(output[0].content[0].logprobs).toEqual(content);
  const client = await testClient({ broker: agent.link.settings.url });
  expect(JSON.stringify(content).length).toBeGreaterThan(agent.link.payloadLimit({ topic: '' }));
  expect((await client.ask(ask, { device: 'd1' })).logprobs).toEqual({ content });

  expect((await chat.create({ messages, max_tokens: 1, top_logprobs: 0 })).choices[0].logprobs).toBeNull();
  await expect(chat.create({ messages, top_logprobs: 2 })).rejects.toThrow('needs "logprobs": true');
});
