// The client's embeddings, transcripts and spoken prompts, through a broker that takes 128 kB a packet.
import { describe, expect, it } from 'vitest';
import { testAgent, testClient, testProxy, useFleet } from '../support/agent.js';
import { scratchFolder } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { recordingOf, scriptedTasks, spoken, transcriptOf, vectorOf } from '../support/scripted-tasks.js';

const SHORT = recordingOf(1000);
const LONG = recordingOf(2_000_000);

describe.skipIf(!MOSQUITTO)('through a narrow broker', () => {
  const fleet = useFleet(['max_packet_size 128000']);

  async function scene(protocol: '5' | '3.1.1' = '5') {
    const parts = await fleet();
    const { broker, root, observer } = parts;
    async function start(config: object = {}, models?: string[]) {
      const tasks = scriptedTasks({ mqtt: { protocol }, ...config }, models);
      return { ...tasks, ...(await parts.start(tasks.options)) };
    }
    const proxy = await testProxy(broker.port);
    const client = await testClient({ broker: proxy.url, topicRoot: root, protocol });
    const chunks = () => observer.heard.filter(({ topic }) => topic.endsWith('/upload')).length;
    return { ...parts, start, client, proxy, chunks };
  }

  it.each(['5', '3.1.1'] as const)('sends 8 MB to one member of a group, on MQTT %s', async (protocol) => {
    const { start, client, proxy } = await scene(protocol);
    const members = [await start(), await start({ device_id: 'd2' })];
    const audio = recordingOf(8_000_000);
    expect(await client.transcribe({ audio, language: 'de' })).toMatchObject({
      text: transcriptOf(audio),
      language: 'de',
    });
    expect((await client.ask(spoken(audio))).text).toBe(transcriptOf(audio));
    expect(members.flatMap(({ transcribe }) => transcribe.requests)).toHaveLength(2);
    expect(proxy.connections).toBe(1);
  });

  it('embeds 2,048 texts in one request', async () => {
    const { start, client } = await scene();
    const { agent } = await start();
    const texts = Array.from({ length: 2048 }, (_, index) => `${index} ${'word '.repeat(100)}`);
    const progress: number[][] = [];
    const { embeddings } = await client.embed(texts, { onProgress: (...figures) => progress.push(figures) });
    expect(embeddings.map(String)).toEqual(texts.map((text) => String(vectorOf(text))));
    expect([progress, agent.link.outbox.dropped]).toEqual([[[2048, 2048]], 0]);
    expect((await client.embed('a')).embeddings).toEqual([[...vectorOf('a')]]);
  });

  it('is refused before it uploads, and does not upload again what a device has', async () => {
    const { start, client, chunks, observer } = await scene();
    const { transcribe } = await start();
    await expect(client.transcribe(recordingOf(13e6))).rejects.toMatchObject({ code: 'payload_too_large' });
    await expect(client.transcribe({ audio: LONG, model: 'embed' })).rejects.toThrow('not transcribe speech');
    expect(chunks()).toBe(0);

    transcribe.holding = true;
    const pending = client.transcribe({ id: 'r', audio: LONG }, { resendMs: 200 });
    const accepted = () => observer.heard.filter(({ body }) => body.type === 'accepted').length;
    await until(() => accepted() >= 2);
    const sent = chunks();
    await until(() => accepted() >= 4);
    transcribe.holding = false;
    const done = await pending;
    expect(await client.transcribe({ id: 'r', audio: LONG })).toEqual(done);
    expect([chunks(), transcribe.requests.length]).toEqual([sent, 1]);
    await expect(client.transcribe({ id: 'r', audio: LONG, language: 'de' })).rejects.toMatchObject({
      code: 'id_conflict',
    });
  });

  it.each(['its own link', "the device's link"])('goes on with an upload after a cut of %s', async (which) => {
    const { start, client, proxy, broker } = await scene();
    const devicesProxy = await testProxy(broker.port);
    await start({ broker: devicesProxy.url, mqtt: { session_expiry_seconds: 0 } });
    const offsets: number[] = [];
    const onUpload = (done: number) =>
      offsets.push(done) === 12 && (which === 'its own link' ? proxy : devicesProxy).cut();
    expect((await client.transcribe(LONG, { onUpload, resendMs: 500 })).text).toBe(transcriptOf(LONG));
    expect(offsets).toEqual(offsets.toSorted((a, b) => a - b));
    expect(proxy.connections + devicesProxy.connections).toBe(3);
  });

  it('moves an upload to another member when the first goes away', async () => {
    const { start, client } = await scene();
    const first = await start();
    let calls = 0;
    const onUpload = () => {
      if (++calls === 2) void first.agent.link.close(0).then(() => start({ device_id: 'd2' }));
    };
    const audio = recordingOf(6e6);
    expect(await client.transcribe(audio, { onUpload, resendMs: 300 })).toMatchObject({
      device: 'd2',
      text: transcriptOf(audio),
    });
  });

  it('ends an upload that is cancelled', async () => {
    const { start, client } = await scene();
    const { transcribe } = await start();
    const cancel = new AbortController();
    const pending = client.transcribe(LONG, { signal: cancel.signal, onUpload: () => cancel.abort() });
    await expect(pending).rejects.toMatchObject({ code: 'interrupted' });
    await client.embed('a');
    expect(transcribe.requests).toEqual([]);
  });

  it.each([undefined, ['Other', 'words']])('passes each segment on once across a restart (%j)', async (words) => {
    const { start, client } = await scene();
    const state_dir = scratchFolder();
    const first = await start({ state_dir });
    first.transcribe.holding = true;
    const heard: string[] = [];
    const listeners = { onSegment: ({ text }) => heard.push(text), onRestart: () => heard.push('void') };
    const pending = client.transcribe(SHORT, listeners);
    await until(() => heard.length);
    await first.agent.stop({ drainMs: 0 });
    const second = scriptedTasks({ ...first.agent.config, state_dir });
    second.transcribe.words = words;
    await testAgent(second.options);
    const { text } = await pending;
    expect(heard.join('')).toBe(words ? ' Heardvoid Other words' : ` ${text}`);
  });

  it('joins a transcript that is longer than a packet', async () => {
    const { start, client } = await scene();
    const { transcribe } = await start();
    transcribe.words = Array.from({ length: 3000 }, (_, index) => `"語${index}"`.repeat(5));
    const { text, segments } = await client.transcribe(SHORT);
    expect([text, segments.map((each) => each.text.trim())]).toEqual([transcribe.words.join(' '), transcribe.words]);
  });

  it('takes no vectors of another model than the one that it names', async () => {
    const { start, client } = await scene();
    await start({}, ['embed']);
    const ask = () => client.embed({ input: 'a', model: 'big' }, { resendMs: 500 });
    await expect(ask()).rejects.toMatchObject({ code: 'model_not_found' });
    const { agent } = await start({ device_id: 'd2' }, ['big=embed']);
    await agent.link.publish({ topic: 'subscribed', payload: '' });
    for (let round = 0; round < 3; round++) expect((await ask()).model).toBe('big');
  });

  it('finds the member that has a model for the task, or says that none has', async () => {
    const { start, client } = await scene();
    for (const task of ['chat', 'embed']) await start({ device_id: task }, [task]);
    for (const model of [undefined, undefined, undefined, 'embed']) {
      expect((await client.embed({ input: 'a', model }, { resendMs: 1000 })).device).toBe('embed');
    }
    for (const prompt of ['a', 'b', 'c']) expect((await client.ask(prompt)).device).toBe('chat');
    await expect(client.transcribe(LONG, { resendMs: 500 })).rejects.toThrow('no model for the task transcribe');
  });
});

it('uploads to one member where every member hears the group', async () => {
  const [first, second] = [scriptedTasks({ mqtt: { embedded_port: 0 } }), scriptedTasks({ device_id: 'd2' })];
  const broker = (await testAgent(first.options)).agent.link.settings.url;
  await testAgent({ ...second.options, config: { ...second.options.config, broker } });
  expect((await (await testClient({ broker })).transcribe(LONG)).text).toBe(transcriptOf(LONG));
  expect([...first.transcribe.requests, ...second.transcribe.requests]).toHaveLength(1);
});
