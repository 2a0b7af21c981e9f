import { beforeAll, describe, expect, it, vi } from 'vitest';
import type { Engine, EngineOptions, Segment } from '../../../../agent/engine/types.js';
import { Device } from '../../../../agent/runtime/device.js';
import { runTrial } from '../../../../agent/service/updates/trial.js';
import { joined, SPEECH, samplesOf, wavOf } from '../../../support/audio.js';
import { scratchFolder } from '../../../support/cli.js';
import { testEngine } from '../../../support/engines.js';
import { faultyPlugin } from '../../../support/faulty-plugin.js';
import { tinyWhisper } from '../../../support/whisper.js';

const speech = await samplesOf(SPEECH.english);
const [SHORT, LONG] = [wavOf(speech), wavOf(joined(Array(14).fill(speech)))];
let path: string;
let expected: readonly Segment[];

const open = (options: Partial<EngineOptions> = {}) => testEngine(path, options);
const segmentsOf = async (engine: Engine) => (await engine.transcribe({ audio: SHORT })).segments;

beforeAll(async () => {
  path = await tinyWhisper(scratchFolder(), 'multilingual', 'Q8_0');
});

async function onCpu(): Promise<readonly Segment[]> {
  expected ??= await segmentsOf(await open());
  expect(expected).not.toEqual([]);
  return expected;
}

describe('a recording', () => {
  it('is streamed in order, with progress up to its length', async () => {
    const [streamed, progress]: [Segment[], number[]] = [[], []];
    const { segments, seconds, text } = await (await open()).transcribe({
      audio: LONG,
      onSegment: (segment) => streamed.push(segment),
      onProgress: (done) => progress.push(done),
    });
    expect(streamed).toEqual(segments);
    expect(text).toBe(
      segments
        .map((segment) => segment.text)
        .join('')
        .trim(),
    );
    for (const times of [progress, segments.flatMap(({ start, end }) => [start, end])]) {
      expect(times).toEqual(times.toSorted((a, b) => a - b));
    }
    expect(progress.length).toBeGreaterThan(4);
    expect([progress[0], progress.at(-1)]).toEqual([0, seconds]);
    expect(seconds).toBeCloseTo(73, 0);
  });

  it('gives the same segments on other threads and beside others, and does not wait for a long one', async () => {
    const [engine, cancel] = [await open({ threads: 2 }), new AbortController()];
    const long = engine.transcribe({ audio: LONG, signal: cancel.signal });
    expect(await segmentsOf(engine)).toEqual(await onCpu());
    cancel.abort();
    expect((await long).finishReason).toBe('cancelled');
  });

  it('is cancelled with the segments so far, and the next is none the worse', async () => {
    const [engine, cancel] = [await open(), new AbortController()];
    const { finishReason, segments } = await engine.transcribe({
      audio: LONG,
      signal: cancel.signal,
      onSegment: () => cancel.abort(),
    });
    expect([finishReason, segments.length > 0]).toEqual(['cancelled', true]);
    expect(segments.at(-1)?.end).toBeLessThan(60);
    expect(await segmentsOf(engine)).toEqual(await onCpu());
  });

  it('waits on a device that is too hot, until it times out or the model is closed; bad audio does not', async () => {
    const engine = await open();
    engine.device?.setDuty(0);
    await expect(engine.transcribe({ audio: SHORT, timeoutMs: 50 })).rejects.toMatchObject({ code: 'timeout' });
    const waiting = Array.from({ length: 5 }, () =>
      expect(segmentsOf(engine)).rejects.toMatchObject({ code: 'unavailable' }),
    );
    await vi.waitFor(() => expect(engine.status()).toMatchObject({ running: 4, queued: 1 }), 10_000);
    await expect(engine.transcribe({ audio: SHORT.subarray(0, 1000) })).rejects.toThrow('is cut short');
    await engine.close();
    await Promise.all(waiting);
  });

  it('is refused for its language, its prompt, its path, or the task of the model', async () => {
    const [engine, english] = [await open(), await testEngine(await tinyWhisper(scratchFolder(), 'english'))];
    await expect(engine.transcribe({ audio: SHORT, language: 'klingon' })).rejects.toThrow(
      'does not know the language',
    );
    await expect(english.transcribe({ audio: SHORT, language: 'de' })).rejects.toThrow('it knows only English');
    await expect(engine.transcribe({ audio: SHORT, prompt: 'a b '.repeat(999) })).rejects.toThrow('shorten it');
    await expect(engine.transcribe({ audio: { path: `${path}.wav` } })).rejects.toMatchObject({ code: 'io_failed' });
    await expect(engine.generate({ prompt: { text: 'a' } })).rejects.toThrow(
      'can transcribe speech, not answer prompts',
    );
    await expect(segmentsOf(await testEngine({ family: 'llama' }))).rejects.toThrow('not transcribe speech');
    expect(engine.status().traffic?.bytesRead).toBe(0);
    expect((await engine.transcribe({ audio: SHORT, language: 'PT-br' })).language).toBe('pt');
  });
});

describe('on a device', () => {
  it.each([
    ['in the encoder', { fault: 'crash', at: 3 }],
    ['in the decoder', { fault: 'crash', at: 12 }],
    ['in the decoder, with NaN', { fault: 'nan', at: 12 }],
    ['while it is handed keys and values', { fault: 'crash', during: 'restore', at: 2 }],
  ])('a plugin that fails %s changes no segment', async (_, settings) => {
    const engine = await open({ placement: 'faulty', plugins: faultyPlugin(settings) });
    expect(await segmentsOf(engine)).toEqual(await onCpu());
    expect(await segmentsOf(engine)).toEqual(await onCpu());
    expect(engine.events.map(({ type }) => type)).toContain('backend_fault');
  });

  it('is measured and placed by auto, and moves under a thermal cap while it works', async () => {
    const device = new Device({ plugins: faultyPlugin(), onEvent: ({ message }) => expect.fail(message) });
    const engine = await open({ placement: 'auto', device });
    expect((await device.propose({})).msPerToken).toBeGreaterThan(0);
    await engine.configure?.({ placement: 'faulty' });
    expect(device.layers().faulty).toBe(8);
    const runs = () => engine.status().backends.find(({ name }) => name === 'faulty')?.counters.runs ?? 0;
    const [before, segments] = [runs(), segmentsOf(engine)];
    await vi.waitFor(() => expect(runs()).toBeGreaterThan(before + 10), { interval: 1, timeout: 60_000 });
    await device.cap({ faulty: 2 });
    expect(device.layers().faulty).toBe(2);
    expect(await segments).toEqual(await onCpu());
  });

  it('lets a chat write between any two of its steps', async () => {
    const device = new Device();
    const [engine, chat] = [
      await open({ device }),
      await testEngine({ family: 'llama' }, { device, speculation: 'off' }),
    ];
    const runs = () => engine.status().backends[0].counters.runs ?? 0;
    const [cancel, gaps] = [new AbortController(), [] as number[]];
    const compute = device.compute.bind(device);
    let [ofChat, last]: [AbortSignal?, number?] = [];
    vi.spyOn(device, 'compute').mockImplementation((closed, step) => {
      ofChat ??= closed;
      return compute(closed, (contended) => {
        if (closed === ofChat) gaps.push(runs() - (last ?? runs()));
        if (closed === ofChat) last = runs();
        return step(contended);
      });
    });
    const answer = () => chat.generate({ prompt: { tokens: [5] }, maxTokens: 200, temperature: 0 });
    await answer();
    const long = engine.transcribe({ audio: LONG, signal: cancel.signal });
    for (; runs() < 80; last = undefined) await answer();
    cancel.abort();
    await long;
    // A window takes over a hundred runs. The step with the most gives a block of the decoder its keys and values.
    expect(Math.max(...gaps)).toBeGreaterThan(0);
    expect(Math.max(...gaps)).toBeLessThanOrEqual(13);
  });

  it('counts against the memory limit, and runs every layer in the trial of an update', async () => {
    await expect(open({ memoryMb: 10 })).rejects.toMatchObject({ code: 'out_of_memory' });
    const engine = await open();
    await runTrial(engine, 'transcribe', {}, {});
    expect(engine.status().backends[0].counters.runs).toBeGreaterThan(6);
  });
});
