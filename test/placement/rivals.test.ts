import { expect, test } from 'vitest';
import { countLayers } from '../../agent/placement/placement.js';
import { type Problem, planPlacement } from '../../agent/placement/planner.js';
import { withoutRivals } from '../../agent/placement/rivals.js';
import { QWEN3_8B } from './campaign.js';

const { cpu, opencl } = QWEN3_8B.profile;

/** `webgpu` takes this share of the time of `opencl`. */
function planned(share: number, rest: Partial<Problem> = {}) {
  const webgpu = { ...opencl, correction: { prefill: share, decode: share } };
  const { cpu: _, ...onGpu } = countLayers(
    planPlacement(withoutRivals({ ...QWEN3_8B, profile: { cpu, opencl, webgpu }, ...rest })),
  );
  return onGpu;
}

test('auto takes the faster back end of a GPU, and opencl when they are alike', () => {
  expect([0.8, 0.99, 1.2].map((share) => planned(share))).toEqual([{ webgpu: 38 }, { opencl: 38 }, { opencl: 38 }]);
});

test("a thermal cap moves no layers to the GPU's other back end", () => {
  expect(planned(0.9, { caps: { opencl: 20, webgpu: 20 } })).toEqual({ webgpu: 20 });
});

test('a written phase decides which of the two the other phase may use', () => {
  expect(planned(0.2, { fixed: { decode: QWEN3_8B.layers.map(() => 'opencl') } })).toEqual({ opencl: 38 });
});
