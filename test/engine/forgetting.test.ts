// Windows and convolutions forget, so their state cannot simply be cut back. On the CPU an answer is still the same to
// the last bit, however it is chunked, batched, reused or drafted.
import { afterEach, describe, expect, it, vi } from 'vitest';
import { CpuBackend } from '../../agent/backend/cpu/cpu-backend.js';
import { stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { assertIdentical, modelLogits, randomTokens } from '../support/agreement.js';
import { PLAIN, testEngine, visible } from '../support/engines.js';
import { generateModel } from '../support/generated-model.js';
import { openStepper } from '../support/stepper.js';

const script = vi.hoisted(() => ({ tokenAt: (_: number) => 0 }));
vi.mock('../../agent/engine/speculation/ngram.js', () => ({
  lookUp: ({ length }, count) => ({
    matched: 16,
    tokens: Array.from({ length: count }, (_, at) => script.tokenAt(length + at)),
  }),
}));
afterEach(() => vi.restoreAllMocks());

const TOKENS = randomTokens(200, 256);
const ask = (tokens: number[], maxTokens = 6) => ({
  prompt: { tokens },
  maxTokens,
  temperature: 0,
  logprobs: 2,
  promptCacheKey: 'one',
});

// The windows have 21 positions, and with chunks of 8 a ring goes round within 64.
describe.each(['gemma3', 'gemma4', 'lfm2'] as const)('%s', (family) => {
  const spec = { family, type: 'Q8_0' } as const;
  const pair = (options) => Promise.all([testEngine(spec, PLAIN), testEngine(spec, { chunk: 8, ...options })]);

  it('answers the same in a batch, in other chunks', async () => {
    const [plain, batching] = await pair({ speculation: 'off', parallel: 3, prefixReuse: false, threads: 2 });
    const requests = [5, 150, 70].map((length) => ask(TOKENS.slice(-length), 30));
    const answers = await Promise.all(requests.map((request) => batching.generate(request)));
    for (const [index, request] of requests.entries()) {
      expect(visible(answers[index])).toEqual(visible(await plain.generate(request)));
    }
  });

  it('reuses what it still has of a prefix, and no more', async () => {
    const [plain, reusing] = await pair({ speculation: 'off' });
    const cached: number[] = [];
    const answer = async (tokens: number[], maxTokens?: number) => {
      const result = await reusing.generate(ask(tokens, maxTokens));
      expect(visible(result)).toEqual(visible(await plain.generate(ask(tokens, maxTokens))));
      cached.push(result.cachedTokens);
      return [...tokens, ...result.tokens];
    };
    await answer(TOKENS.slice(0, 15), 2);
    await answer([...TOKENS.slice(0, 12), 7], 2);
    const long = await answer(TOKENS.slice(20));
    await answer([...long, 7]);
    for (const end of [170, 70, 70]) await answer([...TOKENS.slice(20, end), cached.length]);
    // A window that is not yet full can be cut back. After that, only a whole state or a snapshot serves.
    expect(cached).toEqual([0, family === 'lfm2' ? 0 : 12, 0, long.length - 1, 180 - 64, 0, 50]);
  });

  it('answers the same when drafts are rejected, even under a chunk shorter than a draft', async () => {
    const [plain, drafting] = await pair({ speculation: 'ngram', draftTokens: 7, prefixReuse: false, chunk: 1 });
    const request = ask(TOKENS.slice(0, 10), 90);
    const expected = await plain.generate(request);
    const truth = [...expected.promptTokens, ...expected.tokens];
    script.tokenAt = (position) => (position % 5 === 0 ? (truth[position] + 1) % 256 : truth[position]) || 0;
    const answer = await drafting.generate(request);
    expect(visible(answer)).toEqual(visible(expected));
    expect(answer.speculation.accepted).toBeGreaterThan(20);
    expect(answer.speculation.drafted - answer.speculation.accepted).toBeGreaterThan(20);
  });
});

it("keeps only a window layer's window", async () => {
  const { layers } = await openModel(await generateModel({ family: 'gemma3', type: 'Q8_0' }));
  expect(stateBytes(layers[1], 4096) / stateBytes(layers[2], 4096)).toBe(21 / 4096);
});

describe("Gemma 4's layers that only read caches", () => {
  const open = async () => openModel(await generateModel({ family: 'gemma4', type: 'Q8_0' }), { context: 256 });

  it('see one row of a prompt', async () => {
    const engine = await testEngine({ family: 'gemma4', type: 'Q8_0' }, { ...PLAIN, chunk: 64 });
    const run = vi.spyOn(CpuBackend.prototype, 'run');
    await engine.generate(ask(TOKENS.slice(0, 100), 1));
    const calls = run.mock.calls.map(([{ first, last, slots }]) => `${first}-${last}: ${slots.length}`);
    expect(calls).toEqual(['0-0: 64', '1-2: 64', '0-0: 36', '1-2: 36', '3-5: 1']);
  });

  it.each([[[37, 38, 39]], [[3, 20, 39]]])('give the rows %j as they would among all', async (outputs) => {
    const model = await open();
    const tokens = Int32Array.from(TOKENS.slice(0, 40));
    const all = await modelLogits(new CpuBackend(), model, [...tokens]);
    const stepper = await openStepper(model, { placement: 'cpu', threads: 1, maxOutputs: 3 });
    const rows = { slots: new Int32Array(40), positions: tokens.map((_, row) => row), tokens };
    const picked = await stepper.step({ ...rows, outputs: Int32Array.from(outputs) }).finally(stepper.close);
    const { vocabSize } = model;
    const expected = outputs.flatMap((row) => [...all.subarray(row * vocabSize, (row + 1) * vocabSize)]);
    assertIdentical(picked, Float32Array.from(expected));
  });
});
