import { afterAll, beforeAll, describe, it } from 'vitest';
import { openModel } from '../../agent/model/model.js';
import { batchOf } from '../../agent/runtime/batch.js';
import { assertIdentical, randomTokens } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import { openStepper, type Stepper } from '../support/stepper.js';

const LENGTHS = [1, 127, 128, 129, 256, 257];
const WHOLE = 257;

/** The logits after the prompt, and after one more token, which shows that the state left behind is the same too. */
async function logitsAfter(stepper: Stepper, tokens: number[], length: number, chunk: number) {
  let last: Float32Array;
  for (let start = 0; start < length; start += chunk) {
    const end = Math.min(start + chunk, length);
    last = await stepper.step(batchOf(tokens, start, end, end === length ? 1 : 0));
  }
  return Float32Array.of(...last, ...(await stepper.step(batchOf(tokens, length, length + 1, 1))));
}

describe.each([
  ['llama', 'Q8_0'],
  ['qwen3', 'F16'],
  ['qwen35', 'Q4_0'],
] as const)('%s in %s', (family, type) => {
  const steppers: Stepper[] = [];
  let tokens: number[];

  beforeAll(async () => {
    const model = await openModel(await generateModel({ family, type }), { context: WHOLE + 1 });
    tokens = randomTokens(WHOLE + 1, model.vocabSize);
    for (const threads of [1, 2]) steppers.push(await openStepper(model, { placement: 'cpu', threads, chunk: WHOLE }));
  });
  afterAll(() => Promise.all(steppers.map((stepper) => stepper.close())));

  it.each(LENGTHS)(
    '%i tokens give the same bits whole, chunked and one by one, on one thread or two',
    async (length) => {
      const expected = await logitsAfter(steppers[0], tokens, length, WHOLE);
      for (const stepper of steppers) {
        for (const chunk of [WHOLE, 128, 1])
          assertIdentical(await logitsAfter(stepper, tokens, length, chunk), expected);
      }
    },
  );
});
