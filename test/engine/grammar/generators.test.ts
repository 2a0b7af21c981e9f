import { expect, it } from 'vitest';
import { GENERATOR_SCHEMAS } from '../../support/generator-schemas.js';
import { compile, wander } from '../../support/grammars.js';
import { SeededRandom } from '../../support/random-weights.js';
import { faultOf } from '../../support/schemas.js';

/** Ajv and zod judge the double that a number rounds to. */
const isRounded = (text: string) => /[:,[]\s*-?(\d[\d.]*[eE][+-]?\d\d|[\d.]{15})/.test(text);

it.each(GENERATOR_SCHEMAS)(
  'takes $name as its library writes it, and gives valid answers',
  ({ name, schema, text, type }) => {
    const [compiled, random] = [compile(schema), new SeededRandom(name)];
    expect([compiled.matches(text), compiled.passes(text)]).toEqual([true, true]);
    const answers = Array.from({ length: 6 }, () => wander(compiled, random)).filter(compiled.passes);
    expect(answers.length).toBeGreaterThan(0);
    for (const answer of answers.filter((each) => !isRounded(each))) {
      expect(faultOf(schema, answer)).toBeUndefined();
      // zod parses a URL as browsers do, which its schema does not say.
      if (name !== "zod's url") expect(type?.safeParse(JSON.parse(answer)).error, answer).toBeUndefined();
    }
  },
);
