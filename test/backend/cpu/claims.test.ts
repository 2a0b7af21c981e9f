// Unequal cores, simulated: each claims as the scheduler does, and takes a time in proportion to what it claimed.
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { Claims } from '../../../agent/backend/cpu/claims.js';

/** A decode step through one block of Qwen3-0.6B, in tasks and in the work of each. */
const ONE_ROW = { tasks: 1, work: 2 };
const product = (tasks) => ({ tasks, work: 1, joins: 56 });
const BLOCK = [
  ONE_ROW,
  product(64),
  ONE_ROW,
  { tasks: 8, work: 4 },
  ONE_ROW,
  product(32),
  ONE_ROW,
  product(96),
  ONE_ROW,
  product(32),
];

function timeOf(job, speeds, claimers) {
  const cores = speeds.map((speed, at) => ({ speed, claims: claimers[at], time: 0, done: 0, left: false }));
  for (let left = job.tasks; left > 0; ) {
    // The slower one wins a tie, which is the worse case.
    const [next] = cores.filter((core) => !core.left).sort((a, b) => a.time - b.time || a.speed - b.speed);
    const count = next.claims.claim(left, job.joins);
    Object.assign(next, {
      time: next.time + (count * job.work) / next.speed,
      done: next.done + count,
      left: count === 0,
    });
    left -= count;
  }
  if (job.joins) for (const { claims, done } of cores) claims.learn(done, job.tasks);
  return Math.max(...cores.map(({ time }) => time));
}

/** The time of the last of some blocks. */
function blockTime(speeds, claimers = speeds.map(() => new Claims(speeds.length)), blocks = 10) {
  const times = Array.from({ length: blocks }, () =>
    BLOCK.reduce((sum, job) => sum + timeOf(job, speeds, claimers), 0),
  );
  return times[blocks - 1];
}

/** No schedule beats this: work spread perfectly, but no task faster than on the fastest core. */
function bound(speeds) {
  const total = speeds.reduce((sum, speed) => sum + speed);
  return BLOCK.reduce((sum, { tasks, work }) => sum + Math.max((tasks * work) / total, work / Math.max(...speeds)), 0);
}

describe('threads on unequal cores', () => {
  it.each([
    ['equal ones', [1, 1, 1, 1]],
    ['a big and a little one', [1, 0.25]],
    ['four big and four little', [1, 1, 1, 1, 0.25, 0.25, 0.25, 0.25]],
    ['one prime, three big and four little', [1.2, 1, 1, 1, 0.3, 0.3, 0.3, 0.3]],
  ])('come within a fifth of the best possible on %s', (_, speeds) => {
    expect(blockTime(speeds) / bound(speeds)).toBeLessThan(1.2);
  });

  it('follow when they change cores', () => {
    const claimers = [new Claims(2), new Claims(2)];
    blockTime([1, 0.25], claimers);
    expect(blockTime([0.25, 1], claimers) / bound([0.25, 1])).toBeLessThan(1.2);
  });

  it('never all leave a task to each other', () => {
    const speeds = fc.array(fc.double({ min: 0.001, max: 1, noNaN: true }), { minLength: 1, maxLength: 12 });
    const someoneClaims = (each) => {
      const claimers = each.map(() => new Claims(each.length));
      blockTime(each, claimers);
      return claimers.some((claims) => claims.claim(1, undefined) === 1);
    };
    fc.assert(fc.property(speeds, someoneClaims), { seed: 1, numRuns: 30 });
  });
});
