// Towers, and the language model's positions beside them, on PoCL and the emulated NPUs.
import { describe, expect, test } from 'vitest';
import type { Engine, EngineOptions, Image } from '../../../agent/engine/types.js';
import { EMULATOR, canEmulate as hasHexagon } from '../../plugins/htp/emulated-board.js';
import { canEmulate, emulating } from '../../plugins/htp/qnn/emulator.js';
import { hasPocl, POCL } from '../../plugins/opencl/devices.js';
import { PLAIN, testEngine } from '../../support/engines.js';
import { waves } from '../../support/pictures.js';
import { showing, VISION_MODELS, visionModel } from '../../support/vision-models.js';

const ON: [string, boolean, string, EngineOptions['plugins']][] = [
  ['PoCL', hasPocl, 'opencl', { env: POCL }],
  ['an emulated v73', canEmulate, 'qnn', emulating(73)],
  ['an emulated v68', canEmulate, 'qnn', emulating(68)],
];

function divergence([expected], [actual]): number {
  const logprobOf = (token: number) => actual.find(({ id }) => id === token).logprob;
  return expected.reduce((sum, { id, logprob }) => sum + Math.exp(logprob) * (logprob - logprobOf(id)), 0);
}

async function see(engine: Engine, picture: number | Image) {
  const prompt = {
    messages: [showing('Look:', typeof picture === 'number' ? waves(384, 224, picture) : picture, 'What?')],
  };
  return (await engine.generate({ prompt, maxTokens: 1, logprobs: 272 })).logprobs;
}

describe.each(ON)('on %s', (where, isThere, placement, plugins) => {
  test.skipIf(!isThere).each(VISION_MODELS)("%s's whole tower runs, and the answer is the CPU's", async (name) => {
    const path = await visionModel(name, 'Q8_0');
    const [cpu, other] = [await testEngine(path, PLAIN), await testEngine(path, { ...PLAIN, placement, plugins })];
    const expected = await see(cpu, 0);
    const [error, otherPicture] = [divergence(expected, await see(other, 0)), divergence(expected, await see(cpu, 2))];
    console.info({ where, name, error, otherPicture });
    expect(other.status().vision.placement).toBe(`${placement}:embed,${placement}:0-3,${placement}:head`);
    expect(
      other.events.filter(({ type, part }) => type === 'backend_fault' || (type === 'step_redone' && part)),
    ).toEqual([]);
    expect(error).toBeLessThan(Math.min(0.01, otherPicture / 5));
  });

  test.skipIf(!isThere)("a picture of 1,536 patches under `high` has the CPU's answer", async () => {
    const [path, options] = [await visionModel('qwen35', 'Q8_0'), { ...PLAIN, context: 512 }];
    const [cpu, other] = [await testEngine(path, options), await testEngine(path, { ...options, placement, plugins })];
    const large = (seed: number): Image => ({ data: waves(768, 512, seed), detail: 'high' });
    const expected = await see(cpu, large(0));
    const [error, otherPicture] = [
      divergence(expected, await see(other, large(0))),
      divergence(expected, await see(cpu, large(2))),
    ];
    console.info({ where, error, otherPicture });
    expect(other.status().vision.placement).toBe(`${placement}:embed,${placement}:0-3,${placement}:head`);
    expect(other.events.filter(({ part, type }) => part && ['backend_fault', 'step_redone'].includes(type))).toEqual(
      [],
    );
    expect(error).toBeLessThan(Math.min(0.01, otherPicture / 5));
  });
});

test.skipIf(!hasHexagon)(
  "under `--placement htp` the tower stays on the CPU, and Qwen3.5's attention does not",
  async () => {
    const path = await visionModel('qwen35', 'Q8_0');
    const htp = await testEngine(path, { ...PLAIN, placement: 'htp', plugins: { env: EMULATOR } });
    expect(htp.status()).toMatchObject({
      placement: 'htp:embed,htp:0-3,htp:head',
      vision: { placement: 'cpu:embed,cpu:0-3,cpu:head' },
    });
    expect(divergence(await see(await testEngine(path, PLAIN), 0), await see(htp, 0))).toBeLessThan(0.01);
  },
);
