// Drafts, rollbacks, reused prefixes and shared passes on the real plugins: OpenCL on PoCL, htp and qnn on emulators.
import { describe, expect, it } from 'vitest';
import { canEmulate, EMULATOR } from '../../plugins/htp/emulated-board.js';
import * as qnn from '../../plugins/htp/qnn/emulator.js';
import { hasPocl, POCL } from '../../plugins/opencl/devices.js';
import { randomTokens } from '../../support/agreement.js';
import { scratchFolder } from '../../support/cli.js';
import { PLAIN, testEngine } from '../../support/engines.js';
import { predictableModel } from '../../support/predictable-model.js';

const SPEC = { family: 'qwen35', type: 'Q8_0', mtp: true } as const;
const ask = (last: number) => ({
  prompt: { tokens: [...randomTokens(33, 256), 258, last] },
  maxTokens: 9,
  temperature: 0,
  logprobs: 1,
});

describe.each([
  [{ placement: 'opencl' }, hasPocl],
  [{ placement: 'htp:0-1,opencl:2-head' }, hasPocl && canEmulate],
  [{ placement: 'htp', prefillPlacement: 'opencl' }, hasPocl && canEmulate],
])('%j', (placed, runs) => {
  const options = { ...placed, plugins: { env: { ...EMULATOR, ...POCL } }, chunk: 8 };
  const drafting = { ...options, speculation: 'mtp', draftTokens: 3 } as const;

  it.skipIf(!runs)('answers as it does without them', async () => {
    const [plain, engine] = [await testEngine(SPEC, { ...options, ...PLAIN }), await testEngine(SPEC, drafting)];
    const answers = await Promise.all([ask(1), ask(2)].map((request) => engine.generate(request)));
    for (const [index, { tokens, logprobs, speculation }] of answers.entries()) {
      const expected = await plain.generate(ask(index + 1));
      expect(tokens).toEqual(expected.tokens);
      const errors = logprobs.map(([best], step) => Math.abs(best.logprob - expected.logprobs[step][0].logprob));
      expect(Math.max(...errors)).toBeLessThan(0.1);
      expect(speculation.judged).toBeGreaterThan(speculation.accepted);
    }
    expect(answers[1].cachedTokens).toBeGreaterThan(32);
    expect(engine.events).toEqual([]);
  });

  it.skipIf(!runs || placed.placement !== 'opencl')(
    'draws the same tokens from the best logits as from whole rows',
    async () => {
      const engine = await testEngine(SPEC, { ...drafting, prefixReuse: false });
      for (const sampling of [{}, { temperature: 2, seed: 3, repeatPenalty: 1.2, presencePenalty: 0.5 }]) {
        // Log-probabilities take whole rows.
        const { tokens } = await engine.generate({ ...ask(1), ...sampling });
        expect((await engine.generate({ ...ask(1), ...sampling, logprobs: undefined })).tokens).toEqual(tokens);
      }
    },
  );

  it.skipIf(!runs)('accepts drafts that are right', async () => {
    const engine = await testEngine(await predictableModel(SPEC), drafting);
    expect((await engine.generate({ ...ask(1), prompt: { tokens: [70] } })).speculation).toMatchObject({ accepted: 6 });
  });
});

it.skipIf(!qnn.canEmulate)('qnn checks drafts beside a recurrent layer on the CPU', async () => {
  const spec = { ...SPEC, ...qnn.SMALLEST, delta: { keyHeads: 1, valueHeads: 2, headSize: 32, interval: 2 } };
  const options = { placement: 'qnn:1', plugins: { env: qnn.EMULATOR }, cacheFolder: scratchFolder() };
  const request = { ...ask(1), prompt: { tokens: [70, 71] }, maxTokens: 6 };
  const expected = await (await testEngine(spec, { ...options, ...PLAIN })).generate(request);
  const engine = await testEngine(spec, { ...options, speculation: 'mtp', draftTokens: 2 });
  const { tokens, logprobs, speculation } = await engine.generate(request);
  expect(tokens).toEqual(expected.tokens);
  expect(logprobs.at(-1)[0].logprob).toBeCloseTo(expected.logprobs.at(-1)[0].logprob, 1);
  expect(speculation.judged).toBeGreaterThan(speculation.accepted);
  expect(engine.status().placement).toContain('qnn:1');
});
