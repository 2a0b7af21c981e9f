import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import OpenAI from 'openai';
import { zodResponseFormat } from 'openai/helpers/zod';
import { describe, expect, it, onTestFinished } from 'vitest';
import { z } from 'zod';
import { HexlingError } from '../../../agent/errors.js';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { testObserver } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { testEngine } from '../../support/engines.js';
import { serveHttp as serve } from '../../support/http.js';
import { until } from '../../support/observer.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { objectOf } from '../../support/schemas.js';

const ask = { model: 'any', messages: [{ role: 'user', content: 'one two three' }] };

function post(url: string, headers: object, body: string, method = 'POST') {
  return new Promise((resolve, reject) => {
    const options = { method, agent: false, headers: { 'content-type': 'application/json', ...headers } };
    const sent = request(url, options, async (response) =>
      resolve([response.statusCode, (await json(response)).error?.code]),
    );
    sent.on('error', reject).end(body);
  });
}

describe("the chat API, through OpenAI's client", () => {
  it('lists the model, and answers whole and streamed', async () => {
    const { openai, chat, baseURL } = await serve();
    expect(new URL(baseURL).hostname).toBe('127.0.0.1');
    expect((await openai.models.list()).data).toMatchObject([{ id: 'scripted', object: 'model' }]);
    expect(await chat.create(ask)).toMatchObject({
      object: 'chat.completion',
      model: 'scripted',
      choices: [{ message: { role: 'assistant', content: 'one two three' }, finish_reason: 'stop' }],
    });
    const chunks = [];
    for await (const chunk of await chat.create({ ...ask, stream: true, stream_options: { include_usage: true } }))
      chunks.push(chunk);
    expect(chunks.map(({ choices }) => choices[0]?.delta.content)).toEqual([
      '',
      'one',
      ' two',
      ' three',
      undefined,
      undefined,
    ]);
    expect(chunks.slice(-2)).toMatchObject([{ choices: [{ finish_reason: 'stop' }] }, { usage: { total_tokens: 6 } }]);
  });

  it.each([false, true])("runs the client's own loop of tool calls, with stream %s", async (stream) => {
    const call = '<tool_call>\n{"name": "read", "arguments": {"zone": 2}}\n</tool_call>';
    const engine = new RecitingEngine(encoderFor(TEMPLATES.qwen3), `<think>Hm</think>${call}`);
    const { chat } = await serve({ engine });
    const read = ({ zone }) => {
      engine.wanted = 'It is warm.';
      return `zone ${zone} has 41`;
    };
    const parameters = objectOf({ zone: { type: 'integer' } });
    const tools = [{ type: 'function', function: { name: 'read', function: read, parse: JSON.parse, parameters } }];
    expect(await chat.runTools({ ...ask, stream, tools }).finalContent()).toBe('It is warm.');
    expect(engine.prompt).toContain('zone 2 has 41');
  });

  it('streams each call in a chunk of its own', async () => {
    const call = (zone: number) => `<tool_call>\n{"name": "read", "arguments": {"zone": ${zone}}}\n</tool_call>`;
    const { chat } = await serve({ engine: new RecitingEngine(encoderFor(TEMPLATES.qwen3), `${call(1)}\n${call(2)}`) });
    const tools = [
      { type: 'function', function: { name: 'read', parameters: objectOf({ zone: { type: 'integer' } }) } },
    ];
    const choices = [];
    for await (const chunk of await chat.create({ ...ask, tools, stream: true })) choices.push(...chunk.choices);
    const chunkOf = (index: number) => ({
      delta: { tool_calls: [{ index, function: { arguments: expect.stringContaining(`${index + 1}`) } }] },
    });
    expect(choices).toMatchObject([
      { delta: { role: 'assistant' } },
      chunkOf(0),
      chunkOf(1),
      { finish_reason: 'tool_calls' },
    ]);
  });

  it('answers after a thought of over 512 tokens, and gives the counts of a prompt that is too long', async () => {
    const metadata = { 'tokenizer.chat_template': ggufValue.string(TEMPLATES.qwen35) };
    const { chat } = await serve({
      engine: await testEngine({ family: 'llama', trainedContext: 1024, metadata }, { context: 1024 }),
    });
    const { choices, usage } = await chat.create({ ...ask, temperature: 0 });
    expect(usage.completion_tokens_details.reasoning_tokens).toBeGreaterThan(512);
    expect(choices[0].message.content).not.toBe('');
    await expect(chat.create({ messages: [{ role: 'user', content: '?'.repeat(1100) }] })).rejects.toMatchObject({
      message: expect.stringContaining("This model's maximum context length is 1024 tokens"),
      error: { code: 'context_length_exceeded', context_tokens: 1024, prompt_tokens: expect.any(Number) },
    });
  });

  it('answers a body with the neutral values that clients send', async () => {
    const { chat } = await serve();
    const neutral = {
      max_tokens: -1,
      repetition_penalty: 1,
      logit_bias: {},
      top_logprobs: 0,
      modalities: ['text'],
      audio: null,
    };
    const messages = [...ask.messages, { role: 'assistant', content: 'Hi', reasoning: 'Hm' }, ...ask.messages];
    const response_format = { type: 'json_object', schema: { type: 'object' } };
    expect((await chat.create({ ...neutral, messages, response_format })).choices).toMatchObject([
      { finish_reason: 'stop' },
    ]);
  });

  it('parses an answer to a Zod schema, with thinking apart or off', async () => {
    const engine = new RecitingEngine(encoderFor(TEMPLATES.qwen3), '<think>Hm</think>{"n": 4, "note": null}');
    const { chat } = await serve({ engine });
    const response_format = zodResponseFormat(z.object({ n: z.int().min(1), note: z.string().nullable() }), 'count');
    const [{ message }] = (await chat.parse({ ...ask, response_format })).choices;
    expect(message).toMatchObject({ parsed: { n: 4, note: null }, reasoning_content: 'Hm' });
    await chat.create({ ...ask, messages: [...ask.messages, message, ...ask.messages], reasoning_effort: 'none' });
    expect(engine.prompt).toMatch(/<think><\/think>$/);
  });

  it("takes the nulls that OpenAI's libraries write, and names what is not supported", async () => {
    const { chat } = await serve();
    // As Python's `message.model_dump()` gives it.
    const absent = { refusal: null, annotations: null, audio: null, function_call: null, tool_calls: null };
    const messages = [...ask.messages, { role: 'assistant', content: 'Hi', ...absent }, ...ask.messages];
    const unset = { logit_bias: null, top_logprobs: null, prompt_cache_key: 'a', safety_identifier: 'b' };
    expect((await chat.create({ ...ask, ...unset, messages })).choices).toMatchObject([{ finish_reason: 'stop' }]);
    await expect(chat.create({ ...ask, best_of: 2 })).rejects.toThrow('best_of is not supported');
    const content = [{ type: 'file', file: { file_id: 'a' } }];
    await expect(chat.create({ ...ask, messages: [{ role: 'user', content }] })).rejects.toThrow(/files.* not supp/);
  });

  it('takes back a streamed answer that ran out of tokens while thinking', async () => {
    const engine = new RecitingEngine(encoderFor(TEMPLATES.qwen35), 'A long thought, and more of it</think>Hi');
    const { chat } = await serve({ engine });
    const message = await chat.stream({ ...ask, max_tokens: 4 }).finalMessage();
    expect(message.content).toBeNull();
    const next = await chat.create({ ...ask, messages: [...ask.messages, message, ...ask.messages] });
    expect(next.choices[0].message.content).toBe('Hi');
  });

  it('shares the queue with MQTT, and gives a place back when its caller leaves', async () => {
    const { agent, engine, chat } = await serve({ config: { prompts: { queue_limit: 0 } } });
    const observer = await testObserver(agent.link.settings.url);
    engine.holding = true;
    const stream = await chat.create({ ...ask, stream: true });
    await expect(chat.create(ask)).rejects.toMatchObject({ status: 429, code: 'queue_full', type: 'rate_limit_error' });
    await observer.publish(`${agent.topic}/prompt`, { id: 'r1', prompt: 'a' });
    expect(await observer.final('r1')).toMatchObject({ code: 'queue_full' });
    stream.controller.abort();
    await until(() => agent.prompts.unfinished === 0);
    expect(engine.requests.map(({ signal }) => signal.aborted)).toEqual([true]);
  });

  it('answers each of 170 streams at once, or tells it 429', async () => {
    const { engine, baseURL } = await serve();
    engine.holding = true;
    const body = JSON.stringify({ ...ask, stream: true });
    const send = () =>
      fetch(`${baseURL}/chat/completions`, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
    const statuses = (await Promise.all(Array.from({ length: 170 }, send))).map(({ status }) => status);
    expect(statuses.sort()).toEqual([...Array(17).fill(200), ...Array(153).fill(429)]);
  });

  it('lets idle connections make way, and not one that is being answered', async () => {
    const { engine, chat, baseURL } = await serve();
    engine.holding = true;
    const stream = chat.stream(ask);
    await stream.emitted('content');
    const heard: string[] = [];
    for (let index = 0; index < 600; index++) {
      const socket = connect(Number(new URL(baseURL).port), '127.0.0.1').on('data', (bytes) => heard.push(`${bytes}`));
      onTestFinished(() => void socket.destroy());
      await once(socket, 'connect');
      if (index % 2) socket.write('POST /v1/chat');
    }
    await until(() => heard.length >= 600 - 527);
    expect(heard[0]).toMatch(/^HTTP\/1.1 429/);
    expect(await post(`${baseURL}/models`, {}, '', 'GET')).toEqual([200, undefined]);
    engine.holding = false;
    expect(await stream.finalContent()).toBe('one two three');
  });

  it('tells a client that is still sending why its body is refused', async () => {
    const { baseURL } = await serve();
    const send = (headers, body) => post(`${baseURL}/chat/completions`, headers, body);
    const large = '['.repeat(15e6);
    expect(await send({}, large)).toEqual([413, 'payload_too_large']);
    expect(await send({ 'transfer-encoding': 'chunked' }, large)).toEqual([413, 'payload_too_large']);
    const deep = `{"prompt": "x", "metadata": ${'['.repeat(200)}${']'.repeat(200)}}`;
    expect(await send({}, deep)).toEqual([400, 'invalid_request']);
  });

  it('gives refusals as statuses, and a later failure as an event', async () => {
    const { agent, engine, chat } = await serve();
    await expect(chat.create({ ...ask, n: 2, stream: true })).rejects.toBeInstanceOf(OpenAI.BadRequestError);
    const resume = agent.pause(new HexlingError('overheated', 'Too hot.'));
    await expect(chat.create({ ...ask, stream: true })).rejects.toMatchObject({ status: 503, code: 'overheated' });
    resume();
    engine.holding = true;
    const finished = chat
      .stream(ask)
      .on('content', () => engine.close())
      .finalContent();
    await expect(finished).rejects.toMatchObject({ code: 'unavailable' });
  });

  it.each([false, true])('logs the text of a request as log.prompts says: %s', async (prompts) => {
    const { chat, logs } = await serve({ config: { log: { prompts } } });
    await chat.create(ask);
    const withText = logs.filter((line) => line.includes('one two three')).map((line) => JSON.parse(line).msg);
    expect(withText).toEqual(prompts ? ['Prompt', 'Answered'] : []);
  });

  it('finishes a stream while the agent drains', async () => {
    const { agent, engine, chat } = await serve();
    engine.holding = true;
    const stream = chat.stream(ask);
    await stream.emitted('content');
    void agent.stop();
    engine.holding = false;
    expect(await stream.finalContent()).toBe('one two three');
  });

  it('turns away web pages, wrong keys and bad bodies before the engine', async () => {
    const key_file = join(scratchFolder(), 'key');
    writeFileSync(key_file, '\ufeffsecret\r\n');
    const { engine, baseURL } = await serve({ config: { http: { port: 0, key_file }, prompts: { max_bytes: 200 } } });
    const good = JSON.stringify(ask);
    const send = (headers = {}, body = good, path = '/chat/completions', method = 'POST') =>
      post(baseURL + path, { authorization: 'Bearer secret', ...headers }, body, method);
    expect(await send({ host: 'localhost.example.com' })).toEqual([403, 'forbidden']);
    expect(await send({ origin: 'null' })).toEqual([403, 'forbidden']);
    expect(await send({ 'sec-fetch-site': 'cross-site' }, '', '/models', 'GET')).toEqual([403, 'forbidden']);
    expect(await send({ authorization: 'Bearer guess' })).toEqual([401, 'invalid_api_key']);
    expect(await send({ 'content-type': 'text/plain' })).toEqual([415, 'invalid_request']);
    expect(await send({}, '{')).toEqual([400, 'invalid_request']);
    expect(await send({}, good.padEnd(201))).toEqual([413, 'payload_too_large']);
    expect(await send({ 'transfer-encoding': 'chunked' }, good.padEnd(201))).toEqual([413, 'payload_too_large']);
    expect(await send({}, good, '/images/generations')).toEqual([404, 'unknown_url']);
    expect(await send({}, good, '/models')).toEqual([405, 'method_not_allowed']);
    expect(engine.requests).toEqual([]);
    expect(await send({}, good.padEnd(200))).toEqual([200, undefined]);
  });
});
