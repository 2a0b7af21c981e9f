// The scheduler and its requests, against a pipeline whose steps end when the test says so.
import { afterEach, describe, expect, it, vi } from 'vitest';
import { SlotPool } from '../../agent/engine/batching/slot-pool.js';
import { Generation } from '../../agent/engine/generation.js';
import type { Rows } from '../../agent/engine/rows.js';
import { Scheduler } from '../../agent/engine/scheduler.js';
import { Speculator } from '../../agent/engine/speculation/speculator.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import { smallMetadata } from '../support/vocabularies.js';

const tokenizer = loadTokenizer(smallMetadata(['▁a', 'bc'], ['<|im_end|>']));
const [A, BC, END_OF_TURN] = [3, 4, 5];
const bytesOf = (text: string) => [...Buffer.from(text)].map((byte) => 6 + byte);

function harness({ context = 100, queueLimit = 1, parallel = 1 } = {}) {
  const steps: { rows: Rows; resolve: (logits: Float32Array) => void; reject: (error: Error) => void }[] = [];
  const step = (rows: Rows) => new Promise<Float32Array>((resolve, reject) => steps.push({ rows, resolve, reject }));
  const pool = new SlotPool({ slots: parallel, recurrent: false, prefixReuse: false });
  const speculator = new Speculator({ pool, maxOutputs: parallel });
  const pipeline = { run: async (rows) => ({ output: await step(rows) }), keep: (_, length) => length };
  const scheduler = new Scheduler({ pipeline, pool, speculator, chunk: 4, parallel, queueLimit });
  const begun = () => vi.waitUntil(() => steps[0], { timeout: 60_000, interval: 1 });

  function submit(request = {}, promptTokens = [1]) {
    scheduler.checkRoom();
    const setup = { promptTokens, tokenizer, context, submittedAt: performance.now() };
    const generation = new Generation({ prompt: { tokens: promptTokens }, temperature: 0, ...request }, setup);
    scheduler.add(generation);
    return generation.result;
  }

  /** Ends one step per token, with logits that favour it in every row. */
  async function say(...tokens: number[]): Promise<Rows[]> {
    const seen = [];
    for (const token of tokens) {
      const { rows, resolve } = await begun();
      steps.shift();
      seen.push(rows);
      const length = rows.outputs.length * tokenizer.size;
      resolve(Float32Array.from({ length }, (_, at) => Number(at % tokenizer.size === token)));
    }
    return seen;
  }
  return { scheduler, steps, begun, submit, say };
}

afterEach(() => vi.useRealTimers());

it('prefills in chunks at absolute positions, then decodes', async () => {
  const { submit, say } = harness();
  const result = submit({}, [10, 11, 12, 13, 14, 15]);
  const rows = await say(0, A, END_OF_TURN);
  expect(rows.map(({ positions, tokens, outputs }) => [[...positions], [...tokens], [...outputs]])).toEqual([
    [[0, 1, 2, 3], [10, 11, 12, 13], []],
    [[4, 5], [14, 15], [1]],
    [[6], [A], [0]],
  ]);
  expect(await result).toMatchObject({ text: ' a', tokens: [A, END_OF_TURN], finishReason: 'stop' });
});

describe('an answer', () => {
  it('streams whole characters, and ends before a stop string that spans tokens', async () => {
    const { submit, say } = harness();
    const pieces: string[] = [];
    const result = submit({ stop: ['ab'], onText: (piece) => pieces.push(piece) });
    await say(...bytesOf('🦙'), A, BC);
    expect(await result).toMatchObject({ text: '🦙 ', finishReason: 'stop' });
    expect(pieces).toEqual(['🦙', ' ']);
  });

  it('gives up held text when it ends at max_tokens', async () => {
    const { submit, say } = harness();
    const result = submit({ stop: ['bcd'], maxTokens: 1 });
    await say(BC);
    expect(await result).toMatchObject({ text: 'bc', finishReason: 'length' });
  });

  it("ends at the context's end", async () => {
    const { submit, say } = harness({ context: 3 });
    const result = submit();
    await say(BC, BC);
    expect(await result).toMatchObject({ tokens: [BC, BC], finishReason: 'length' });
  });

  it('to messages does not open with the space that SentencePiece adds', async () => {
    const { submit, say } = harness();
    const result = submit({ prompt: { messages: [] }, maxTokens: 2 });
    await say(A, A);
    expect((await result).text).toBe('a a');
  });

  it('reports log-probabilities from before the penalties', async () => {
    const { submit, say } = harness();
    const result = submit({ maxTokens: 2, logprobs: 1, presencePenalty: 2 });
    await say(A, A);
    const { tokens, logprobs } = await result;
    expect(tokens).toEqual([A, 0]);
    expect(logprobs.map(([best]) => best.id)).toEqual([A, A]);
  });
});

describe('cancelling', () => {
  it('answers during a prefill chunk, and the next request starts afresh', async () => {
    const { submit, say, begun } = harness();
    const controller = new AbortController();
    const first = submit({ signal: controller.signal }, Array(20).fill(1));
    await begun();
    controller.abort();
    expect(await first).toMatchObject({ text: '', finishReason: 'cancelled' });
    const second = submit({ maxTokens: 1 }, [7]);
    const [, rows] = await say(A, BC);
    expect([...rows.positions, ...rows.tokens]).toEqual([0, 7]);
    expect((await second).text).toBe('bc');
  });

  it('keeps the text so far, and sends nothing later', async () => {
    const { submit, say, begun, scheduler } = harness();
    const controller = new AbortController();
    const onText = vi.fn();
    const result = submit({ signal: controller.signal, onText });
    await say(BC);
    await begun();
    controller.abort();
    await say(A);
    await scheduler.close();
    expect(await result).toMatchObject({ text: 'bc', tokens: [BC], finishReason: 'cancelled' });
    expect(onText.mock.calls).toEqual([['bc']]);
  });

  it('before submission runs nothing', async () => {
    const { submit, steps, scheduler } = harness();
    expect((await submit({ signal: AbortSignal.abort() })).finishReason).toBe('cancelled');
    await scheduler.close();
    expect(steps).toEqual([]);
  });
});

describe('requests that run at once', () => {
  it('share passes, in which a stream goes on beside a long prompt', async () => {
    const { submit, say } = harness({ parallel: 2 });
    const results = [submit({ maxTokens: 5 }), submit({ maxTokens: 2 }, Array(10).fill(1))];
    const rows = await say(BC, BC, BC, BC, BC);
    expect(
      rows.map(({ slots, positions, outputs }) => [slots, positions, outputs].map((each) => each.join(''))),
    ).toEqual([
      ['0', '0', '0'],
      ['01111', '10123', '0'],
      ['01111', '24567', '0'],
      ['011', '389', '02'],
      ['01', '410', '01'],
    ]);
    expect((await Promise.all(results)).map(({ tokens }) => tokens.length)).toEqual([5, 2]);
  });

  it('are left alone when one is cancelled, and the next takes its slot', async () => {
    const { submit, say, begun } = harness({ parallel: 2 });
    const controller = new AbortController();
    const results = [submit({ signal: controller.signal }), submit({ maxTokens: 3 }), submit({ maxTokens: 1 })];
    await say(BC, BC);
    await begun();
    controller.abort();
    const [, rows] = await say(A, BC);
    expect([...rows.slots, ...rows.positions]).toEqual([1, 0, 2, 0]);
    expect((await Promise.all(results)).map(({ text }) => text)).toEqual(['bcbc', 'bc abc', 'bc']);
  });

  it('are tried one by one after a failed pass, so that only the culprit fails', async () => {
    const { submit, say, begun, steps } = harness({ parallel: 2 });
    const [innocent, culprit] = [submit({ maxTokens: 2 }), submit().catch((error) => error.message)];
    for (const _ of ['together', 'alone']) {
      await say(BC);
      await begun();
      steps.shift().reject(new Error('NaN'));
    }
    expect([(await innocent).text, await culprit]).toEqual(['bcbc', 'NaN']);
  });

  it('keep to a lowered number of slots', async () => {
    const { submit, say, scheduler } = harness({ parallel: 2 });
    scheduler.limitSlots(1);
    const results = [submit({ maxTokens: 2 }), submit({ maxTokens: 1 })];
    expect((await say(BC, BC, BC)).map(({ slots }) => slots.join())).toEqual(['0', '0', '0']);
    await Promise.all(results);
  });
});

it('bounds the queue, and a cancelled request frees its place', async () => {
  const { submit, say, scheduler } = harness();
  const controller = new AbortController();
  const running = submit({ maxTokens: 1 });
  const waiting = submit({ signal: controller.signal });
  expect([scheduler.running, scheduler.queued]).toEqual([1, 1]);
  expect(() => submit()).toThrow(expect.objectContaining({ code: 'queue_full' }));
  controller.abort();
  const next = submit({ maxTokens: 1 });
  expect((await waiting).finishReason).toBe('cancelled');
  await say(A, BC);
  expect([(await running).text, (await next).text]).toEqual([' a', 'bc']);
});

it('times out in the queue and during prefill, without waiting for the step', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  const { submit, begun } = harness();
  const errors = [submit({ timeoutMs: 9e8 }), submit({ timeoutMs: 1e8 })].map((result) =>
    result.catch((error) => error),
  );
  await begun();
  vi.advanceTimersByTime(1e8);
  expect(await errors[1]).toMatchObject({ code: 'timeout', message: expect.stringContaining('in the queue') });
  vi.advanceTimersByTime(8e8);
  expect(await errors[0]).toMatchObject({ code: 'timeout', message: expect.stringContaining('reading the prompt') });
});

it.each([
  ['a failed step', (step) => step.reject(new Error('driver')), /driver/],
  ['NaN logits', (step) => step.resolve(Float32Array.of(1, Number.NaN)), /NaN/],
  ['a listener that throws', (step) => step.resolve(Float32Array.of(0, 0, 0, 1)), /listener/],
])('%s fails one request only', async (_, spoil, message) => {
  const { submit, say, begun, steps } = harness();
  const onText = () => {
    throw new Error('listener');
  };
  const [first, second] = [submit({ onText }), submit({ maxTokens: 1 })];
  await begun();
  spoil(steps.shift());
  await expect(first).rejects.toThrow(message);
  await say(BC);
  expect((await second).text).toBe('bc');
});

it('closing ends every request at once, and waits for the step', async () => {
  const { submit, say, begun, scheduler } = harness();
  const results = [submit(), submit()].map((result) => result.catch((error) => error.code));
  await begun();
  const closed = vi.fn();
  const closing = scheduler.close().then(closed);
  expect(await Promise.all(results)).toEqual(['unavailable', 'unavailable']);
  expect(() => submit()).toThrow(/unloaded/);
  expect(closed).not.toHaveBeenCalled();
  await say(A);
  await closing;
});
