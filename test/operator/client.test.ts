import { text as readAll } from 'node:stream/consumers';
import { describe, expect, it } from 'vitest';
import { HexlingError } from '../../agent/index.js';
import { AnswerText } from '../../agent/operator/client/answer-text.js';
import { testClient, testProxy, useFleet } from '../support/agent.js';
import { runCli } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';

describe.skipIf(!MOSQUITTO)('the client', () => {
  const useRoot = useFleet();
  async function fleet() {
    const parts = await useRoot();
    return { ...parts, client: await testClient({ broker: parts.broker.url, topicRoot: parts.root }) };
  }

  it('streams an answer, and cancels when the loop is left', async () => {
    const { start, client } = await fleet();
    const { engine } = await start();
    const answer = client.stream('one two three', { device: 'd1' });
    let text = '';
    for await (const piece of answer) text += piece;
    expect([text, (await answer.done).text]).toEqual(['one two three', 'one two three']);

    engine.holding = true;
    const left = client.stream('one two three');
    for await (const _ of left) break;
    expect(await left.done).toMatchObject({ finish_reason: 'cancelled', text: 'one' });
  });

  it("rejects with the device's error, with its own, and with what onText throws", async () => {
    const { start, client } = await fleet();
    await start({ config: { prompts: { max_bytes: 500 } } });
    const consume = async () => {
      for await (const _ of client.stream('x'.repeat(500)));
    };
    await expect(consume()).rejects.toMatchObject({ name: 'HexlingError', code: 'payload_too_large' });
    await expect(client.ask('x', { device: 'a/#' })).rejects.toMatchObject({ code: 'usage' });
    await expect(client.ask({ prompt: 'x', top_p: 2 })).rejects.toThrow(/top_p must be/);
    const onText = () => {
      throw new Error('mine');
    };
    await expect(client.ask('x', { onText })).rejects.toThrow('mine');
  });

  it('says so when nobody is there', async () => {
    const { client } = await fleet();
    await expect(client.ask('x', { group: 'lab', waitMs: 50 })).rejects.toThrow(/Nobody answered for group lab/);
  });

  it('retries a refusal until the device takes the prompt', async () => {
    const { start, client, observer } = await fleet();
    const { agent } = await start();
    const resume = agent.pause(new HexlingError('overheated', 'Too hot.'));
    const answer = client.ask('one', { device: 'd1', resendMs: 50 });
    await until(() => observer.finals().length >= 2);
    resume();
    expect((await answer).text).toBe('one');
  });

  it('checks on the board that has a slow prompt, and goes back to the group when that board dies', async () => {
    const { start, client, observer, broker, device } = await fleet();
    const proxy = await testProxy(broker.port);
    const slow = await start({ config: { broker: proxy.url } });
    slow.engine.holding = true;
    const pieces: string[] = [];
    const answer = client.ask('one two', { resendMs: 100, onText: (text) => pieces.push(text) });
    await until(() => observer.on(`${device}/prompt`).length >= 3);
    proxy.stop();
    await start({ config: { device_id: 'd2' } });
    expect(await answer).toMatchObject({ device: 'd2', text: 'one two' });
    expect(pieces).toEqual(['one', ' two']);
    expect(slow.engine.requests).toHaveLength(1);
  });

  /** A device that streams one text and ends with another, as when a rerun differs. */
  async function fickleFleet(ending: object = { text: 'other words' }) {
    const parts = await fleet();
    const { engine } = await parts.start();
    const generate = engine.generate.bind(engine);
    engine.generate = async (request) => ({ ...(await generate(request)), ...ending });
    return parts;
  }

  it('gives a reader exactly the answer, or an error, when a rerun differs', async () => {
    const { client } = await fickleFleet();
    const code = 'answer_changed';
    await expect(readAll(client.stream({ id: 'r', prompt: 'one two' }))).rejects.toMatchObject({ code });
    expect(await readAll(client.stream({ id: 'r', prompt: 'one two' }))).toBe('other words');
    await expect(client.ask('one two', { onText: () => {} })).rejects.toMatchObject({ code });
    expect((await client.ask('one two')).text).toBe('other words');
    let shown = '';
    await client.ask('one two', { onText: (piece) => (shown += piece), onRestart: () => (shown = '') });
    expect(shown).toBe('other words');
  });

  it.each([
    [{ text: 'other words' }, /a second run said something else/],
    [{ finishReason: 'cancelled' }, /cut short/],
  ])('fails a stream and a pipe whose answer ends with %j', async (ending, message) => {
    const { client, broker, root } = await fickleFleet(ending);
    await expect(readAll(client.stream('one two'))).rejects.toThrow(message);
    const piped = await runCli(['ask', 'one two', '--broker', broker.url, '--topic-root', root, '--wait', '100']);
    expect(piped).toEqual({ status: 1, stdout: 'one two\n', stderr: expect.stringMatching(message) });
  });

  it('gets an answer that was published while it was away', async () => {
    const { start, observer, broker, root } = await fleet();
    const { engine } = await start();
    engine.holding = true;
    const proxy = await testProxy(broker.port);
    const client = await testClient({ broker: proxy.url, topicRoot: root });
    const answer = client.ask({ id: 'r', prompt: 'one two' });
    await until(() => engine.requests.length);
    proxy.down = true;
    proxy.cut();
    engine.holding = false;
    const published = await observer.final('r');
    proxy.down = false;
    expect(await answer).toEqual(published);
    expect(engine.requests).toHaveLength(1);
  });
});

it('makes one text of repeated and reordered deltas, and of two runs', () => {
  const pieces: string[] = [];
  const answer = new AnswerText((text) => pieces.push(text));
  const add = (attempt: number, seq: number, text: string) =>
    answer.add({ id: 'r', type: 'delta', device: 'd', attempt, seq, text });
  add(1, 1, 'b');
  add(1, 0, 'a');
  add(1, 0, 'a');
  add(2, 0, 'abc');
  add(3, 0, 'another answer');
  answer.finish('abcd', () => expect.unreachable());
  expect(pieces).toEqual(['ab', 'c', 'd']);
});
