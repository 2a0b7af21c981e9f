import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { randomTokens } from '../support/agreement.js';
import { PLAIN, testEngine, visible } from '../support/engines.js';
import { faultyPlugin } from '../support/faulty-plugin.js';

const SYSTEM = { role: 'system', content: 'You watch a pump. Report faults, 1 line each. '.repeat(3) };
const user = (content: string) => ({ role: 'user', content });
const ask = (prompt) => ({ prompt, maxTokens: 4, temperature: 0, logprobs: 2 });
const chat = (...messages) => ask({ messages });
const shared = (a, b) => a.promptTokens.findIndex((token, at) => token !== b.promptTokens[at]);

describe.each(['llama', 'qwen35'] as const)('%s', (family) => {
  const spec = { family, type: 'Q8_0' } as const;

  /** Each answer is checked against an engine that reuses nothing. */
  async function checked(options = {}) {
    const [plain, engine] = await Promise.all([
      testEngine(spec, { ...PLAIN, context: 384 }),
      testEngine(spec, { context: 384, ...options }),
    ]);
    async function answer(request) {
      const result = await engine.generate(request);
      expect(visible(result)).toEqual(visible(await plain.generate(request)));
      return result;
    }
    return { engine, answer };
  }

  it('reads a system prompt once, and a chat only from where its history ends', async () => {
    const { engine, answer } = await checked();
    const question = user('Is the pressure of pump 7 within its limits, or is it not?');
    const first = await answer(chat(SYSTEM, question));
    const other = await answer(chat(SYSTEM, user('Hello')));
    const next = await answer(chat(SYSTEM, question, { role: 'assistant', content: 'Yes.' }, user('Why?')));
    expect(first.cachedTokens).toBe(0);
    // It resumes at the end of a message, before the next one's header.
    expect(shared(first, other) - other.cachedTokens).toBeLessThanOrEqual(8);
    expect(first.promptTokens.length - next.cachedTokens).toBeLessThanOrEqual(family === 'llama' ? 0 : 14);
    expect(engine.status().batching.reused).toBe(other.cachedTokens + next.cachedTokens);
  });

  it("tells a sender nothing of how much of another's message it has guessed", async () => {
    const engine = await testEngine(spec, { context: 384 });
    const withCode = (code: string) => ({
      role: 'system',
      content: `${SYSTEM.content}The code is ${code}. ${SYSTEM.content.slice(0, 70)}`,
    });
    const cached = async (request) => (await engine.generate(request)).cachedTokens;
    const { promptTokens } = await engine.generate(chat(withCode('48213957'), user('Hello')));
    for (const guess of ['00000000', '48000000', '48213950'])
      expect(await cached(chat(withCode(guess), user('Hello')))).toBe(0);
    // Nor do token ids, which can stop anywhere.
    for (const length of [120, 160])
      expect(await cached(ask({ tokens: [...promptTokens.slice(0, length), 7] }))).toBe(0);
  });

  it('shares any prefix within a prompt_cache_key, and nothing across keys', async () => {
    const { answer } = await checked();
    const cached = async (question: string, promptCacheKey?: string) =>
      (await answer({ ...chat(SYSTEM, user(`${SYSTEM.content}${question}`)), promptCacheKey })).cachedTokens;
    expect(await cached('A', 'ann')).toBe(0);
    // The system prompt has about 110 tokens.
    expect(await cached('B', 'ann')).toBeGreaterThan(140);
    expect([await cached('A', 'bob'), await cached('A')]).toEqual([0, 0]);
  });

  it.each(['idle', 'running'])(
    'reuses nothing that another back end computed, from a slot that was %s',
    async (state) => {
      // This plugin's results are a little off, as any real one's are.
      const plugins = faultyPlugin({ fault: 'skew', times: 9999 });
      const { engine, answer } = await checked({ placement: 'faulty:1-2', plugins });
      let moved: Promise<void>;
      const move = () => {
        moved ??= engine.configure({ placement: 'cpu' });
      };
      await engine.generate({
        ...chat(SYSTEM, user('A')),
        maxTokens: 30,
        onText: state === 'running' ? move : undefined,
      });
      move();
      await moved;
      expect((await answer(chat(SYSTEM, user('B')))).cachedTokens).toBe(0);
    },
  );

  it('shares a prefix among requests that arrive together', async () => {
    const { answer } = await checked();
    const answers = await Promise.all(['A', 'B', 'C'].map((text) => answer(chat(SYSTEM, user(text)))));
    expect(answers.map(({ cachedTokens }) => cachedTokens > 100)).toEqual([false, true, true]);
  });

  it('continues a conversation even in a single slot', async () => {
    const { engine, answer } = await checked({ cacheMb: 0 });
    const { promptTokens, tokens } = await answer(ask({ tokens: randomTokens(40, 256) }));
    expect((await answer(ask({ tokens: [...promptTokens, ...tokens, 9] }))).cachedTokens).toBe(43);
    expect(engine.status().batching).toMatchObject({ slots: 1, parallel: 1 });
  });

  it('reads a prefix again when a plugin has lost it, and says so', async () => {
    const plugins = faultyPlugin({ fault: 'crash', during: 'copy', at: family === 'llama' ? 1 : 3 });
    const { engine, answer } = await checked({ placement: 'faulty:1-3', plugins, speculation: 'off' });
    await answer(chat(SYSTEM, user('A question that is long enough to be worth keeping in its slot.')));
    expect((await answer(chat(SYSTEM, user('B')))).cachedTokens).toBe(0);
    expect((await answer(chat(SYSTEM, user('C')))).cachedTokens).toBeGreaterThan(100);
    expect(engine.events[0]).toMatchObject({ type: 'backend_fault' });
  });

  it('answers any mix of overlapping requests as it would each alone', async () => {
    const { engine, answer } = await checked({ cacheMb: 1, chunk: 24, speculation: 'ngram', draftTokens: 2 });
    const parts = [0, 1, 2].map((part) => randomTokens(100, 256).slice(33 * part, 33 * part + 33));
    const prompts = fc.array(fc.constantFrom(...parts), { minLength: 1, maxLength: 3 }).map((each) => each.flat());
    const waves = fc.array(fc.tuple(prompts, fc.nat()), { minLength: 1, maxLength: 5 });
    const sampled = ([tokens, seed]) => answer({ ...ask({ tokens }), temperature: 1, seed, promptCacheKey: 'k' });
    const property = fc.asyncProperty(waves, async (wave) => void (await Promise.all(wave.map(sampled))));
    await fc.assert(property, { seed: 1, numRuns: 12 });
    const { slots, reused } = engine.status().batching;
    expect([slots > 1, slots < 8, reused > 200]).toEqual([true, true, true]);
  });
});

it('keeps a shared system prompt of a recurrent model while other prompts come and go', async () => {
  const engine = await testEngine({ family: 'qwen35', type: 'Q8_0' });
  await engine.generate(chat(SYSTEM, user('A')));
  for (let other = 0; other < 10; other++) await engine.generate(ask({ tokens: Array(40).fill(40 + other) }));
  expect((await engine.generate(chat(SYSTEM, user('B')))).cachedTokens).toBeGreaterThan(100);
});

it('can be turned off', async () => {
  const engine = await testEngine({ family: 'llama' }, { prefixReuse: false });
  for (const _ of [1, 2]) expect((await engine.generate(chat(SYSTEM))).cachedTokens).toBe(0);
});
