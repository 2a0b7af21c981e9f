// The scheduler and its requests, against a runner whose steps end when the test says so.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { KvCache } from '../../agent/engine/kv-cache.js';
import { Scheduler } from '../../agent/engine/scheduler.js';
import { Sequence } from '../../agent/engine/sequence.js';
import { Speculator } from '../../agent/engine/speculation/speculator.js';
import { HexlingError } from '../../agent/errors.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import type { Rows } from '../../agent/runtime/batch.js';
import { Device } from '../../agent/runtime/device.js';
import { smallMetadata } from '../support/vocabularies.js';

const tokenizer = loadTokenizer(smallMetadata(['▁a', 'bc'], ['<|im_end|>']));
const [A, BC, END_OF_TURN] = [3, 4, 5];
const bytesOf = (text: string) => [...Buffer.from(text)].map((byte) => 6 + byte);

function harness({ context = 100, parallel = 1 } = {}) {
  const steps: { rows: Rows; resolve: (logits: Float32Array) => void; reject: (error: Error) => void }[] = [];
  const step = (rows: Rows) => new Promise<Float32Array>((resolve, reject) => steps.push({ rows, resolve, reject }));
  const cache = new KvCache({ slots: parallel, recurrent: false, prefixReuse: false });
  const closing = new AbortController();
  const runner = {
    backends: { device: new Device(), closed: closing.signal, session: { maxRows: 4 } },
    takesSpeculative: true,
    settle: async () => false,
    run: (rows) => step(rows).then((output) => output && { output }),
  };
  const scheduler = new Scheduler(runner, cache, new Speculator({ cache, runner, maxOutputs: parallel }), parallel);
  const close = () => closing.abort(new HexlingError('unavailable', 'unloaded'));
  const begun = () => vi.waitUntil(() => steps[0], { timeout: 60_000, interval: 1 });

  function submit(request = {}, promptTokens = [1]) {
    const setup = {
      promptTokens,
      messageEnds: [promptTokens.length],
      tokenizer,
      context,
      submittedAt: performance.now(),
    };
    const sequence = new Sequence({ prompt: { tokens: promptTokens }, temperature: 0, ...request }, setup);
    scheduler.add(sequence);
    return sequence.result;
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
  return { scheduler, runner, cache, close, steps, begun, submit, say };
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
    const { submit, say, begun } = harness();
    const controller = new AbortController();
    const onText = vi.fn();
    const result = submit({ signal: controller.signal, onText });
    await say(BC);
    await begun();
    controller.abort();
    await say(A);
    await nextTurn();
    expect(await result).toMatchObject({ text: 'bc', tokens: [BC], finishReason: 'cancelled' });
    expect(onText.mock.calls).toEqual([['bc']]);
  });

  it('before submission runs nothing', async () => {
    const { submit, steps } = harness();
    expect((await submit({ signal: AbortSignal.abort() })).finishReason).toBe('cancelled');
    await nextTurn();
    expect(steps).toEqual([]);
  });
});

describe('requests that run at once', () => {
  it('share steps, in which a stream goes on beside a long prompt', async () => {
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

  it('are tried one by one after a failed step, so that only the culprit fails', async () => {
    const { submit, say, begun, steps } = harness({ parallel: 2 });
    const [innocent, culprit] = [submit({ maxTokens: 2 }), submit().catch((error) => error.message)];
    for (const _ of ['together', 'alone']) {
      await say(BC);
      await begun();
      steps.shift().reject(new Error('NaN'));
    }
    expect([(await innocent).text, await culprit]).toEqual(['bcbc', 'NaN']);
  });

  it('all fail when their layers can be loaded nowhere', async () => {
    const { submit, say, runner } = harness({ parallel: 2 });
    const results = [submit(), submit()].map((result) => result.catch((error) => error.message));
    await say(BC, BC);
    runner.settle = () => Promise.reject(new Error('the file is gone'));
    runner.run = runner.settle;
    expect(await Promise.all(results)).toEqual(['the file is gone', 'the file is gone']);
  });

  it('keep to a lowered number of slots', async () => {
    const { submit, say, cache } = harness({ parallel: 2 });
    cache.limit = 1;
    const results = [submit({ maxTokens: 2 }), submit({ maxTokens: 1 })];
    expect((await say(BC, BC, BC)).map(({ slots }) => slots.join())).toEqual(['0', '0', '0']);
    await Promise.all(results);
  });
});

it('a cancelled request leaves the queue at once', async () => {
  const { submit, say, scheduler } = harness();
  const controller = new AbortController();
  const results = [submit({ maxTokens: 1 }), submit({ signal: controller.signal }), submit({ maxTokens: 1 })];
  controller.abort();
  expect([scheduler.unfinished.length, (await results[1]).finishReason]).toEqual([2, 'cancelled']);
  await say(A, BC);
  expect((await Promise.all(results)).map(({ text }) => text)).toEqual([' a', '', 'bc']);
});

describe('senders take turns', () => {
  it('so a newcomer waits for one running answer, however many another has queued', async () => {
    const { submit, say, begun } = harness();
    const send = (sender: string, token: number) => submit({ sender, maxTokens: 1 }, [token]);
    for (let token = 10; token < 27; token++) send('greedy', token);
    await say(A, A);
    await begun();
    send('other', 50);
    const before = await say(A, A);
    await begun();
    send('other', 51);
    expect([...before, ...(await say(A, A, A))].map(({ tokens }) => tokens[0])).toEqual([12, 50, 13, 51, 14]);
  });

  it('and a stream of newcomers does not starve one that has queued', async () => {
    const { submit, say, begun } = harness();
    for (const token of [10, 11, 12]) submit({ sender: 'patient', maxTokens: 1 }, [token]);
    const served = [];
    for (let newcomer = 0; newcomer < 6; newcomer++) {
      await begun();
      submit({ sender: `${newcomer}`, maxTokens: 1 }, [50]);
      served.push((await say(A))[0].tokens[0]);
    }
    expect(served).toContain(12);
  });
});

it('a sequence whose mask is not ready sits out, and holds nobody up', async () => {
  const { submit, say } = harness({ parallel: 2 });
  let [calls, release] = [0, () => {}];
  const ready = () => (++calls === 2 ? new Promise<void>((resolve) => (release = resolve)) : Promise.resolve());
  const results = [submit({ maxTokens: 2, constraint: { ready, mask() {}, accept() {} } }), submit({ maxTokens: 3 })];
  expect((await say(BC, BC, BC, BC)).map(({ slots }) => slots.join())).toEqual(['0', '1', '1', '1']);
  release();
  await say(BC);
  expect((await Promise.all(results)).map(({ text }) => text)).toEqual(['bcbc', 'bcbcbc']);
});

it("a lone sequence's mask is worked out while the back end has its rows", async () => {
  const { submit, say, steps } = harness();
  const stepsUnderWay = [];
  const ready = async () => void stepsUnderWay.push(steps.length);
  const result = submit({ maxTokens: 2, constraint: { ready, mask() {}, accept() {} } });
  await say(BC);
  await vi.waitUntil(() => stepsUnderWay.length === 2, { timeout: 60_000 });
  await say(BC);
  expect([(await result).text, stepsUnderWay[1]]).toEqual(['bcbc', 1]);
});

it('a preempted answer is prefilled again from its tokens, and goes on', async () => {
  const { submit, say, begun, steps, cache } = harness();
  const result = submit({ maxTokens: 3 }, [10, 11, 12]);
  await say(A, BC);
  await begun();
  cache.lose(0);
  steps.shift().resolve(undefined);
  expect((await say(0, A)).map(({ tokens }) => [...tokens])).toEqual([[10, 11, 12, A], [BC]]);
  expect((await result).tokens).toEqual([A, BC, A]);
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

it('closing ends every request at once, without waiting for the step', async () => {
  const { submit, begun, close } = harness();
  const results = [submit(), submit()].map((result) => result.catch((error) => error.code));
  await begun();
  close();
  expect(await Promise.all(results)).toEqual(['unavailable', 'unavailable']);
});
