import { afterAll, describe, expect, it } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { GENERATOR_SCHEMAS } from '../../support/generator-schemas.js';
import { realModel } from '../../support/real-model.js';
import { faultOf, SCHEMAS } from '../../support/schemas.js';

// So small a model follows a recursive schema until its tokens run out.
const { chain, ...FINITE } = SCHEMAS;
const modelPath = await realModel();
const engine = modelPath && (await openEngine({ modelPath, context: 512, threads: 2, parallel: 8 }));
afterAll(() => engine?.close());

describe.skipIf(!engine)('the default model under a schema', () => {
  const prompt = { messages: [{ role: 'user', content: 'Give a short example in JSON.' }] };

  it.each(Object.entries(FINITE))('answers validly: %s', async (_, schema) => {
    const { text, finishReason } = await engine.generate({ prompt, schema, seed: 0, temperature: 1 });
    expect([finishReason, faultOf(schema, text)]).toEqual(['stop', undefined]);
  });

  it("answers within 150 tokens under nearly all of pydantic's and zod's schemas, which it is not shown", async () => {
    const unfinished = async ({ name, schema }) => {
      const answer = await engine.generate({ prompt, schema, seed: 0, maxTokens: 150 }).catch((error) => error);
      if (answer.finishReason !== 'stop') return [`${name}: ${answer.finishReason ?? answer.message}`];
      expect(faultOf(schema, answer.text)).toBeUndefined();
      return [];
    };
    const failures = (await Promise.all(GENERATOR_SCHEMAS.map(unfinished))).flat();
    console.log(`${failures.length} of ${GENERATOR_SCHEMAS.length} did not end`, failures);
    expect(failures.length / GENERATOR_SCHEMAS.length).toBeLessThanOrEqual(4 / 68);
  }, 600_000);

  it('still knows things', async () => {
    const messages = [{ role: 'user', content: 'What is the capital of France? Answer in JSON.' }];
    const schema = { properties: { capital: { type: 'string' } }, required: ['capital'] };
    const { text } = await engine.generate({ prompt: { messages }, schema, temperature: 0 });
    expect(JSON.parse(text)).toEqual({ capital: 'Paris' });
  });
});
