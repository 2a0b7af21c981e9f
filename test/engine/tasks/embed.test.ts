import { beforeAll, describe, expect, it, vi } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import type { Engine, EngineOptions } from '../../../agent/engine/types.js';
import { Device } from '../../../agent/runtime/device.js';
import { scratchFolder } from '../../support/cli.js';
import { TEXTS, tinyEmbedder } from '../../support/embedders.js';
import { testEngine } from '../../support/engines.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';

const NAMES = ['bert-mean', 'qwen3-last'] as const;
const MANY = Array.from({ length: 60 }, (_, index) => `${TEXTS[index % TEXTS.length]} ${index}`);
const paths: Record<string, string> = {};

beforeAll(async () => {
  for (const name of NAMES) paths[name] = await tinyEmbedder(scratchFolder(), name, 'Q8_0');
});

const open = (name = 'bert-mean', options: Partial<EngineOptions> = {}) =>
  testEngine(paths[name], { context: 128, ...options });
const vectorsOf = async (engine: Engine, texts = MANY) => (await engine.embed({ texts })).vectors;

describe.each(NAMES)('%s', (name) => {
  it('gives a text the same bits alone, in any batch and beside other requests', async () => {
    const [engine, other] = [await open(name), await open(name, { threads: 2, chunk: 24 })];
    const alone = [];
    for (const text of MANY) alone.push(...(await vectorsOf(engine, [text])));
    const runs = () => engine.status().backends[0].counters.runs;
    const before = runs();
    expect(await vectorsOf(engine)).toEqual(alone);
    expect(runs() - before).toBeLessThan(before);
    expect(await vectorsOf(other, MANY.toReversed())).toEqual(alone.toReversed());
    expect((await Promise.all(MANY.map((text) => vectorsOf(other, [text])))).flat()).toEqual(alone);
  });

  it.each(['crash', 'nan'])('gives the same bits after a plugin has a %s', async (fault) => {
    const plugins = faultyPlugin({ fault, at: 3 });
    const engine = await open(name, { placement: 'faulty:0', plugins, chunk: 24 });
    expect(await vectorsOf(engine)).toEqual(await vectorsOf(await open(name)));
    expect(engine.events.map(({ type }) => type)).toContain('backend_fault');
  });

  it('is measured and placed by auto, and follows a thermal cap', async () => {
    const device = new Device({ plugins: faultyPlugin(), onEvent: ({ message }) => expect.fail(message) });
    const engine = await open(name, { placement: 'auto', device });
    const { msPerToken } = await device.propose({});
    expect(msPerToken).toBeGreaterThan(0);
    expect(msPerToken).toBeLessThan(1000);
    await engine.configure?.({ placement: 'faulty' });
    const onPlugin = await vectorsOf(engine, TEXTS);
    expect(device.layers().faulty).toBeGreaterThan(3);
    await device.cap({ faulty: 1 });
    expect(device.layers().faulty).toBe(1);
    expect(await vectorsOf(engine, TEXTS)).toEqual(onPlugin);
  });

  it('refuses a prompt', async () => {
    await expect((await open(name)).generate({ prompt: { text: 'a' } })).rejects.toMatchObject({
      code: 'invalid_request',
      message: `${name} can embed texts, not answer prompts; use a model whose task is chat`,
    });
  });
});

describe('a request', () => {
  it('takes a text that fills the context, and refuses a longer one with its count before any work', async () => {
    const engine = await open();
    await expect(vectorsOf(engine, ['a', 'a '.repeat(127)])).rejects.toMatchObject({
      code: 'context_exceeded',
      message: 'input[1] has 129 tokens, and bert-mean takes 128; split it into shorter texts',
    });
    await expect(vectorsOf(engine, ['a '.repeat(5000)])).rejects.toThrow('the text has 5002 tokens');
    await expect(vectorsOf(engine, ['.'.repeat(1e6)])).rejects.toThrow('more than 100000 tokens');
    expect(engine.status().traffic?.bytesRead).toBe(0);
    expect((await engine.embed({ texts: ['a '.repeat(126)] })).promptTokens).toBe(128);
  });

  it.each([
    [[], 'input must have 1 to 2048 texts, not 0'],
    [Array(2049).fill('a'), 'not 2049'],
    [['a', ''], 'input[1] is empty'],
  ])('is refused for its texts (%#)', async (texts, message) => {
    await expect(vectorsOf(await open(), texts)).rejects.toThrow(message);
  });

  it("takes no dimensions but the model's", async () => {
    const engine = await open();
    const [{ length }] = await vectorsOf(engine, ['a']);
    await engine.embed({ texts: ['a'], dimensions: length });
    await expect(engine.embed({ texts: ['a'], dimensions: 8 })).rejects.toThrow(`have ${length} dimensions`);
  });

  it('reads a special token in a text as text, and is quick on a long run of accents', async () => {
    const { promptTokens } = await (await open()).embed({ texts: ['[SEP]', `a${'\u0301\u0316'.repeat(200_000)}`] });
    expect(promptTokens).toBe(7 + 3);
  });

  it('does not wait for the whole of a long one', async () => {
    const engine = await open();
    let done = 0;
    const long = engine.embed({ texts: MANY, sender: 'a', onProgress: (texts) => (done = texts) });
    await engine.embed({ texts: ['a'], sender: 'b' });
    expect(done).toBeLessThan(MANY.length / 2);
    expect((await long).vectors).toHaveLength(MANY.length);
  });

  it('is cancelled with the vectors so far', async () => {
    const [engine, cancel] = [await open(), new AbortController()];
    const request = { texts: MANY, signal: cancel.signal, onProgress: () => cancel.abort() };
    const { finishReason, vectors } = await engine.embed(request);
    expect(finishReason).toBe('cancelled');
    expect(vectors.length).toBeLessThan(MANY.length);
    expect(vectors).toEqual(await vectorsOf(engine, MANY.slice(0, vectors.length)));
    expect(await engine.embed(request)).toMatchObject({ finishReason: 'cancelled', vectors: [] });
  });

  it('waits on a device that is too hot to compute, until it times out or the model is closed', async () => {
    const engine = await open();
    engine.device?.setDuty(0);
    await expect(engine.embed({ texts: TEXTS, timeoutMs: 50 })).rejects.toMatchObject({ code: 'timeout' });
    const waiting = expect(engine.embed({ texts: TEXTS })).rejects.toMatchObject({ code: 'unavailable' });
    await vi.waitFor(() => expect(engine.status().queued).toBe(1));
    await engine.close();
    await waiting;
    await expect(engine.embed({ texts: TEXTS })).rejects.toMatchObject({ code: 'unavailable' });
  });

  it('is refused by a chat model', async () => {
    const engine = await testEngine({ family: 'llama' });
    await expect(engine.embed({ texts: TEXTS })).rejects.toThrow('can answer prompts, not embed texts');
    await expect(openEngine({ modelPath: paths['bert-mean'], task: 'chat' })).rejects.toThrow('can embed texts');
  });
});

it('counts against the memory limit', async () => {
  await expect(open('bert-mean', { memoryMb: 10 })).rejects.toMatchObject({ code: 'out_of_memory' });
});
