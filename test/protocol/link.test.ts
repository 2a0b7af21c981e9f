import fc from 'fast-check';
import { describe, expect, it, onTestFinished } from 'vitest';
import { OUTBOX_BYTES, OUTBOX_MESSAGES, Outbox, type Outcome } from '../../agent/protocol/mqtt/outbox.js';
import { splitText } from '../../agent/protocol/payload.js';
import { startEmbeddedBroker } from '../../agent/service/broker/embedded-broker.js';
import { backoffMs } from '../../agent/util/backoff.js';
import { testAgent, testBroker, testClient, testObserver, testProxy } from '../support/agent.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';

describe('on aedes', () => {
  it('starts a broker on loopback, and answers its group there', async () => {
    const { agent } = await testAgent({ config: { mqtt: { embedded_port: 0 } } });
    expect(agent.link.settings.url).toMatch(/^mqtt:\/\/127\.0\.0\.1:/);
    const client = await testClient({ broker: agent.link.settings.url });
    expect((await client.ask('one two')).text).toBe('one two');
  });

  it("finds out by itself that somebody else's has neither MQTT 5 nor shared subscriptions", async () => {
    const broker = await startEmbeddedBroker(0);
    onTestFinished(broker.close);
    const { logs } = await testAgent({ config: { broker: broker.url } });
    expect(logs.join('')).toContain('"protocol":"3.1.1"');
    expect((await (await testClient({ broker: broker.url })).ask('one two')).text).toBe('one two');
    await expect(testClient({ broker: broker.url, protocol: '5' })).rejects.toThrow(/Set mqtt.protocol to auto/);
    await expect(startEmbeddedBroker(Number(new URL(broker.url).port))).rejects.toThrow(/EADDRINUSE.*--broker/);
  });
});

describe.skipIf(!MOSQUITTO)('the link', () => {
  it('keeps trying after the broker refuses it, and after the broker restarts', async () => {
    const broker = await testBroker(['allow_anonymous false']);
    const { agent, logs } = await testAgent({ config: { broker: broker.url }, online: false });
    await until(() => logs.filter((line) => /Not authorized.*Check the user name/.test(line)).length >= 3);
    await broker.restart([]);
    await until(() => agent.link.online);
    await broker.restart();
    const observer = await testObserver(broker.url);
    await observer.next('hexling/devices/d1/status', ({ state }) => state === 'ready');
    await observer.publish('hexling/groups/all/prompt', { id: 'r', prompt: 'x' });
    expect(await observer.final('r')).toMatchObject({ type: 'done' });
  });

  it("keeps to the broker's packet size, with a long answer in parts", async () => {
    const broker = await testBroker(['max_packet_size 1500']);
    const { agent, engine } = await testAgent({ config: { broker: broker.url } });
    const generate = engine.generate.bind(engine);
    const long = '"é😀\n'.repeat(2000);
    engine.generate = (request) => generate({ ...request, prompt: { messages: [{ role: 'user', content: long }] } });
    const client = await testClient({ broker: broker.url });
    let streamed = '';
    const done = await client.ask('x', { onText: (text) => (streamed += text) });
    expect([done.text, streamed]).toEqual([long, long]);
    expect((await client.ask({ prompt: 'x', stream: false })).text).toBe(long);
    expect(agent.link.connections).toBe(1);
  });

  it("keeps to the broker's receive maximum", async () => {
    const broker = await testBroker(['max_inflight_messages 2']);
    const proxy = await testProxy(broker.port);
    const { agent } = await testAgent({ config: { broker: proxy.url, telemetry: { interval_seconds: 0 } } });
    await agent.link.outbox.emptied();
    proxy.deaf = true;
    for (let index = 1; index <= 9; index++) agent.emit({ type: 'numbered', message: '' });
    const written = () => Buffer.concat(proxy.ignored).toString().split('numbered').length - 1;
    // A subscription is not held back, so it marks the end of what was written.
    agent.link.subscribe('marker', () => {});
    await until(() => Buffer.concat(proxy.ignored).includes('marker'));
    expect(written()).toBe(2);
    proxy.stop();
  });

  it('holds a bounded tail of 100,000 events while the broker is down, and sends it afterwards', async () => {
    const broker = await testBroker(['max_queued_messages 0']);
    const proxy = await testProxy(broker.port);
    proxy.down = true;
    const { agent } = await testAgent({ config: { broker: proxy.url }, online: false });
    agent.log.level = 'silent';
    for (let index = 0; index < 100_000; index++) agent.presence.emit({ type: 'flood', message: 'One of many.' });
    expect(agent.link.outbox).toMatchObject({ length: OUTBOX_MESSAGES, dropped: 100_000 - OUTBOX_MESSAGES });
    const observer = await testObserver(broker.url, {}, 'hexling/devices/d1/events');
    proxy.down = false;
    await observer.next('hexling/devices/d1/events', ({ seq }) => seq === 99_999);
    expect(observer.heard.length).toBeGreaterThan(OUTBOX_MESSAGES - 10);
  });
});

describe('the outbox', () => {
  function attach(outbox: Outbox, window: number) {
    const sent: string[] = [];
    outbox.attach({ window, send: ({ payload }) => new Promise<Outcome>(() => sent.push(payload.toString())) });
    return sent;
  }

  it('sends the latest state first and events last, and again in order after a cut', () => {
    const outbox = new Outbox();
    outbox.add({ topic: 'e', payload: 'event', background: true });
    for (const payload of ['first', 'second']) outbox.add({ topic: 'a', payload });
    for (const payload of ['old', 'new']) outbox.add({ topic: 's', payload, retain: true });
    expect(attach(outbox, 3)).toEqual(['new', 'first', 'second']);
    outbox.detach();
    expect(attach(outbox, 9)).toEqual(['new', 'first', 'second', 'event']);
  });

  it('drops events before answers when its bytes run out', async () => {
    const outbox = new Outbox();
    outbox.add({ topic: 'a', payload: 'answer' });
    expect(await outbox.add({ topic: 'e', payload: Buffer.alloc(OUTBOX_BYTES), background: true })).toBe('dropped');
    expect(attach(outbox, 9)).toEqual(['answer']);
  });

  it('lets go of a message over which the broker keeps hanging up', async () => {
    const outbox = new Outbox();
    const outcome = outbox.add({ topic: 'a', payload: 'disliked' });
    for (let cuts = 0; cuts < 4; cuts++) {
      expect(attach(outbox, 1)).toEqual(['disliked']);
      outbox.detach();
    }
    expect(await outcome).toBe('dropped');
  });
});

it('backs off with jitter, up to a ceiling', () => {
  for (const [failures, most] of [
    [0, 1000],
    [3, 8000],
    [5000, 60_000],
  ]) {
    const delays = Array.from({ length: 500 }, () => backoffMs(failures, 1000, 60_000) / most);
    expect(Math.min(...delays)).toSatisfy((least: number) => least >= 0.25 && least < 0.35);
    expect(Math.max(...delays)).toSatisfy((longest: number) => longest > 0.9 && longest <= 1);
  }
});

it('splits any text into whole characters within a size', () => {
  const fits = (text: string, size: number) => {
    const pieces = splitText(text, size);
    const whole = pieces.every((piece) => Buffer.from(piece).toString() === piece);
    return whole && pieces.join('') === text && pieces.every((p) => Buffer.byteLength(JSON.stringify(p)) - 2 <= size);
  };
  fc.assert(fc.property(fc.string({ unit: 'binary' }), fc.integer({ min: 6, max: 30 }), fits), { seed: 1 });
});
