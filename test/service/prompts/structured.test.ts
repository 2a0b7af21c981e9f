import { describe, expect, it } from 'vitest';
import { testClient, useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { serveHttp } from '../../support/http.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { objectOf } from '../../support/schemas.js';

const tools = [{ type: 'function', function: { name: 'note', parameters: objectOf({ text: { type: 'string' } }) } }];

function noting(thought: string, text: string, note: string) {
  const call = `<tool_call>\n{"name": "note", "arguments": {"text": "${note}"}}\n</tool_call>`;
  const engine = new RecitingEngine(encoderFor(TEMPLATES.qwen3), `<think>${thought}</think>${text}\n${call}`);
  const tool_calls = [
    { id: expect.any(String), type: 'function', function: { name: 'note', arguments: `{"text":"${note}"}` } },
  ];
  return { engine, done: { text, reasoning_content: thought, tool_calls, finish_reason: 'tool_calls' } };
}

describe.skipIf(!MOSQUITTO)('tools and thinking over MQTT', () => {
  const fleet = useFleet(['max_packet_size 2000']);

  it('streams thinking apart, and repeats the stored calls after a restart', async () => {
    const { start, observer, device } = await fleet();
    const { engine, done } = noting('Let me see', 'Noting it.', 'é');
    const config = { state_dir: scratchFolder() };
    const { agent } = await start({ engine, config });
    const prompt = { id: 'r1', prompt: 'Note it', tools };
    await observer.publish(`${device}/prompt`, prompt);
    const first = await observer.final('r1');
    expect(first).toMatchObject(done);
    const heard = observer.on(`${device}/response/r1`);
    const streamed = (type: string) => heard.map((body) => (body.type === type ? body.text : '')).join('');
    expect([streamed('reasoning'), streamed('delta')]).toEqual(['Let me see', 'Noting it.']);

    await agent.stop();
    const again = await start({ config });
    await observer.publish(`${device}/prompt`, { ...prompt, reply_to: `${agent.config.topic_root}/replies/again` });
    expect(await observer.next(`${agent.config.topic_root}/replies/again`)).toEqual(first);
    await observer.publish(`${device}/prompt`, { ...prompt, enable_thinking: false });
    await observer.next(`${device}/response/r1`, (body) => body.code === 'id_conflict');
    expect(again.engine.requests).toEqual([]);
  });

  it('carries long thinking and calls to the client in parts, and takes them back as messages', async () => {
    const { start, observer, broker, root } = await fleet();
    const { engine, done } = noting('think"é'.repeat(250), 'say'.repeat(700), 'note'.repeat(500));
    await start({ engine });
    const client = await testClient({ broker: broker.url, topicRoot: root });
    let thought = '';
    const answer = await client.ask(
      { prompt: 'Note it', tools, max_tokens: 9000 },
      { device: 'd1', onReasoning: (text) => (thought += text) },
    );
    expect([answer, thought]).toMatchObject([done, done.reasoning_content]);
    await until(() => observer.finals().length > 0);
    const parts = observer.heard.filter(({ body }) => body.type === 'part');
    expect(new Set(parts.map(({ body }) => body.field)).size).toBe(3);

    engine.wanted = '{"ok": true}';
    const [{ id }] = answer.tool_calls;
    const messages = [
      { role: 'user', content: 'Note it' },
      { role: 'assistant', content: null, tool_calls: [{ id, function: { name: 'note', arguments: '{"text":"a"}' } }] },
      { role: 'tool', tool_call_id: id, content: 'noted' },
    ];
    const next = await client.ask({ messages, tools, response_format: { type: 'json_object' } }, { device: 'd1' });
    expect(next.text).toBe('{"ok": true}');
    expect(engine.prompt).toMatch(/<tool_call>note \{"text": "a"\}.*tool\nnoted/s);
  });

  it('gives a call with its digits, or an error if it breaks its schema, as HTTP does', async () => {
    const { start, observer, device } = await fleet();
    const parameters = objectOf({ ids: { type: 'array', uniqueItems: true } });
    const request = {
      messages: [{ role: 'user', content: 'Go' }],
      tools: [{ type: 'function', function: { name: 'f', parameters } }],
    };
    const engine = new RecitingEngine(encoderFor(TEMPLATES.llama3));
    await start({ engine });
    const { chat } = await serveHttp({ engine });
    const ask = async (id: string, values: string) => {
      engine.wanted = `{"name": "f", "parameters": ${values}}`;
      await observer.publish(`${device}/prompt`, { id, ...request });
      const overMqtt = await observer.final(id);
      const overHttp = chat.create({ model: 'any', ...request }, { maxRetries: 0 });
      return [overMqtt, await overHttp.then(({ choices }) => choices[0].message).catch((error) => error)];
    };

    const values = '{"ids":[1767000000123456789,1767000000123456788,21.0]}';
    const called = { tool_calls: [{ function: { arguments: values } }] };
    expect(await ask('r1', values)).toMatchObject([called, called]);
    const failed = { code: 'invalid_answer', message: expect.stringContaining('"uniqueItems" at "/ids"') };
    expect(await ask('r2', '{"ids":[1,1.0]}')).toMatchObject([failed, { ...failed, status: 502 }]);
  });

  it.each([
    ['{"type": "json_schema", "json_schema": {"schema": {"multipleOf": 0}}}', '"multipleOf"'],
    [
      `{"type": "json_schema", "json_schema": {"schema": {"const": ${'['.repeat(100)}${']'.repeat(100)}}}}`,
      'nest at most',
    ],
    ['{"type": "json_schema"}', 'must have "json_schema"'],
  ])('refuses a bad format %#', async (format, cause) => {
    const { start, observer, device } = await fleet();
    await start({ engine: new RecitingEngine(encoderFor(TEMPLATES.plain)) });
    await observer.publish(`${device}/prompt`, `{"id": "r1", "prompt": "a", "response_format": ${format}}`);
    expect(await observer.final('r1')).toMatchObject({
      code: 'invalid_request',
      message: expect.stringContaining(cause),
    });
  });
});
