import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { packetTrimmer } from '../../../agent/protocol/mqtt/trimmer.js';
import { parseJson } from '../../../agent/protocol/payload.js';
import { testAgent, testBroker, testClient, testObserver } from '../../support/agent.js';
import { freePort, MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';

const DEVICE = 'hexling/devices/d1';
const nested = '['.repeat(9e6) + ']'.repeat(9e6);

async function expectRefusals(config: object, url?: string) {
  const { agent, engine } = await testAgent({ config });
  const broker = url ?? agent.link.settings.url;
  const observer = await testObserver(broker, {}, `${DEVICE}/response/+`);
  const sizes: number[] = [];
  for (const name of ['prompt', 'cancel', 'policy', 'model', 'command', 'status']) {
    agent.link.subscribe(
      `${DEVICE}/${name}`,
      ({ payload }) => void (payload.length > 1e4 && sizes.push(payload.length)),
    );
    await observer.publish(`${DEVICE}/${name}`, `{"id": "first", "metadata": ${nested}}`);
  }
  await observer.publish(`${DEVICE}/prompt`, `{"a": {"id": "inner"}, "metadata": ${nested}, "id": "last", "stop": []}`);
  for (const id of ['first', 'last']) expect(await observer.final(id)).toMatchObject({ code: 'payload_too_large' });
  await until(() => sizes.length >= 7);
  expect(Math.max(...sizes)).toBeLessThan(12_300_000);
  expect((await (await testClient({ broker })).ask('one')).text).toBe('one');
  expect([agent.link.connections, engine.requests.length]).toEqual([1, 1]);
}

describe('an 18 MB payload is refused on every topic, and never held whole', () => {
  it('on the embedded broker', () => expectRefusals({ mqtt: { embedded_port: 0 } }));

  it.skipIf(!MOSQUITTO).each(['5', '3.1.1'])('on MQTT %s', async (protocol) => {
    const { url } = await testBroker();
    await expectRefusals({ broker: url, mqtt: { protocol } });
  });

  it.skipIf(!MOSQUITTO)('and so is a smaller one on a WebSocket', async () => {
    const port = await freePort();
    const { url } = await testBroker([`listener ${port} 127.0.0.1`, 'socket_domain ipv4', 'protocol websockets']);
    await testAgent({ config: { broker: `ws://127.0.0.1:${port}` } });
    const observer = await testObserver(url, {}, `${DEVICE}/response/+`);
    await observer.publish(`${DEVICE}/prompt`, { id: 'r', prompt: 'x'.repeat(1.5e6) });
    // Mosquitto 2.0 writes a few kilobytes to a WebSocket each time that something wakes it.
    while (observer.finals().length === 0) await observer.publish('wake', '');
    expect(await observer.final('r')).toMatchObject({ code: 'payload_too_large' });
  });
});

it.skipIf(!MOSQUITTO)('refuses a message whose properties are too large, and stays connected', async () => {
  const { url } = await testBroker();
  const { agent } = await testAgent({ config: { broker: url, prompts: { max_media_bytes: 1 } } });
  const observer = await testObserver(url, { protocolVersion: 5 }, `${DEVICE}/response/+`);
  const userProperties = { note: Array(40).fill('x'.repeat(60_000)) };
  await observer.publish(`${DEVICE}/prompt`, 'Hi', { properties: { userProperties } });
  expect((await until(() => observer.finals()[0])).body).toMatchObject({ code: 'payload_too_large' });
  expect(agent.link.connections).toBe(1);
});

it('passes packets within the limit unchanged, however they are cut', () => {
  const publish = (bytes: number[]) =>
    Buffer.from([0x30, ...bytes, ...Array(bytes[0] - 128 + 128 * bytes[1]).fill(200)]);
  const stream = Buffer.concat([publish([128, 1]), Buffer.from([0xd0, 0]), publish([255, 3]), Buffer.from([0xd0, 0])]);
  const property = fc.property(fc.array(fc.nat(stream.length)), (cuts) => {
    const trim = packetTrimmer('5', () => 1000);
    const ends = [...cuts.sort((one, other) => one - other), stream.length];
    expect(Buffer.concat(ends.map((end, index) => trim(stream.subarray(ends[index - 1], end))))).toEqual(stream);
  });
  fc.assert(property, { seed: 1 });
});

it('refuses too many values before parsing, and does not count what is in strings', () => {
  expect(() => parseJson(`[${'{},'.repeat(30_000)}`, 'It')).toThrow('more than 50000 values');
  const text = '\\"[{,'.repeat(60_000);
  expect(parseJson(JSON.stringify([text]), 'It')).toEqual([text]);
});
