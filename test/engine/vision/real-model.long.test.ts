// SmolVLM-256M on its own weights.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { testEngine } from '../../support/engines.js';
import { BLUE, disc, GREEN } from '../../support/pictures.js';
import { realModel } from '../../support/real-model.js';
import { REAL_VISION_MODEL, showing } from '../../support/vision-models.js';
import { distanceFromTransformers } from './oracle/compare.js';

const [exact, quantized] = [await realModel('BF16', REAL_VISION_MODEL), await realModel('Q8_0', REAL_VISION_MODEL)];

describe.skipIf(!exact)('SmolVLM-256M', () => {
  test("unquantized, has transformers' top five log-probabilities to 0.05", async () => {
    const engine = await testEngine(exact, { threads: 2 });
    for (const name of ['real disc', 'real waves']) {
      const distance = await distanceFromTransformers(engine, name);
      console.info({ name, distance });
      expect(distance).toBeLessThan(0.05);
    }
  });

  test('in Q8_0, tells two pictures apart, and reads a sign in tiles', async () => {
    const engine = await testEngine(quantized, { threads: 2, context: 1024 });
    const answer = async (...pieces: Parameters<typeof showing>) =>
      (await engine.generate({ prompt: { messages: [showing(...pieces)] }, temperature: 0, maxTokens: 16 })).text;
    expect(await answer(disc(640, 480, BLUE), 'What colour is the shape?')).toMatch(/blue/i);
    expect(await answer(disc(640, 480, GREEN), 'What colour is the shape?')).toMatch(/green/i);
    const data = readFileSync(packagePath('test/fixtures/pictures/sign.jpg'));
    expect(await answer({ data, detail: 'high' }, 'What does the sign say?')).toMatch(/stop/i);
  });
});
