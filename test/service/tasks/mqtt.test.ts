// Embeddings, transcripts and spoken prompts, as any MQTT client sends them.
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { splitText } from '../../../agent/protocol/payload.js';
import { testProxy, useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { recordingOf, scriptedTasks, sha256Of, spoken, transcriptOf, vectorOf } from '../../support/scripted-tasks.js';

const SHORT = recordingOf(1000);
const audio = SHORT.toString('base64');

describe.skipIf(!MOSQUITTO)('over MQTT', () => {
  const fleet = useFleet();

  async function scene(config: object = {}, models?: string[]) {
    const parts = await fleet();
    const { observer, device } = parts;
    const state_dir = scratchFolder();
    async function start() {
      const tasks = scriptedTasks({ state_dir, ...config }, models);
      return { ...tasks, ...(await parts.start(tasks.options)) };
    }
    /** Gives the next final message. */
    async function send(kind: string, body: unknown) {
      const before = observer.finals().length;
      await observer.publish(`${device}/${kind}`, body);
      return (await until(() => observer.finals()[before])).body;
    }
    const folder = join(state_dir, 'devices/d1/media');
    const media = () => (existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []);
    return { ...parts, ...(await start()), start, send, media, folder };
  }

  it('embeds texts, as numbers or in base64, and a bare text', async () => {
    const { send, observer, device } = await scene();
    const done = await send('embed', { id: 'r', input: ['a', 'b'] });
    expect(observer.on(`${device}/response/r`)).toEqual([done]);
    expect(done).toMatchObject({ type: 'done', model: 'embed', usage: { prompt_tokens: 2 } });
    expect(done.embeddings.map((vector) => Float32Array.from(vector))).toEqual(['a', 'b'].map(vectorOf));
    const { embeddings } = await send('embed', { input: 'a', encoding_format: 'base64' });
    expect(Buffer.from(embeddings[0], 'base64').readFloatLE(4 * 383)).toBe(vectorOf('a')[383]);
    expect((await send('embed', 'b\r\n')).embeddings).toEqual([done.embeddings[1]]);
  });

  it('transcribes base64 as people write it, and bare bytes', async () => {
    const { send, transcribe } = await scene();
    const forms = [
      audio,
      SHORT.toString('base64url'),
      audio.replace(/.{76}/g, '$&\r\n'),
      `data:audio/wav;base64,${audio}`,
    ];
    for (const body of [SHORT, ...forms.map((form) => ({ audio: form }))]) {
      const segments = [{ start: 0, end: 1, text: ' Heard' }, { start: 1 }];
      expect(await send('transcribe', body)).toMatchObject({ text: transcriptOf(SHORT), language: 'en', segments });
    }
    const asked = { language: 'de', translate: true, prompt: 'Hexling' };
    await send('transcribe', { audio, ...asked });
    expect(transcribe.requests.at(-1)).toMatchObject(asked);
  });

  it('answers a spoken prompt, and refuses one in which nothing is said', async () => {
    const { send, transcribe, chat } = await scene();
    const heard = transcriptOf(SHORT);
    const done = await send('prompt', { ...spoken(SHORT, 'Do this:'), modalities: ['text'] });
    expect(done).toMatchObject({ text: `Do this:\n${heard}`, transcripts: [heard], model: 'chat' });
    transcribe.words = [];
    expect(await send('prompt', spoken(SHORT))).toMatchObject({ message: expect.stringContaining('No speech') });
    expect(chat.requests).toHaveLength(1);
  });

  it('takes 8 MB and no more, and keeps none of it once it is answered', async () => {
    const { send, media, folder, observer } = await scene();
    const [most, over] = [recordingOf(8_000_000), recordingOf(8_000_002)];
    const ways = [
      ['transcribe', (bytes: Buffer) => bytes],
      ['transcribe', (bytes: Buffer) => JSON.stringify({ audio: bytes.toString('base64') }).replaceAll('+', '\\u002B')],
      ['prompt', spoken],
    ] as const;
    for (const [kind, bodyOf] of ways) {
      expect((await send(kind, bodyOf(most))).text).toBe(transcriptOf(most));
      expect(media()).toEqual([]);
      const message = expect.stringContaining('prompts.max_media_bytes');
      expect(await send(kind, bodyOf(over))).toMatchObject({ code: 'payload_too_large', retryable: false, message });
      observer.heard.length = 0;
    }
    expect(readFileSync(join(folder, '../journal.jsonl')).length).toBeLessThan(10_000);
  });

  it('takes a recording that is longer on its way than the keepalive', async () => {
    const { broker, start, observer, device } = await fleet();
    const proxy = Object.assign(await testProxy(broker.port), { bytesPerSecond: 400_000 });
    const { agent } = await start(scriptedTasks({ broker: proxy.url, mqtt: { keepalive_seconds: 2 } }).options);
    const recording = recordingOf(2e6);
    await observer.publish(`${device}/transcribe`, recording);
    await until(() => observer.finals()[0] || !agent.link.online);
    expect(observer.finals()).toMatchObject([{ body: { text: transcriptOf(recording) } }]);
  });

  it('refuses bad requests by their cause, before they reach an engine', async () => {
    const { send, embed, transcribe, chat, media } = await scene();
    const long = 'x'.repeat(70_000);
    const upload = { sha256: sha256Of(''), size: 1e8 };
    const cases: [string, unknown, string, string?][] = [
      ['transcribe', Buffer.alloc(0), 'empty'],
      ['transcribe', { audio: '' }, 'empty'],
      ['transcribe', 'Hello there', 'not WAV'],
      ['transcribe', recordingOf(100_000).subarray(0, 5000), 'cut short'],
      ['transcribe', { audio: 'https://example.com/a.wav' }, 'no path or URL is fetched'],
      ['transcribe', { audio: `QQ==${audio}` }, 'base64'],
      ['transcribe', { language: 'en' }, 'audio is missing'],
      ['transcribe', { audio, model: 'chat' }, 'chat can answer prompts, not transcribe speech'],
      ['transcribe', { audio, prompt: long }, 'prompts.max_bytes', 'payload_too_large'],
      ['transcribe', { id: 'u', upload }, 'prompts.max_media_bytes', 'payload_too_large'],
      ['transcribe', { upload }, 'id is missing'],
      ['embed', { input: 'a', model: 'transcribe' }, 'not embed texts'],
      ['embed', { input: [] }, 'must not be empty'],
      ['embed', { input: [Array(60_000).fill(7)] }, 'check_embedding_ctx_length=False'],
      ['embed', { input: 'a', user: long }, 'prompts.max_bytes', 'payload_too_large'],
      ['prompt', { prompt: 'a', model: 'embed' }, 'embed can embed texts, not answer prompts'],
      ['prompt', spoken(Buffer.from('text')), 'not WAV'],
      ['prompt', spoken(SHORT, long), 'prompts.max_bytes', 'payload_too_large'],
      ['prompt', { prompt: `input_audio ${long}` }, 'prompts.max_bytes', 'payload_too_large'],
    ];
    for (const [kind, body, cause, code = 'invalid_request'] of cases) {
      expect(await send(kind, body)).toMatchObject({ code, retryable: false, message: expect.stringContaining(cause) });
    }
    expect([...embed.requests, ...transcribe.requests, ...chat.requests, ...media()]).toEqual([]);
  });

  it('says which task it has no model for', async () => {
    const { send } = await scene({}, ['chat']);
    const refusal = (task: string) => ({ code: 'model_not_found', message: expect.stringContaining(`task ${task}`) });
    expect(await send('embed', 'a')).toMatchObject(refusal('embed'));
    expect(await send('prompt', spoken(SHORT))).toMatchObject(refusal('transcribe'));
  });

  const REQUESTS = [
    ['transcribe', 'transcribe', (seed: number) => ({ audio: recordingOf(1000, seed).toString('base64') })],
    ['prompt', 'transcribe', (seed: number) => spoken(recordingOf(1000, seed))],
    ['embed', 'embed', (seed: number) => ({ input: [`${seed}`.repeat(70_000)] })],
  ] as const;

  it.each(REQUESTS)('answers a request on %s once, across a restart', async (kind, task, bodyOf) => {
    const first = await scene();
    const { observer, device, media, folder, send } = first;
    first[task].holding = true;
    await observer.publish(`${device}/${kind}`, { id: 'r', ...bodyOf(1) });
    await until(() => first[task].requests.length);
    await first.agent.stop({ drainMs: 0 });
    expect(media()).toHaveLength(1);
    writeFileSync(join(folder, 'left-by-a-crash'), '');

    const second = await first.start();
    const done = await observer.final('r');
    if (task === 'embed') expect(Float32Array.from(done.embeddings[0])).toEqual(vectorOf('1'.repeat(70_000)));
    else expect(done.text).toBe(transcriptOf(SHORT));
    expect(await send(kind, { id: 'r', ...bodyOf(1) })).toEqual(done);
    expect(await send(kind, { id: 'r', ...bodyOf(2) })).toMatchObject({ code: 'id_conflict' });
    expect([second[task].requests.length, media()]).toEqual([1, []]);
  });

  it.each([(path: string) => writeFileSync(path, recordingOf(1000, 2)), rmSync])(
    'runs no media that have changed on the disk (%#)',
    async (damage) => {
      const { observer, device, media, transcribe, agent, start } = await scene();
      transcribe.holding = true;
      await observer.publish(`${device}/transcribe`, { id: 'r', audio });
      await until(() => transcribe.requests.length);
      await agent.stop({ drainMs: 0 });
      damage(media()[0]);
      const second = await start();
      expect(await observer.final('r')).toMatchObject({
        code: 'interrupted',
        message: expect.stringMatching(/damaged/),
      });
      expect([...second.transcribe.requests, ...media()]).toEqual([]);
    },
  );

  it('refuses media that it cannot store, and goes on with prompts', async () => {
    const { send, folder, agent } = await scene();
    writeFileSync(folder, 'in the way');
    expect(await send('transcribe', SHORT)).toMatchObject({ code: 'unavailable', retryable: true });
    expect([agent.prompts.disk.failing, (await send('prompt', 'one')).text]).toEqual([false, 'one']);
  });

  it('lets old vectors make way before other answers', async () => {
    const { send, chat, embed } = await scene({ journal: { size_mb: 0.5 } });
    const input = Array.from({ length: 70 }, (_, index) => `${index}`);
    const done = await send('prompt', { id: 'p', prompt: 'one' });
    for (const id of 'abcdea') await send('embed', { id, input, encoding_format: 'base64' });
    expect(await send('prompt', { id: 'p', prompt: 'one' })).toEqual(done);
    expect([chat.requests.length, embed.requests.length]).toEqual([1, 6]);
  });

  it('refuses an upload that is not what was announced, and bounds those under way', async () => {
    const { send, observer, device, transcribe } = await scene();
    const sha256 = sha256Of('other');
    await observer.publish(`${device}/transcribe`, { id: 'r', upload: { sha256, size: SHORT.length } });
    expect(await observer.next(`${device}/response/r`)).toMatchObject({ type: 'fetch', offset: 0, length: 1000 });
    const chunk = Buffer.concat([Buffer.from(sha256.slice(0, 16), 'hex'), Buffer.alloc(8), SHORT]);
    expect(await send('upload', chunk)).toMatchObject({ id: 'r', message: expect.stringContaining('SHA-256') });
    expect(transcribe.requests).toEqual([]);

    const upload = { sha256, size: 12e6 };
    for (const id of 'abc') await observer.publish(`${device}/transcribe`, { id, upload });
    expect(await send('transcribe', { id: 'd', upload })).toMatchObject({ code: 'queue_full', retryable: true });
    await observer.publish(`${device}/cancel`, { id: 'a' });
    await observer.publish(`${device}/transcribe`, { id: 'd', upload });
    await observer.next(`${device}/response/d`, ({ type }) => type === 'fetch');
  });
});

it('cuts any text into pieces that fit and add up, and never inside a character', () => {
  const text = fc.string({
    unit: fc.constantFrom('a', '"', '\n', '\x01', 'é', '語', '😀'),
    maxLength: 200,
    size: 'max',
  });
  const property = fc.property(text, fc.integer({ min: 16, max: 60 }), (whole, most) => {
    const pieces = splitText(whole, most);
    expect(pieces.map((piece) => Buffer.from(piece).toString()).join('')).toBe(whole);
    for (const piece of pieces) expect(Buffer.byteLength(JSON.stringify(piece)) - 2).toBeLessThanOrEqual(most);
  });
  fc.assert(property, { seed: 1 });
});
