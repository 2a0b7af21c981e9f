import { zodTextFormat } from 'openai/helpers/zod';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { RecentItems } from '../../../agent/service/http/responses/recent-items.js';
import { testEngine } from '../../support/engines.js';
import { serveHttp } from '../../support/http.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { objectOf } from '../../support/schemas.js';

const ask = { model: 'any', input: 'one two' };
const tools = ['read', 'write'].map((name) => ({
  type: 'function',
  name,
  parameters: objectOf({ zone: { type: 'integer' } }),
}));
const call = (zone: number) => `<tool_call>\n{"name": "read", "arguments": {"zone": ${zone}}}\n</tool_call>`;

async function serve(wanted?: string, config = {}) {
  const engine = wanted === undefined ? undefined : new RecitingEngine(encoderFor(TEMPLATES.qwen3), wanted);
  const served = await serveHttp({ engine, config });
  return { ...served, responses: served.openai.responses, last: () => served.engine.requests.at(-1) };
}

async function eventsOf(stream) {
  const events = [];
  for await (const event of await stream) events.push(event);
  return events;
}

it('answers a text, with the options under their names here', async () => {
  const { responses, last } = await serve();
  const options = { instructions: 'Be brief', max_output_tokens: 9, temperature: 0.5, top_k: 3, metadata: { a: 'b' } };
  const neutral = { store: true, background: false, previous_response_id: null, prompt_cache_retention: '24h' };
  const response = await responses.create({
    ...ask,
    ...options,
    ...neutral,
    reasoning: { effort: 'none', summary: 'auto' },
  });
  expect(response).toMatchObject({
    ...{ object: 'response', status: 'completed', model: 'scripted', output_text: 'one two', metadata: { a: 'b' } },
    output: [{ type: 'message', role: 'assistant', status: 'completed' }],
    usage: { input_tokens: 2, output_tokens: 2, total_tokens: 4 },
  });
  const messages = [
    { role: 'system', content: 'Be brief' },
    { role: 'user', content: 'one two' },
  ];
  expect(last()).toMatchObject({ prompt: { messages }, maxTokens: 9, temperature: 0.5, topK: 3, thinking: false });
});

it('streams a thought, a text and two calls as items, which add up to the response', async () => {
  const { responses } = await serve(`<think>Hm, so</think>I look.\n${call(1)}\n${call(2)}`);
  const events = await eventsOf(responses.create({ ...ask, tools, stream: true }));
  const types = events.map(({ type }) => type.replace('response.', '')).filter((type, at, all) => type !== all[at - 1]);
  const item = (...inner: string[]) => ['output_item.added', ...inner, 'output_item.done'];
  const written = (part: string, text: string) =>
    item(`${part}.added`, `${text}.delta`, `${text}.done`, `${part}.done`);
  const called = item('function_call_arguments.delta', 'function_call_arguments.done');
  expect(types).toEqual([
    ...['created', 'in_progress', ...written('reasoning_summary_part', 'reasoning_summary_text')],
    ...[...written('content_part', 'output_text'), ...called, ...called, 'completed'],
  ]);
  expect(events.map(({ sequence_number }) => sequence_number)).toEqual([...events.keys()]);
  const { output } = events.at(-1).response;
  const deltasOf = ({ id }, index: number) =>
    events.map((event) => (event.item_id === id && event.output_index === index && event.delta) || '').join('');
  expect(output.map(deltasOf)).toEqual(['Hm, so', 'I look.', output[2].arguments, output[3].arguments]);
  expect(output.slice(2).map((each) => JSON.parse(each.arguments))).toEqual([{ zone: 1 }, { zone: 2 }]);
  expect(events.filter(({ type }) => type === 'response.output_item.done').map(({ item }) => item)).toEqual(output);
});

it.each(['whole', 'by reference'])('takes its items back as one turn: %s', async (way) => {
  const { responses, engine, last } = await serve(`<think>Hm</think>I look.\n${call(1)}\n${call(2)}`);
  const { output } = await responses.create({ ...ask, tools });
  const back = output.map((item) => (way === 'whole' ? item : { type: 'item_reference', id: item.id }));
  const ids = output.slice(2).map(({ call_id }) => call_id);
  const results = ['41', [{ type: 'input_text', text: '42' }]].map((output, at) => ({
    type: 'function_call_output',
    call_id: ids[at],
    output,
  }));
  engine.wanted = 'Warm';
  await responses.create({
    tools,
    input: [{ role: 'user', content: [{ type: 'input_text', text: '?' }] }, ...back, ...results],
  });
  expect(last().prompt.messages).toMatchObject([
    { role: 'user', content: '?' },
    { role: 'assistant', content: 'I look.', reasoning: 'Hm', toolCalls: ids.map((id) => ({ id, name: 'read' })) },
    { role: 'tool', content: '41', toolCallId: ids[0] },
    { role: 'tool', content: '42', toolCallId: ids[1] },
  ]);
});

it('remembers nothing under store: false, and counts references toward the limit on text', async () => {
  const { responses } = await serve(undefined, { prompts: { max_bytes: 2000 } });
  const referenceTo = async (store: boolean) => ({
    id: (await responses.create({ input: 'x'.repeat(900), store })).output[0].id,
  });
  await expect(responses.create({ input: [await referenceTo(false)] })).rejects.toThrow(/400.*no longer has.*store/);
  await expect(responses.create({ input: Array(3).fill(await referenceTo(true)) })).rejects.toMatchObject({
    status: 413,
  });
});

it('limits the prompt that the items amount to, not their repetitions', async () => {
  const { responses } = await serve(undefined, { prompts: { max_bytes: 2000 } });
  const withThought = (text: string) => ({
    input: [
      { type: 'reasoning', summary: [{ text }], content: [{ text }] },
      { role: 'user', content: 'Hi' },
    ],
  });
  expect((await responses.create(withThought('x'.repeat(1500)))).output_text).toBe('Hi');
  await expect(responses.create(withThought('x'.repeat(2000)))).rejects.toMatchObject({ status: 413 });
});

it('forgets the item that was used longest ago', () => {
  const recent = new RecentItems(3000);
  for (const id of 'ab') recent.add(id, { text: id.repeat(1000) });
  recent.get('a');
  recent.add('c', { text: 'c'.repeat(1000) });
  expect(['a', 'c'].map((id) => JSON.parse(recent.get(id)).text[0])).toEqual(['a', 'c']);
  expect(() => recent.get('b')).toThrow('no longer');
});

it('holds the answer to text.format and tool_choice', async () => {
  const { responses, engine, last } = await serve('{"n": 4}');
  const format = zodTextFormat(z.object({ n: z.int() }), 'count');
  expect((await responses.parse({ ...ask, text: { format } })).output_parsed).toEqual({ n: 4 });
  expect(last().schema).toMatchObject({ required: ['n'] });
  await responses.create({ ...ask, text: { format: { type: 'json_object' }, verbosity: 'medium' } });
  expect(last().schema).toEqual({ type: 'object' });
  engine.wanted = call(1);
  await responses.create({ ...ask, tools, tool_choice: { type: 'function', name: 'read' } });
  expect(last().toolChoice).toEqual({ name: 'read' });
  await responses.create({
    ...ask,
    tools,
    tool_choice: { type: 'allowed_tools', mode: 'required', tools: [tools[0]] },
  });
  expect(last()).toMatchObject({ toolChoice: 'required', tools: [{ name: 'read' }] });
});

it('leaves out the oldest turns under truncation: auto, and says how many', async () => {
  const { openai, chat } = await serveHttp({ engine: await testEngine({ family: 'llama' }) });
  const input = ['user', 'assistant', 'user'].map((role) => ({ role, content: '?'.repeat(100) }));
  const long = { input, max_output_tokens: 1 };
  await expect(openai.responses.create(long)).rejects.toMatchObject({ code: 'context_length_exceeded' });
  expect(await openai.responses.create({ ...long, truncation: 'auto' })).toMatchObject({ truncated_messages: 2 });
  const chunks = await eventsOf(chat.create({ messages: input, max_tokens: 1, truncation: 'auto', stream: true }));
  expect(chunks.at(-1)).toMatchObject({ truncated_messages: 2 });
});

it('says that an answer was cut short', async () => {
  const { responses } = await serve('It is rather a long answer');
  const events = await eventsOf(responses.create({ ...ask, max_output_tokens: 3, stream: true }));
  const response = {
    status: 'incomplete',
    incomplete_details: { reason: 'max_output_tokens' },
    output: [{ status: 'incomplete' }],
  };
  expect(events.at(-1)).toMatchObject({ type: 'response.incomplete', response });
});

it('ends a stream that fails with an error, and then the failed response', async () => {
  const { engine, baseURL, responses } = await serve();
  engine.holding = true;
  const body = JSON.stringify({ ...ask, stream: true });
  const raw = await fetch(`${baseURL}/responses`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body,
  });
  const stream = await responses.create({ ...ask, stream: true });
  await engine.close();
  await expect(eventsOf(stream)).rejects.toMatchObject({ code: 'unavailable' });
  expect((await raw.text()).match(/^event: .*/gm).slice(-2)).toEqual(['event: error', 'event: response.failed']);
});

it('refuses what it cannot do by name, before a stream begins', async () => {
  const { responses, engine } = await serve();
  const userSays = (part: object) => ({ input: [{ role: 'user', content: [part] }] });
  for (const [fields, message] of [
    [{ previous_response_id: 'resp_1' }, 'previous_response_id is not supported; the device keeps no conversations'],
    [{ conversation: { id: 'c' } }, 'conversation is not supported'],
    [{ background: true }, 'background is not supported'],
    [{ tools: [{ type: 'web_search', search_context_size: 'low' }] }, 'tools[0].type must be "function"'],
    [{ max_output_token: 5 }, 'nearest known one is "max_output_tokens"'],
    [{ temperature: -1 }, 'temperature must be'],
    [{ input: undefined }, 'input must be text or a list'],
    [{ input: [{ type: 'web_search_call' }] }, 'input[0].type must be message'],
    [userSays({ type: 'input_image', file_id: 'file-1' }), 'input[0].content[0].image_url must be a data: URL'],
    [userSays({ type: 'input_file', file_data: 'x' }), 'input[0].content[0].type must be'],
  ] as const) {
    const refusal = { status: 400, message: expect.stringContaining(message) };
    await expect(responses.create({ ...ask, stream: true, ...fields })).rejects.toMatchObject(refusal);
  }
  expect(engine.requests).toEqual([]);
});
