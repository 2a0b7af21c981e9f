import fc from 'fast-check';
import { zodResponseFormat } from 'openai/helpers/zod';
import { describe, expect, it } from 'vitest';
import { z } from 'zod/v3';
import { explainOverflow } from '../../../agent/engine/grammar/constraint.js';
import { Grammar, NOTHING } from '../../../agent/engine/grammar/expression.js';
import { SchemaCompiler } from '../../../agent/engine/grammar/json-schema.js';
import { SeededRandom } from '../../support/random-weights.js';
import { faultOf, objectOf, SCHEMAS } from '../../support/schemas.js';

function compile(schema: unknown, lenient = false) {
  const grammar = new Grammar();
  const start = new SchemaCompiler(grammar, schema, { subject: 'the schema', lenient }).compile();
  const matches = (text: string) => {
    grammar.renew();
    return grammar.matches(start, text);
  };
  return { grammar, start, matches };
}

const BYTES = Array.from({ length: 256 }, (_, byte) => byte);

/** Takes each kind of step as often as any other, so that rare branches are walked. */
function wander({ grammar, start }: ReturnType<typeof compile>, random: SeededRandom): string {
  const pick = (items) => items[Math.floor(random.floats(1, 0, 0.99999)[0] * items.length)];
  const bytes: number[] = [];
  for (let state = start; ; ) {
    grammar.renew();
    const steps = [...new Set(BYTES.map((byte) => grammar.after(state, byte)))].filter((next) => next !== NOTHING);
    if (state.complete && (steps.length === 0 || pick([true, false, false]))) break;
    expect(steps, `a dead end after ${Buffer.from(bytes)}`).not.toHaveLength(0);
    const next = pick(steps);
    bytes.push(pick(BYTES.filter((byte) => grammar.after(state, byte) === next)));
    state = next;
  }
  return new TextDecoder('utf-8', { fatal: true }).decode(Uint8Array.from(bytes));
}

describe('a schema as a grammar', () => {
  const free = { any: {}, object: { type: 'object' }, map: { additionalProperties: { type: 'string' } } };
  it.each(Object.entries({ ...SCHEMAS, ...free }))('gives only valid JSON, and no dead end: %s', (name, schema) => {
    const [compiled, random] = [compile(schema), new SeededRandom(name)];
    for (let run = 0; run < 25; run++) expect(faultOf(schema, wander(compiled, random))).toBeUndefined();
  });

  it('takes any JSON, compact or indented', () => {
    const { matches } = compile({});
    const number = fc.oneof(fc.integer(), fc.float({ min: 1, max: 1e6, noNaN: true }));
    const leaf = fc.oneof(fc.string({ unit: 'binary' }), number, fc.boolean(), fc.constant(null));
    const value = fc.oneof(leaf, fc.array(fc.dictionary(fc.string(), fc.array(leaf)), { maxLength: 3 }));
    const property = fc.property(value, fc.constantFrom(0, 2), (each, indent) =>
      matches(JSON.stringify(each, null, indent)),
    );
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  it('takes exactly the numbers within bounds', () => {
    const hundredths = fc.integer({ min: -13_000, max: 13_000 }).map((count) => count / 100);
    const keys = fc.tuple(
      fc.constantFrom('minimum', 'exclusiveMinimum'),
      fc.constantFrom('maximum', 'exclusiveMaximum'),
    );
    const property = fc.property(hundredths, hundredths, hundredths, keys, (a, b, probe, [lower, upper]) => {
      const [low, high] = [Math.min(a, b), Math.max(a, b) + 2];
      for (const type of ['integer', 'number']) {
        const schema = { type, [lower]: low, [upper]: high };
        const { matches } = compile(schema);
        for (const value of [low, high, probe].flatMap((x) => [x, x - 0.01, x + 0.01, Math.floor(x), Math.ceil(x)])) {
          const text = `${Number(value.toFixed(4))}`;
          expect(matches(text), `${text} in ${JSON.stringify(schema)}`).toBe(faultOf(schema, text) === undefined);
        }
      }
    });
    fc.assert(property, { seed: 2, numRuns: 50 });
  });

  it.each(['^a*(b|"c)+$', 'a.é', '^[^a\\n]{1,2}|🔥$', '^\\w\\s\\D?$', '^(a?b?)*$'])(
    'agrees with RegExp on %s',
    (pattern) => {
      const { matches } = compile({ pattern, maxLength: 4 });
      const text = fc.string({ unit: fc.constantFrom(...'ab"cé🔥\n 1'), maxLength: 5 });
      const expected = (each: string) => new RegExp(pattern, 'u').test(each) && [...each].length <= 4;
      fc.assert(
        fc.property(text, (each) => matches(JSON.stringify(each)) === expected(each)),
        { seed: 3, numRuns: 1000 },
      );
    },
  );

  it.each([
    [objectOf({ a: { type: 'integer', multipleOf: 3 } }), '"#/properties/a": the keyword "multipleOf" is not'],
    [{ type: 'array', uniqueItems: true }, '"uniqueItems"'],
    [{ not: {} }, '"not"'],
    [{ constructor: 1 }, '"constructor"'],
    [{ format: 'iri' }, '"format" "iri"'],
    [{ pattern: '(?=a)b' }, '"pattern" has "(?=a)"'],
    [{ pattern: '(' }, 'no regular expression'],
    [{ oneOf: [{ type: 'integer' }, { type: 'number' }] }, '"oneOf"'],
    [{ allOf: [objectOf({ a: {} }), { properties: { b: {} } }] }, '"additionalProperties"'],
    [{ $ref: 'other.json' }, 'points to nothing'],
    [{ anyOf: [{ $ref: '#' }] }, 'leads back to itself'],
    [{ type: 'text' }, '"type" must be among'],
    [{ minLength: '2' }, '"minLength" must be a whole number'],
    [objectOf({ a: { minimum: 2, maximum: 1 } }), 'no value fits'],
    [{ pattern: '^a{5}$', maxLength: 4 }, 'no value fits'],
  ])('refuses %j by name', (schema, cause) => {
    expect(() => compile(schema)).toThrow(cause);
  });

  it.each([
    { allOf: [{ type: 'number' }, { type: 'integer' }] },
    { type: 'integer', $ref: '#/$defs/amount', $defs: { amount: { type: 'number' } } },
  ])('knows that an integer is a number: %j', (schema) => {
    expect(['3', '3.5'].map(compile(schema).matches)).toEqual([true, false]);
  });

  it('passes over what it cannot follow when lenient, and keeps the rest', () => {
    const { matches } = compile(
      objectOf({ n: { maximum: 5, multipleOf: 2 }, s: { type: 'string', format: 'iri' } }),
      true,
    );
    expect(['{"n":3,"s":"x"}', '{"n":6,"s":"x"}', '{"n":3,"s":1}'].map(matches)).toEqual([true, false, false]);
  });

  it.each([
    [{ format: 'color', enum: ['red'] }, '"red"', '"blue"'],
    [{ type: 'string', pattern: '(?!x)', maxLength: 2 }, '"ab"', '"abc"'],
    [{ type: 'string', pattern: '(?!x)', format: 'date' }, '"2024-02-29"', '"soon"'],
    [{ properties: { a: { const: 1 } }, required: ['a'], allOf: [objectOf({ b: {} }, [])] }, '{"a":1}', '{}'],
  ])('passes over no more than the keyword in %j', (schema, good, bad) => {
    expect([good, bad].map(compile(schema, true).matches)).toEqual([true, false]);
  });

  it("follows what OpenAI's helper makes of Zod 3", () => {
    const shape = z.object({ note: z.string().nullable(), at: z.tuple([z.string(), z.number()]).rest(z.boolean()) });
    const { schema } = zodResponseFormat(shape, 'report').json_schema;
    expect(schema).toMatchObject({ properties: { note: { nullable: true }, at: { items: [{}, {}] } } });
    const { matches } = compile(schema);
    for (const note of ['a', null, 1]) {
      for (const at of [['a', 1], ['a', 1, true], ['a'], [1, 'a'], ['a', 1, 1]]) {
        expect(matches(JSON.stringify({ note, at })), `${note} ${at}`).toBe(shape.safeParse({ note, at }).success);
      }
    }
  });

  const doubling = Array.from({ length: 60 }, (_, n) => ({ allOf: [0, 1].map(() => ({ $ref: `#/$defs/${n + 1}` })) }));
  it.each([
    ['references that double', { $defs: [...doubling, {}], $ref: '#/$defs/0' }],
    ['a long search', { pattern: '^a{100000}$', maxLength: 99_999 }],
    ['many alternatives', { oneOf: Array.from({ length: 3000 }, (_, n) => ({ const: n })) }],
  ])('gives up on %s', (_, schema) => {
    let error: unknown;
    try {
      compile(schema);
    } catch (thrown) {
      error = explainOverflow(thrown);
    }
    expect(error).toMatchObject({ code: 'invalid_request', message: expect.stringContaining('too complex') });
  });
});
