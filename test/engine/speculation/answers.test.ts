// Whatever is drafted, an answer on the CPU is the same to the last bit of its log-probabilities.
import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { PLAIN, testEngine, visible } from '../../support/engines.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { SeededRandom } from '../../support/random-weights.js';

const script = vi.hoisted(() => ({ tokenAt: undefined as ((position: number) => number) | undefined }));
vi.mock('../../../agent/engine/speculation/ngram.js', async (original) => {
  const real = await original<typeof import('../../../agent/engine/speculation/ngram.js')>();
  const lookUp = (sequence, count) =>
    script.tokenAt
      ? { matched: 16, tokens: Array.from({ length: count }, (_, at) => script.tokenAt(sequence.length + at)) }
      : real.lookUp(sequence, count);
  return { ...real, lookUp };
});
afterEach(() => {
  script.tokenAt = undefined;
});

const GREEDY = { prompt: { text: 'The quick brown fox' }, maxTokens: 41, temperature: 0, logprobs: 2 };
const SAMPLED = { ...GREEDY, temperature: 1, seed: 5, repeatPenalty: 1.3, presencePenalty: 0.5 };
const DRAFTING = { speculation: 'ngram', draftTokens: 4, prefixReuse: false } as const;

/** As a plugin from before there were any. */
const NO_OPTIONS = { capabilities: { takesSpeculative: false, maxTopK: 0 } };

/** Makes drafts follow `answer`, each token with the given chance. */
function draftLike({ promptTokens, tokens }, chance: number) {
  const [truth, random] = [[...promptTokens, ...tokens], new SeededRandom('drafts')];
  script.tokenAt = (position) => ((truth[position] ?? 0) + (random.between(0, 1) < chance ? 0 : 1)) % 256 || 1;
  if (chance === 1) script.tokenAt = (position) => truth[position] ?? 0;
}

describe.each(['llama', 'qwen35'] as const)('%s', (family) => {
  const spec = { family, type: 'Q8_0' } as const;
  const pair = (options = {}) =>
    Promise.all([testEngine(spec, { ...PLAIN, ...options }), testEngine(spec, { ...DRAFTING, ...options })]);

  it('answers the same when all, some and none of the drafts are accepted', async () => {
    const [plain, drafting] = await pair();
    for (const request of [GREEDY, SAMPLED]) {
      const expected = await plain.generate(request);
      const counts = [];
      for (const chance of [1, 0.8, 0]) {
        draftLike(expected, chance);
        const answer = await drafting.generate(request);
        expect(visible(answer)).toEqual(visible(expected));
        counts.push(answer.speculation);
      }
      const [all, some, none] = counts;
      expect(all).toEqual({ drafted: 32, judged: 32, accepted: 32 });
      expect([some.accepted > 0, some.accepted < some.drafted]).toEqual([true, true]);
      expect([none.accepted, none.drafted > 32]).toEqual([0, true]);
    }
    await drafting.close();
    const { committed, passes } = drafting.status().batching;
    expect([committed, passes < committed]).toEqual([6 * GREEDY.maxTokens, true]);
  });

  it('stops inside a draft at a stop string or a cancel, and leaves a state that can be reused', async () => {
    const [plain, drafting] = await pair({ prefixReuse: true });
    const whole = await plain.generate(GREEDY);
    draftLike(whole, 1);
    let cutShort = 0;
    for (const stop of new Set(whole.text.match(/[a-z]/g))) {
      const request = { ...GREEDY, stop: [stop] };
      const answer = await drafting.generate(request);
      expect(visible(answer)).toEqual(visible(await plain.generate(request)));
      if (answer.speculation.accepted < answer.speculation.drafted) cutShort++;
      const next = { ...GREEDY, maxTokens: 1, prompt: { tokens: [...answer.promptTokens, ...answer.tokens, 7] } };
      expect(visible(await drafting.generate(next))).toEqual(visible(await plain.generate(next)));
    }
    expect(cutShort).toBeGreaterThan(0);

    const cancelled = (engine, controller = new AbortController(), pieces = 0) =>
      engine.generate({ ...GREEDY, signal: controller.signal, onText: () => ++pieces === 3 && controller.abort() });
    expect(visible(await cancelled(drafting))).toEqual(visible(await cancelled(plain)));
  });

  it("drafts nothing past the context's end", async () => {
    const [plain, drafting] = await pair({ context: 16 });
    for (let length = 9; length < 16; length++) {
      const request = { ...GREEDY, prompt: { tokens: Array(length).fill(70) } };
      const expected = await plain.generate(request);
      expect(expected.tokens).toHaveLength(16 - length);
      for (const chance of [1, 0]) {
        draftLike(expected, chance);
        expect(visible(await drafting.generate(request))).toEqual(visible(expected));
      }
    }
  });

  it('shows a constraint only committed tokens, each after it is ready', async () => {
    const [plain, drafting] = await pair();
    async function constrained(engine) {
      const seen = [];
      let ready = false;
      const constraint = {
        async ready() {
          await new Promise(setImmediate);
          ready = true;
        },
        mask(logits) {
          expect(ready).toBe(true);
          for (let id = seen.length % 2; id < logits.length; id += 2) logits[id] = -Infinity;
        },
        accept(token) {
          seen.push(token);
          ready = false;
        },
      };
      const answer = await engine.generate({ ...SAMPLED, constraint });
      expect(seen).toEqual(answer.tokens);
      return answer;
    }
    const expected = await constrained(plain);
    draftLike(expected, 0.8);
    const answer = await constrained(drafting);
    expect([answer.tokens, answer.speculation.accepted > 0]).toEqual([expected.tokens, true]);
  });

  it('drafts for several requests in one pass', async () => {
    const [plain, drafting] = await pair();
    const requests = [GREEDY, SAMPLED, GREEDY];
    const expected = await Promise.all(requests.map((request) => plain.generate(request)));
    draftLike(expected[0], 0.8);
    const answers = await Promise.all(requests.map((request) => drafting.generate(request)));
    expect(answers.map(visible)).toEqual(expected.map(visible));
    expect(answers[2].speculation.accepted).toBeGreaterThan(5);
  });

  it('draws from the best logits of a shared pass what each request draws alone from whole rows', async () => {
    const [plain, drafting] = await pair();
    const requests = [GREEDY, { ...GREEDY, frequencyPenalty: 2 }, { ...SAMPLED, temperature: 3, topK: 20 }];
    const expected = await Promise.all(requests.map((request) => plain.generate(request)));
    const run = vi.spyOn(CpuBackend.prototype, 'run');
    onTestFinished(() => run.mockRestore());
    draftLike(expected[2], 0.8);
    const answers = await Promise.all(requests.map((each) => drafting.generate({ ...each, logprobs: undefined })));
    expect(answers.map(({ tokens }) => tokens)).toEqual(expected.map(({ tokens }) => tokens));
    expect(answers[2].speculation.accepted).toBeGreaterThan(5);
    expect(run.mock.calls.filter(([{ topK }]) => !topK)).toEqual([]);
  });
});

it.each([
  ['a check of speculative rows', 'faulty:0-1', { at: 5 }],
  ['a check', 'faulty:0-1', { ...NO_OPTIONS, at: 5 }],
  ['a checkpoint', 'faulty:0-1', { ...NO_OPTIONS, during: 'copy', at: 1 }],
  ['a rollback', 'faulty:2-head', { ...NO_OPTIONS, during: 'copy', at: 2 }],
])('a plugin that crashes in %s costs a recurrent model nothing', async (_, placement, settings) => {
  const spec = { family: 'qwen35', type: 'Q8_0' } as const;
  const expected = await (await testEngine(spec, PLAIN)).generate(SAMPLED);
  const plugins = faultyPlugin({ fault: 'crash', ...settings });
  const engine = await testEngine(spec, { ...DRAFTING, placement, plugins });
  draftLike(expected, 0.5);
  expect(visible(await engine.generate(SAMPLED))).toEqual(visible(expected));
  expect(engine.events[0]).toMatchObject({ type: 'backend_fault', cause: 'crash' });
});

describe('a recurrent model', () => {
  const spec = { family: 'qwen35', type: 'Q8_0' } as const;

  it('drafts with one slot, and reads no row twice', async () => {
    const expected = await (await testEngine(spec, PLAIN)).generate(SAMPLED);
    const engine = await testEngine(spec, { ...DRAFTING, parallel: 1, cacheMb: 0 });
    const run = vi.spyOn(CpuBackend.prototype, 'run');
    onTestFinished(() => run.mockRestore());
    draftLike(expected, 0.6);
    const answer = await engine.generate(SAMPLED);
    expect(visible(answer)).toEqual(visible(expected));
    const { drafted, accepted } = answer.speculation;
    const rows = run.mock.calls.reduce((sum, [{ slots }]) => sum + slots.length, 0);
    expect([engine.status().batching.slots, accepted > 5, accepted < drafted]).toEqual([1, true, true]);
    expect(rows).toBe(answer.promptTokens.length + answer.tokens.length - 1 + drafted - accepted);
  });

  it.each([
    ['keeps speculative rows', {}],
    ['needs checkpoints', NO_OPTIONS],
  ])('answers the same while its layers move to and from a plugin that %s', async (_, settings) => {
    const expected = await (await testEngine(spec, PLAIN)).generate(SAMPLED);
    const engine = await testEngine(spec, { ...DRAFTING, plugins: faultyPlugin(settings) });
    let moves = 0;
    const move = () => engine.configure({ placement: ['faulty:0-1', 'faulty:1-head', 'cpu'][moves++ % 3] });
    // These are asked for while a draft is being judged, and come before the next step is done.
    const asked = [];
    const constraint = { ready: async () => {}, mask() {}, accept: () => asked.push(move()) };
    // Once round first, since the first move of a layer waits for its check.
    for (const _ of [1, 2, 3, 4]) await move();
    engine.events.length = 0;
    draftLike(expected, 0.7);
    // Moves race the steps, so it answers until enough of them have come in between.
    let during = 0;
    for (let answers = 0; answers < 30 && during <= 5; answers++) {
      const before = engine.events.length;
      expect(visible(await engine.generate({ ...SAMPLED, constraint }))).toEqual(visible(expected));
      during += engine.events.length - before;
      await Promise.all(asked);
    }
    expect(during).toBeGreaterThan(5);
    expect(new Set(engine.events.map(({ type }) => type))).toEqual(new Set(['placement_changed']));
  });
});

it("draws from the model's own distribution when the likeliest token is always drafted", async () => {
  const DRAWS = 600;
  const engine = await testEngine({ family: 'llama', blocks: 1 }, DRAFTING);
  const request = { prompt: { tokens: [70] }, maxTokens: 3, temperature: 1, topK: 4, topP: 1, minP: 0, logprobs: 4 };
  const observed = [0, 1].map(() => [0, 0, 0, 0]);
  const expected = [0, 1].map(() => [0, 0, 0, 0]);
  const draft = (await engine.generate({ ...request, temperature: 0 })).tokens[1];
  script.tokenAt = () => draft;
  let accepted = 0;
  for (let seed = 0; seed < DRAWS; seed++) {
    const { tokens, logprobs, speculation } = await engine.generate({ ...request, seed });
    accepted += speculation.accepted;
    // The token that the draft stands for, and the one after it, by their rank.
    for (const step of [0, 1]) {
      const weights = logprobs[step + 1].map(({ logprob }) => Math.exp(logprob));
      const total = weights.reduce((sum, weight) => sum + weight);
      observed[step][logprobs[step + 1].findIndex(({ id }) => id === tokens[step + 1])]++;
      for (const [rank, weight] of weights.entries()) expected[step][rank] += weight / total;
    }
  }
  const chiSquare = expected.flat().reduce((sum, mean, at) => sum + (observed.flat()[at] - mean) ** 2 / mean, 0);
  expect(accepted).toBeGreaterThan(DRAWS / 20);
  // The 99.9th percentile with 6 degrees of freedom.
  expect(chiSquare).toBeLessThan(22.46);
});
