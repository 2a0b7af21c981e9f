// The routes for embeddings and speech, through OpenAI's client.
import OpenAI, { toFile } from 'openai';
import { expect, it } from 'vitest';
import { testAgent } from '../../support/agent.js';
import { until } from '../../support/observer.js';
import { recordingOf, scriptedTasks, spoken, transcriptOf, vectorOf } from '../../support/scripted-tasks.js';

const SHORT = recordingOf(1000);
const HEARD = transcriptOf(SHORT);

async function serve(http: object = {}) {
  const tasks = scriptedTasks({ mqtt: { embedded_port: 0 }, http: { port: 0, ...http } });
  const { logs, agent } = await testAgent(tasks.options);
  const baseURL = logs.map((line) => JSON.parse(line)).find(({ url }) => url).url;
  const openai = new OpenAI({ baseURL, apiKey: 'unused', maxRetries: 0 });
  const hear = async (fields: object = {}, audio = SHORT, options = {}) =>
    openai.audio.transcriptions.create({ model: 'whisper-1', file: await toFile(audio, 'a.wav'), ...fields }, options);
  return { ...tasks, agent, baseURL, openai, hear };
}

it('embeds in base64, which the client asks for, and in numbers', async () => {
  const { openai } = await serve();
  const input = ['a', 'b'.repeat(100_000)];
  for (const encoding_format of [undefined, 'float'] as const) {
    const { data, ...rest } = await openai.embeddings.create({
      model: 'text-embedding-3-small',
      input,
      encoding_format,
    });
    expect(rest).toEqual({ object: 'list', model: 'embed', usage: { prompt_tokens: 2, total_tokens: 2 } });
    expect(data.map(({ index, embedding }) => [index, Float32Array.from(embedding)])).toEqual([
      ...input.map(vectorOf).entries(),
    ]);
  }
});

it.each([[[1, 2]], [[[1, 2], [3]]], [Array(1000).fill(Array(300).fill(9))]])(
  'refuses token ids (%#)',
  async (input) => {
    const { openai } = await serve();
    await expect(openai.embeddings.create({ model: 'any', input })).rejects.toThrow(
      /^400 .*check_embedding_ctx_length=False/,
    );
  },
);

it('transcribes in every format, streamed too, and translates', async () => {
  const { openai, hear, transcribe } = await serve();
  expect(await hear({ language: 'de', prompt: 'Hexling', temperature: 0 })).toEqual({ text: HEARD });
  expect(transcribe.requests[0]).toMatchObject({ language: 'de', prompt: 'Hexling', translate: false });
  expect(await hear({ response_format: 'text' })).toBe(`${HEARD}\n`);
  expect(await hear({ response_format: 'srt' })).toMatch(/^1\n00:00:00,000 --> 00:00:01,000\nHeard\n\n2\n/);
  expect(await hear({ response_format: 'vtt' })).toMatch(/^WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nHeard\n/);
  expect(await hear({ response_format: 'verbose_json', timestamp_granularities: ['segment'] })).toMatchObject({
    language: 'english',
    duration: 2,
    segments: [{ id: 0, start: 0, end: 1, text: ' Heard', tokens: [0] }, { id: 1 }],
  });
  const events = [];
  for await (const event of await hear({ stream: true })) events.push(event);
  expect(events.pop()).toEqual({ type: 'transcript.text.done', text: HEARD });
  expect(events.map(({ delta }) => delta).join('')).toBe(HEARD);
  await openai.audio.translations.create({ model: 'any', file: await toFile(SHORT, 'a.wav') });
  expect(transcribe.requests.at(-1).translate).toBe(true);
});

it('answers a spoken prompt', async () => {
  const { openai } = await serve();
  const audio = recordingOf(200_000);
  const { choices } = await openai.chat.completions.create({ model: 'any', modalities: ['text'], ...spoken(audio) });
  expect(choices[0].message.content).toBe(transcriptOf(audio));
});

it('names what is wrong with a request', async () => {
  const { hear, openai, baseURL } = await serve({ max_media_bytes: 100_000 });
  await expect(hear({}, Buffer.alloc(0))).rejects.toThrow(/^400 .*empty/);
  await expect(hear({}, Buffer.from('Hello'))).rejects.toThrow(/^400 .*not WAV/);
  for (const bytes of [100_002, 5e6])
    await expect(hear({}, recordingOf(bytes))).rejects.toThrow(/^413 .*http.max_media_bytes/);
  await expect(hear({ timestamp_granularities: ['segment', 'word'] })).rejects.toThrow(/^400 .*words have no times/);
  await expect(hear({ stream: true, response_format: 'srt' })).rejects.toThrow(/^400 .*cannot be streamed/);
  await expect(hear({ file: 'a.wav' })).rejects.toThrow(/^400 .*must be an audio file/);
  await expect(hear({ model: 'embed' })).rejects.toThrow(/^400 .*not transcribe speech/);
  await expect(openai.embeddings.create({ model: 'chat', input: 'a' })).rejects.toThrow(/^400 .*not embed texts/);
  for (const [type, status] of [
    ['application/json', 415],
    ['multipart/form-data; boundary=x', 400],
  ] as const) {
    const response = await fetch(`${baseURL}/audio/transcriptions`, {
      method: 'POST',
      headers: { 'content-type': type },
      body: '{}',
    });
    expect(response.status).toBe(status);
  }
});

it('holds only so many large bodies, and lets one go when its caller hangs up', async () => {
  const { hear, transcribe, agent } = await serve({ max_media_bytes: 1e6 });
  const [audio, hangUp] = [recordingOf(1e6), new AbortController()];
  transcribe.holding = true;
  const held = Promise.allSettled([1, 2, 3, 4].map(() => hear({}, audio, { signal: hangUp.signal })));
  await until(() => transcribe.requests.length === 4);
  await expect(hear({}, audio)).rejects.toMatchObject({ status: 429 });
  hangUp.abort();
  await held;
  await until(() => agent.prompts.unfinished === 0);
  transcribe.holding = false;
  expect(await hear({}, audio)).toEqual({ text: transcriptOf(audio) });
});
