import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { Candidates } from '../../agent/engine/candidates.js';
import { klDivergence, likeliest, topLogprobs } from '../../agent/engine/logits.js';
import { Sampler } from '../../agent/engine/sampling.js';
import { SeededRandom } from '../support/random-weights.js';

const OFF = { temperature: 1, topK: 0, topP: 1, minP: 0 };
const PROBABILITIES = [0.05, 0.4, 0.1, 0.3, 0.15];
const logitsOf = (probabilities: number[]) => Float32Array.from(probabilities, (p) => Math.log(p) + 7);

function draws(options: object, count: number, logits = logitsOf(PROBABILITIES), prompt: number[] = []): number[] {
  const sampler = new Sampler({ ...OFF, seed: 1, ...options }, prompt);
  return Array.from({ length: count }, () => sampler.next(logits.slice()));
}

it.each([
  [{}, PROBABILITIES],
  [{ temperature: 0.5 }, PROBABILITIES.map((p) => p * p)],
  [{ temperature: 0 }, [0, 1, 0, 0, 0]],
  [{ temperature: 1e-30 }, [0, 1, 0, 0, 0]],
  [
    {
      logitBias: new Map([
        [1, -100],
        [0, Math.log(4)],
      ]),
    },
    [0.2, 0, 0.1, 0.3, 0.15],
  ],
  [{ topK: 2 }, [0, 0.4, 0, 0.3, 0]],
  [{ topK: 5000 }, PROBABILITIES],
  [{ topP: 0.8 }, [0, 0.4, 0, 0.3, 0.15]],
  [{ topP: 0 }, [0, 1, 0, 0, 0]],
  [{ topK: 3, topP: 0.8 }, [0, 0.4, 0, 0.3, 0]],
  [{ minP: 0.3 }, [0, 0.4, 0, 0.3, 0.15]],
  [{ minP: 1 }, [0, 1, 0, 0, 0]],
  [{ minP: 0.3, topP: 0.8 }, [0, 0.4, 0, 0.3, 0.15]],
])('%j draws in proportion to %j', (options, weights) => {
  const count = 4000;
  const tokens = draws(options, count);
  const total = weights.reduce((sum, weight) => sum + weight);
  for (const [id, weight] of weights.entries()) {
    const p = weight / total;
    const seen = tokens.filter((token) => token === id).length;
    expect(Math.abs(seen - count * p)).toBeLessThanOrEqual(4 * Math.sqrt(count * p * (1 - p)));
  }
});

it('honours a top-k that is too long for one pass', () => {
  const tokens = draws(
    { topK: 1500 },
    500,
    Float32Array.from({ length: 3000 }, (_, id) => id * 1e-4),
  );
  expect(Math.min(...tokens)).toBeGreaterThanOrEqual(1500);
  expect(Math.min(...tokens)).toBeLessThan(1550);
});

it('draws from a top-k of the size that it asks for just what it draws from the whole row', () => {
  const settings = fc.record({
    temperature: fc.constantFrom(0, 0.7, 5),
    topK: fc.constantFrom(0, 1, 3, 40),
    topP: fc.constantFrom(1, 0.8),
    minP: fc.constantFrom(0, 0.2),
    repeatPenalty: fc.constantFrom(1, 1, 2, 0.5),
    presencePenalty: fc.constantFrom(0, 0, 1, -1),
    frequencyPenalty: fc.constantFrom(0, 0, 2, -1),
    repeatLastN: fc.constantFrom(64, 0, 5, -1),
    logitBias: fc
      .array(fc.tuple(fc.nat(299), fc.constantFrom(-100, -1, -1, 3)), { maxLength: 3 })
      .map((all) => new Map(all)),
    seed: fc.nat(),
  });
  let shortlists = 0;
  const property = fc.property(settings, fc.integer({ min: 1, max: 8 }), (options, tokensPerPass) => {
    // Few distinct values, so that there are ties before and after the penalties.
    const random = new SeededRandom(options.seed);
    const row = new Float32Array(300).map(() => random.index(9) - 3);
    const order = [...row.keys()].sort((a, b) => row[b] - row[a] || a - b);
    const [whole, short] = [0, 1].map(() => new Sampler(options, order.slice(1, 50)));
    for (let pass = 0; pass < 4; pass++) {
      const ids = Int32Array.from(order.slice(0, short.topKFor(tokensPerPass)));
      if (ids.length < row.length) shortlists++;
      for (let token = 0; token < tokensPerPass; token++) {
        expect(
          short.next(
            Float32Array.from(ids, (id) => row[id]),
            ids,
          ),
        ).toBe(whole.next(row.slice()));
      }
    }
  });
  fc.assert(property, { numRuns: 300, seed: 1 });
  expect(shortlists).toBeGreaterThan(200);
});

it('repeats with a seed, and not without', () => {
  expect(draws({ seed: 0 }, 64)).toEqual(draws({ seed: 0 }, 64));
  expect(draws({ seed: 0 }, 64)).not.toEqual(draws({ seed: 2 ** 32 }, 64));
  expect(draws({ seed: undefined }, 64)).not.toEqual(draws({ seed: undefined }, 64));
});

describe('penalties', () => {
  const greedy = (options: object, logits: number[], count: number, prompt: number[] = []) =>
    draws({ temperature: 0, ...options }, count, Float32Array.from(logits), prompt);

  it('presence counts once, frequency each time, and neither counts the prompt', () => {
    expect(greedy({ presencePenalty: 1 }, [3, 2.5, 0], 4, [0])).toEqual([0, 1, 0, 0]);
    expect(greedy({ frequencyPenalty: 1 }, [3, 1.5, 0], 5, [0])).toEqual([0, 0, 1, 0, 1]);
  });

  it('repeat lowers logits of either sign, for the last 64 tokens', () => {
    expect(greedy({ repeatPenalty: 2 }, [3, 2, 0], 1, [0])).toEqual([1]);
    expect(greedy({ repeatPenalty: 2 }, [-2, -3, -9], 1, [0])).toEqual([1]);
    expect(greedy({ repeatPenalty: 2 }, [3, 2, 0], 1, [0, ...Array(64).fill(2)])).toEqual([0]);
  });
});

describe.each([{ temperature: 0 }, { topK: 2 }, { topK: 0 }])('with %j', (options) => {
  it.each([[[9, 8, 7, 6, 5, Number.NaN]], [[Number.NaN, 1]], [[1, Infinity]], [[-Infinity, -Infinity]]])(
    'logits %s are an error',
    (logits) => expect(() => draws(options, 1, Float32Array.from(logits))).toThrow(/NaN or infinite/),
  );

  it('a masked token is never drawn', () => {
    expect(new Set(draws(options, 50, Float32Array.of(-Infinity, 0, -Infinity)))).toEqual(new Set([1]));
  });
});

describe('selection without sorting', () => {
  const values = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1, maxLength: 80 });

  it('finds the likeliest as a stable sort does', () => {
    const property = fc.property(values, fc.integer({ min: 1, max: 20 }), (logits, count) => {
      const sorted = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
      expect(likeliest(Float32Array.from(logits), count)).toEqual(sorted.slice(0, count));
    });
    fc.assert(property, { seed: 4 });
  });

  it('keeps the shortest sorted prefix that reaches a weight', () => {
    const property = fc.property(values, fc.integer({ min: 1, max: 300 }), (weights, wanted) => {
      const candidates = new Candidates();
      candidates.clear(weights.length);
      for (const [id, weight] of weights.entries()) candidates.add(id, weight);
      candidates.keepWeight(wanted);
      const expected = weights.toSorted((a, b) => b - a).reduce((sum, weight) => (sum < wanted ? sum + weight : sum));
      expect(candidates.total()).toBe(expected);
    });
    fc.assert(property, { seed: 5, numRuns: 500 });
  });
});

it('gives log-probabilities and KL divergence by their definitions', () => {
  expect(topLogprobs(logitsOf(PROBABILITIES), 2)).toEqual([
    { id: 1, logprob: expect.closeTo(Math.log(0.4), 5) },
    { id: 3, logprob: expect.closeTo(Math.log(0.3), 5) },
  ]);
  const expected = 0.9 * Math.log(0.9 / 0.5) + 0.1 * Math.log(0.1 / 0.25);
  expect(klDivergence(logitsOf([0.9, 0.1, 0]), logitsOf([0.5, 0.25, 0.25]))).toBeCloseTo(expected, 5);
});
