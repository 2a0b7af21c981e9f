import { describe, expect, it } from 'vitest';
import { HexlingError } from '../../../agent/errors.js';
import { useFleet } from '../../support/agent.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';

describe.skipIf(!MOSQUITTO)('prompts on Mosquitto', () => {
  const fleet = useFleet();

  it.each(['5', '3.1.1'])('streams deltas and then one done, on MQTT %s', async (protocol) => {
    const { start, observer, device } = await fleet();
    await start({ config: { mqtt: { protocol } } });
    const text = Array.from({ length: 200 }, (_, index) => `w${index}é`).join(' ');
    await observer.publish(`${device}/prompt`, { id: 'r1', messages: [{ role: 'user', content: text }] });
    expect(await observer.final('r1')).toMatchObject({
      type: 'done',
      text,
      finish_reason: 'stop',
      device: 'd1',
      model: 'scripted',
      usage: { prompt_tokens: 200, completion_tokens: 200 },
      timings: { decode_tps: 40 },
    });
    const deltas = observer.on(`${device}/response/r1`).slice(0, -1);
    expect(deltas.map((delta) => delta.text).join('')).toBe(text);
    expect(deltas.map((delta) => delta.seq)).toEqual(deltas.map((_, index) => index));
    expect(deltas.length).toBeLessThan(100);
  });

  it("passes OpenAI's fields to the engine, however they are spelled", async () => {
    const { start, observer, device } = await fleet();
    const { engine } = await start();
    const body = {
      id: 7,
      model: 'gpt-4o',
      messages: [
        { role: 'Developer', content: 'Be brief' },
        { role: 'user', content: [{ type: 'text', text: 'Hi' }] },
      ],
      max_completion_tokens: '12',
      temperature: '0.5',
      topP: 0.9,
      seed: 3,
      stop: '\n',
      stream: 'false',
      top_k: null,
    };
    await observer.publish(`${device}/prompt`, `\ufeff${JSON.stringify(body, null, 2).replaceAll('\n', '\r\n')}\r\n`);
    await observer.final('7');
    const messages = [
      { role: 'system', content: 'Be brief' },
      { role: 'user', content: 'Hi' },
    ];
    expect(engine.requests).toMatchObject([
      { prompt: { messages }, maxTokens: 12, temperature: 0.5, topP: 0.9, topK: undefined, seed: 3, stop: ['\n'] },
    ]);
    expect(observer.on(`${device}/response/7`).map(({ type }) => type)).toEqual(['done']);
  });

  it('takes plain text, and answers under an id of its own', async () => {
    const { start, observer, root } = await fleet();
    await start();
    await observer.publish(`${root}/groups/all/prompt`, '\ufeffWhy is the sky blue?\r\n');
    const { topic, body } = await until(() => observer.finals()[0]);
    expect(body.text).toBe('Why is the sky blue?');
    expect(topic).toBe(`${root}/groups/all/response/${body.id}`);
  });

  it('reads a prompt in UTF-16, its id included, and tells the sender of one in Latin-1', async () => {
    const { start, observer, device } = await fleet();
    await start();
    await observer.publish(`${device}/prompt`, Buffer.from('\ufeff{"id": "wide", "prompt": "café"}', 'utf16le'));
    await observer.publish(`${device}/prompt`, Buffer.from('{"id": "old", "prompt": "café"}', 'latin1'));
    expect(await observer.final('wide')).toMatchObject({ type: 'done', text: 'café' });
    expect(await observer.final('old')).toMatchObject({ type: 'error', message: expect.stringContaining('not UTF-8') });
  });

  it('gives each bad input one clear error, and goes on', async () => {
    const { start, observer, device, root } = await fleet();
    const { engine } = await start({ config: { mqtt: { reply_prefixes: [root, 'app/answers/'] } } });
    const ask = (fields: object) => ({ id: 'bad', prompt: 'x', ...fields });
    const cases: [unknown, RegExp, string?][] = [
      ['{"id": "bad", "prompt": "x', /not valid JSON/],
      [ask({ max_tokens: 'many' }), /max_tokens must be a whole number of at least 1/],
      [ask({ max_tokens: 1.5 }), /max_tokens must be a whole number/],
      [ask({ temperature: -1 }), /temperature must be a number from 0/],
      [ask({ temprature: 1 }), /unknown key "temprature"; the nearest known one is "temperature"/],
      [ask({ stream: 'perhaps' }), /stream must be true or false/],
      [ask({ stop: [''] }), /stop\[0\] must not be empty/],
      [`{"id": "bad", "metadata": ${'['.repeat(20_000)}${']'.repeat(20_000)}}`, /nest at most 128/],
      [ask({ prompt: 5 }), /prompt must be text/],
      [{ id: 'bad' }, /either "messages" or "prompt"/],
      [{ id: 'bad', messages: 'hi' }, /messages must be a list/],
      [{ id: 'bad', messages: [{ role: 'user' }] }, /messages\[0\]\.content is missing/],
      [{ id: 'bad', messages: [{ role: 'robot', content: '' }] }, /messages\[0\]\.role must be one of/],
      [ask({ prompt: 'x'.repeat(1_000_000) }), /1000024 bytes.*64000/, 'payload_too_large'],
      [ask({ reply_to: `${root}/groups/all/policy` }), /reply topic .* is not allowed/],
      [ask({ reply_to: 'app/answersheet' }), /is not allowed/],
      [ask({ reply_to: `${root}/replies/#` }), /no wildcard/],
      [ask({ reply_to: `${root}/replies/../devices/d1/model` }), /no wildcard or empty level/],
      [ask({ reply_to: `${root}/replies/a\uffff` }), /no wildcard/],
      [ask({ reply_to: `${root}/replies/a/b/c/d/e/f/g` }), /at most 8 levels/],
      ...['../policy', 'a/b', '#', '+', '', '\0', 'x'.repeat(129), {}].map((id): [unknown, RegExp] => [
        ask({ id }),
        /: id must be/,
      ]),
      ['', /is empty/],
      [Buffer.from('café', 'latin1'), /not UTF-8/],
    ];
    for (const [index, [payload, message, code = 'invalid_request']] of cases.entries()) {
      await observer.publish(`${device}/prompt`, payload);
      const { topic, body } = await until(() => observer.finals()[index]);
      expect(body).toMatchObject({ type: 'error', code, retryable: false, message: expect.stringMatching(message) });
      expect(topic).toBe(`${device}/response/${body.id}`);
      expect(body.id).toMatch(index < 20 ? /^bad$/ : /^[0-9a-f-]{36}$/);
    }
    await observer.publish(`${device}/prompt`, ask({ prompt: '\\"['.repeat(200) }));
    await until(() => observer.finals().some(({ body }) => body.type === 'done'));
    expect(observer.finals()).toHaveLength(cases.length + 1);
    expect(engine.requests).toHaveLength(1);
  });

  it('answers on a response topic with the correlation data, and on reply_to', async () => {
    const { start, observer, device, root } = await fleet();
    await start({ config: { mqtt: { reply_prefixes: `${root}/app` } } });
    const correlationData = Buffer.from([0, 255, 128]);
    const properties = { responseTopic: `${root}/replies/me`, correlationData };
    await observer.publish(`${device}/prompt`, { id: 'a', prompt: 'one' }, { properties });
    await observer.publish(`${device}/prompt`, { id: 'b', prompt: 'two', reply_to: `${root}/app/x` });
    await Promise.all([observer.final('a'), observer.final('b')]);
    const answers = observer.heard.filter(({ topic }) => topic === properties.responseTopic);
    expect(answers.map(({ packet }) => packet.properties?.correlationData)).toEqual([correlationData, correlationData]);
    expect(observer.finals('b')[0].topic).toBe(`${root}/app/x`);
  });

  it('cancels through a group, keeps the text so far, and reports a bad cancel', async () => {
    const { start, observer, device, root } = await fleet();
    const { engine } = await start();
    engine.holding = true;
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'one two three' });
    await observer.next(`${device}/response/r`);
    await observer.publish(`${device}/cancel`, 'r');
    await observer.publish(`${root}/groups/all/cancel`, { id: 'r' });
    expect(await observer.final('r')).toMatchObject({ finish_reason: 'cancelled', text: 'one' });
    expect(await observer.next(`${device}/events`)).toMatchObject({
      type: 'message_refused',
      topic: `${device}/cancel`,
    });
  });

  it('refuses past the queue limit, and takes the same id later', async () => {
    const { start, observer, device } = await fleet();
    const { engine } = await start({ config: { prompts: { queue_limit: 1 } } });
    engine.holding = true;
    for (const id of 'abc') await observer.publish(`${device}/prompt`, { id, prompt: id });
    expect(await observer.final('c')).toMatchObject({ code: 'queue_full', retryable: true });
    engine.holding = false;
    await observer.final('b');
    await observer.publish(`${device}/prompt`, { id: 'c', prompt: 'c' });
    await observer.next(`${device}/response/c`, ({ type }) => type === 'done');
    expect(engine.requests).toHaveLength(3);
  });

  it.each(['5', '3.1.1'])("spreads a group's prompts over its members, on MQTT %s", async (protocol) => {
    const { start, observer, root } = await fleet();
    const member = (device_id: string, groups: string[]) =>
      start({ config: { device_id, groups, mqtt: { protocol } } });
    const agents = await Promise.all([member('a', ['lab']), member('b', ['lab']), member('c', [])]);
    for (let index = 1; index <= 10; index++) {
      await observer.publish(`${root}/groups/lab/prompt`, `prompt ${index}`);
      await until(() => observer.finals().length === index);
    }
    // Not five each: the broker's turns start anew as the members move to their second connections.
    const [first, second, outsider] = agents.map(({ engine }) => engine.requests.length);
    expect([first > 0, second > 0, first + second, outsider]).toEqual([true, true, 10, 0]);
  });

  it("leaves a group's prompts to others while paused, and invites a retry of its own", async () => {
    const { start, observer, root, device } = await fleet();
    const [hot, cool] = await Promise.all([start(), start({ config: { device_id: 'd2' } })]);
    const resume = hot.agent.pause(new HexlingError('overheated', 'Too hot.'));
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'x' });
    expect(await observer.final('r')).toMatchObject({ code: 'overheated', retryable: true });
    for (const text of 'abcd') await observer.publish(`${root}/groups/all/prompt`, text);
    await until(() => cool.engine.requests.length === 4);
    resume();
    await until(() => observer.publish(`${root}/groups/all/prompt`, 'x').then(() => hot.engine.requests.length));
  });

  it('does not run a retained prompt again when it reconnects or restarts', async () => {
    const { start, observer, device } = await fleet();
    const first = await start();
    await observer.publish(`${device}/prompt`, 'Left behind', { retain: true });
    await until(() => observer.finals().length === 1);
    await first.agent.stop();
    const second = await start();
    await observer.next(`${device}/events`, ({ type }) => type === 'retained_prompt');
    expect(second.engine.requests).toEqual([]);
  });

  it('keeps prompts, answers and passwords out of logs, events and telemetry', async () => {
    const { start, observer, device, broker } = await fleet();
    const config = { broker: broker.url.replace('//', '//me:SECRET@'), telemetry: { interval_seconds: 0.02 } };
    const { logs } = await start({ config });
    for (const body of ['a SECRET plan', '{"prompt": SECRET}', '{"SECRET": 1}']) {
      await observer.publish(`${device}/prompt`, body);
    }
    await observer.publish(`${device}/cancel`, 'SECRET');
    await observer.next(`${device}/telemetry`, (body) => body.answered === 1 && body.events.message_refused);
    const published = ['events', 'telemetry', 'reported', 'status'].map((name) => observer.on(`${device}/${name}`));
    expect(logs.join('')).toContain('Answered');
    expect(logs.join('') + JSON.stringify(published)).not.toContain('SECRET');
  });
});
