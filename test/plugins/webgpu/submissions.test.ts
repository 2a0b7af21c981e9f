import { expect, test } from 'vitest';
import type { Dispatch } from '../../../plugins/webgpu/kernels.js';
import { cut, Speed } from '../../../plugins/webgpu/submissions.js';

const dispatch = (groups: number, work: number) =>
  ({ groups: [groups], work, parameters: new Uint32Array(1) }) as unknown as Dispatch;

function outline(commands: Dispatch[], budget: number) {
  return cut(commands, budget, 0).map((each) =>
    (each.commands as Dispatch[]).map(({ parameters, groups }) => [parameters[0], groups[0]]),
  );
}

test('work within the budget is one submission', () => {
  expect(outline([dispatch(10, 40), dispatch(3, 0), dispatch(10, 60)], 100)).toHaveLength(1);
});

test('a longer launch is cut into slices that cover its groups once, each within the budget', () => {
  expect(outline([dispatch(10, 250), dispatch(2, 0), dispatch(5, 50), dispatch(1, 900)], 100)).toEqual([
    [[0, 4]],
    [[4, 4]],
    [
      [8, 2],
      [0, 2],
      [0, 5],
    ],
    [[0, 1]],
  ]);
});

test('no launch has more groups than WebGPU allows', () => {
  expect(outline([dispatch(70_000, 0)], 100)).toEqual([
    [
      [0, 65_535],
      [65_535, 4_465],
    ],
  ]);
});

test('the budget is 50 to 100 ms of work, falls when the device slows, and is not lowered by a small step', () => {
  const speed = new Speed();
  const budgetAfter = (work: number, ms: number) => {
    speed.observe(work, ms);
    return speed.budget;
  };
  expect(budgetAfter(2 ** 30 * 1000, 1000)).toBe(2 ** 36);
  expect(budgetAfter(1000, 1)).toBe(2 ** 36);
  expect(budgetAfter(2 ** 27 * 1000, 1000)).toBe(2 ** 33);
});
