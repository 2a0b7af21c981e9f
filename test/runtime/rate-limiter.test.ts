// On a simulated clock, with a back end that keeps its rate or none.
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { RateLimiter, type Work } from '../../agent/runtime/rate-limiter.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Steps until stopped. Each computes for 5 ms at least, and 3 ms pass between two. */
function drive(limiter: RateLimiter, work: Work, keepsRate = true) {
  const seen = { steps: 0, rates: [] as (number | undefined)[] };
  void (async () => {
    for (;;) {
      await limiter.ready();
      const rate = await limiter.begin(work, false);
      const ms = Math.max(5, rate && keepsRate ? Math.round((1000 * work.bytes) / rate) : 0);
      seen.rates.push(rate);
      await sleep(ms);
      limiter.end(ms);
      seen.steps++;
      await sleep(3);
    }
  })();
  const stepsIn = async (ms: number) => {
    const before = seen.steps;
    await vi.advanceTimersByTimeAsync(ms);
    return seen.steps - before;
  };
  return { seen, stepsIn };
}

test.each([
  [{ bytesPerSecond: 40e6 }, true, 400],
  [{ bytesPerSecond: 40e6 }, false, 400],
  [{ tokensPerSecond: 20 }, true, 200],
  [{ bytesPerSecond: 10e6, tokensPerSecond: 20 }, true, 100],
  [{ bytesPerSecond: 40e6, tokensPerSecond: 20 }, true, 200],
])('%j holds, time between steps included (the back end sleeps: %s)', async (limits, keepsRate, steps) => {
  const limiter = new RateLimiter();
  limiter.setLimits(limits);
  const { stepsIn } = drive(limiter, { bytes: 1e6, tokens: 1 }, keepsRate);
  expect(Math.abs((await stepsIn(10_000)) - steps)).toBeLessThanOrEqual(1);
});

test('an idle spell earns no burst', async () => {
  const limiter = new RateLimiter();
  limiter.setLimits({ bytesPerSecond: 40e6 });
  await vi.advanceTimersByTimeAsync(60_000);
  const { seen, stepsIn } = drive(limiter, { bytes: 1e6, tokens: 1 });
  expect(await stepsIn(1000)).toBeLessThanOrEqual(40);
  expect(Math.max(...(seen.rates as number[]))).toBeLessThanOrEqual(50e6);
});

test('a limit, however low, is lifted within a second', async () => {
  const limiter = new RateLimiter();
  limiter.setLimits({ bytesPerSecond: 1 });
  const { stepsIn } = drive(limiter, { bytes: 1e6, tokens: 1 });
  await stepsIn(1);
  limiter.setLimits({});
  expect(await stepsIn(1000)).toBeGreaterThan(10);
});

test('accepted drafts count as tokens', async () => {
  const limiter = new RateLimiter();
  limiter.setLimits({ tokensPerSecond: 10 });
  limiter.charge(10);
  expect(await drive(limiter, { bytes: 1e6, tokens: 1 }).stepsIn(2010)).toBe(10);
});

test('the duty slows, holds and resumes', async () => {
  const limiter = new RateLimiter();
  const { stepsIn } = drive(limiter, { bytes: 1e6, tokens: 1 });
  limiter.setDuty(0.25);
  expect(Math.abs((await stepsIn(2000)) - 100)).toBeLessThanOrEqual(2);
  limiter.setDuty(0);
  await stepsIn(100);
  expect(await stepsIn(600_000)).toBe(0);
  limiter.setDuty(1);
  expect(await stepsIn(800)).toBe(100);
});
