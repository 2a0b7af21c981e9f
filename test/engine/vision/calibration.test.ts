import { expect, test } from 'vitest';
import { openModel } from '../../../agent/model/model.js';
import { courseFor } from '../../../agent/runtime/calibration/samples.js';
import { visionModel } from '../../support/vision-models.js';

test("the language model's blocks are calibrated on a picture's rows too, after a first token", async () => {
  const model = await openModel(await visionModel('smolvlm'));
  const course = await courseFor({ ...model, sampleImage: async () => new Float32Array(3 * model.width).fill(9) });
  let ofImage: number[] = [];
  await course.run(async (_, { positions, input }) => {
    ofImage = [...positions].filter((_, row) => input[row * model.width] === 9);
    return new Float32Array(positions.length * model.width);
  }, 1);
  expect(ofImage).toEqual([1, 2, 3]);
});
