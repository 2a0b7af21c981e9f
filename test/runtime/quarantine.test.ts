import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Quarantine } from '../../agent/runtime/quarantine.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A fault at each of those times. */
function faultsAt(...times: number[]) {
  const [quarantine, start, retry] = [
    new Quarantine({ backoffMs: 1000, restarts: 3, forgetMs: 60_000 }),
    Date.now(),
    vi.fn(),
  ];
  const outcomes = times.map((time) => {
    vi.advanceTimersByTime(start + time - Date.now());
    return quarantine.add('gpu', { backend: 'gpu', retry });
  });
  vi.runAllTimers();
  return { outcomes, retry };
}

test('the wait doubles until the restarts are used up', () => {
  const { outcomes, retry } = faultsAt(0, 2000, 5000, 10_000);
  expect(outcomes.map(({ retryInSeconds }) => retryInSeconds)).toEqual([1, 2, 4, null]);
  expect(retry).toHaveBeenCalledTimes(3);
});

test('faults are forgotten after a long healthy time, which the wait is no part of', () => {
  expect(faultsAt(0, 60_500, 200_000).outcomes.map(({ faults }) => faults)).toEqual([1, 2, 1]);
});
