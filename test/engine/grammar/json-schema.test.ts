import fc from 'fast-check';
import { zodResponseFormat } from 'openai/helpers/zod';
import { describe, expect, it } from 'vitest';
import { z } from 'zod/v3';
import { NOTHING } from '../../../agent/engine/grammar/expression.js';
import { explainOverflow } from '../../../agent/engine/grammar/turns.js';
import { compile, wander } from '../../support/grammars.js';
import { SeededRandom } from '../../support/random-weights.js';
import { faultOf, objectOf, SCHEMAS } from '../../support/schemas.js';

describe('a schema as a grammar', () => {
  const free = { any: {}, object: { type: 'object' }, map: { additionalProperties: { type: 'string' } } };
  it.each(Object.entries({ ...SCHEMAS, ...free }))('gives only valid JSON, and no dead end: %s', (name, schema) => {
    const [compiled, random] = [compile(schema), new SeededRandom(name)];
    for (let run = 0; run < 25; run++) expect(faultOf(schema, wander(compiled, random))).toBeUndefined();
  });

  it('takes any JSON, compact or indented', () => {
    const { matches } = compile({});
    const number = fc.oneof(fc.integer(), fc.double({ noNaN: true, noDefaultInfinity: true }));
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

  it.each([
    [{ exclusiveMinimum: 0, maximum: 1e-10 }, '0.0000000001', '0.00000000011'],
    [{ minimum: -3e-30, exclusiveMaximum: 0 }, `-0.${'0'.repeat(29)}25`, '0'],
    [{ exclusiveMinimum: 1, exclusiveMaximum: 1 + 1e-12 }, '1.0000000000005', '1.00000000000000001'],
    [{ minimum: 0.1234567890123, maximum: 0.1234567890123 }, '0.1234567890123', '0.123456789'],
    [{ minimum: 0, enum: [1e-50, -1] }, '1e-50', '-1'],
    [{ type: 'integer', enum: [1e21, 0.5] }, '1e+21', '0.5'],
  ])('follows %j', (bounds, inside, outside) => {
    const schema = { type: 'number', ...bounds };
    const [compiled, random] = [compile(schema), new SeededRandom(inside)];
    expect([inside, outside].map(compiled.matches)).toEqual([true, false]);
    for (let run = 0; run < 10; run++) expect(faultOf(schema, wander(compiled, random))).toBeUndefined();
  });

  it.each([
    [{ type: 'integer' }, ['1767000000123456789', '9'.repeat(60), '-7', '21.0', '1e+21'], ['2.5', '1e-1', '01', '1.']],
    [{ type: 'integer', maximum: 2 ** 63 }, ['9223372036854775807'], ['9223372036854775808']],
    [{ type: 'integer', exclusiveMinimum: 1e15 }, ['1000000000000001'], ['1000000000000000']],
    [{ type: 'integer', multipleOf: 5, maximum: 100 }, ['0', '-35', '100', '1E2'], ['101', '105', '7']],
    [{ type: 'integer', multipleOf: 1.5 }, ['3', '-9'], ['1.5', '4']],
    [{ type: 'number', multipleOf: 0.01 }, ['19.99', '0.3', '7.500'], ['0.001', '19.995']],
    [
      { type: 'number', minimum: 0, maximum: 1 },
      ['5e-7', '1e-05', '2.5E-3', '1.000', '0.1234567890123456789'],
      ['5', '2e0'],
    ],
    [{ type: 'number', exclusiveMinimum: 0, maximum: 1e-41 }, ['1e-41', '5e-324'], ['0', '2e-41']],
    [{ type: 'number', minimum: 0, exclusiveMinimum: true }, ['0.5'], ['0']],
    [{ enum: [21, 0.5] }, ['21', '21.0', '0.50'], ['2', '21.5']],
    [{ const: 'é/🔥' }, ['"é/🔥"', '"\\u00E9\\/\\ud83d\\udd25"'], ['"\\u00e8/🔥"']],
    [{ type: 'string', maxLength: 1 }, ['"\\u00e9"', '"\\ud83d\\udd25"'], ['"\\ud83d"', '"\\u00e9a"']],
    [{ const: { a: [1], b: null } }, ['{"b": null, "a": [ 1 ]}'], ['{"a":[1]}']],
    [
      objectOf({ a: {}, b: {} }),
      ['{"b":1,"a":2}', '{\r\n"a" : 1 ,"b":2}'],
      ['{"a":1,"a":1,"b":2}', '{"a":1,"b":2,"c":3}'],
    ],
    [{ properties: { a: { type: 'null' } } }, ['{"z":1,"a":null,"ab":2}', '7'], ['{"a":1}']],
    [{ items: { enum: ['x', 'y'] }, uniqueItems: true }, ['["y","x"]', '[]'], ['["x","x"]']],
    [{ propertyNames: { enum: ['x', 'y'] }, minProperties: 1 }, ['{"y":1}'], ['{}', '{"z":1}']],
    [
      { patternProperties: { '^n': { type: 'null' } }, additionalProperties: { const: 1 } },
      ['{"no":null,"a":1}'],
      ['{"no":1}'],
    ],
    [{ pattern: '^(?!\\.)(?!.*\\.\\.)[a.]+@', format: 'email' }, ['"a.a@B.org"'], ['"b@b.org"', '"a@b"']],
    [{ pattern: '^(?=.*\\d)(?=.*[a-z]).{3,}$' }, ['"1aX"'], ['"abc"', '"1a"']],
    [{ pattern: '^\\p{Lu}\\P{L}$' }, ['"Ж1"'], ['"ж1"', '"ЖЖ"']],
    [{ pattern: '(?i)\\A(?P<x>ab)\\Z' }, ['"aB"'], ['"abc"']],
    [{ pattern: '^a\\-$' }, ['"a-"'], ['"a"']],
    // Some versions of pydantic write this for a Decimal of 5 digits, with 2 places.
    [
      { pattern: '^(?!^[-+.]*$)[+-]?0*(?:\\d{0,3}|(?=[\\d.]{1,6}0*$)\\d{0,3}\\.\\d{0,2}0*$)' },
      ['"123.45"', '"-.5"'],
      ['""', '"-."'],
    ],
    [{ format: 'duration' }, ['"PT1.5S"', '"-P1D"'], ['"PT1.S"']],
    [{ type: 'STRING', format: 'path', widget: 'file' }, ['"/a b"'], ['1']],
    [{ $ref: '#n', $defs: { a: { $anchor: 'n', type: 'null' } } }, ['null'], ['1']],
  ])('holds a model to %j', (schema, good, bad) => {
    const { matches, passes } = compile(schema);
    expect(good.filter((text) => !matches(text) || !passes(text))).toEqual([]);
    expect(bad.filter(matches)).toEqual([]);
  });

  it('does not turn a fraction into an integer with an exponent', () => {
    const { grammar, start } = compile({ type: 'integer' });
    expect(grammar.read(start, '2.5')).toBe(NOTHING);
  });

  it.each([
    [{ uniqueItems: true }, '[1,"1",[1]]', '[{"a":1,"b":2},{"b":2.0,"a":1}]'],
    [{ not: { const: 3 } }, '4', '3'],
    [{ oneOf: [{ type: 'integer' }, { type: 'number' }] }, '0.5', '1'],
    [{ pattern: '^(.)\\1$' }, '"aa"', '"ab"'],
    [{ pattern: '\\bon\\b' }, '"is on"', '"upon"'],
    [{ pattern: '^((?!no).)*$' }, '"on"', '"a no"'],
    [{ dependencies: { a: ['b'] } }, '{"a":1,"b":1}', '{"a":1}'],
    [{ allOf: [{ properties: { a: {} } }], unevaluatedProperties: false }, '{"a":1}', '{"b":1}'],
  ])('leaves %j to the later check', (schema, good, bad) => {
    const { matches, passes } = compile(schema);
    expect([matches(good), passes(good), matches(bad), passes(bad)]).toEqual([true, true, true, false]);
  });

  it('stops a pattern that backtracks without end', () => {
    const { passes } = compile({ pattern: '^(a+)+\\1\\bb' });
    expect(() => passes(`"${'a'.repeat(60)}b"`)).toThrow('too complex');
  });

  it.each([
    '^(?=.*a)(?!b).*1?$',
    '(^|b)a(?=c|$)',
    '^a*(b|"c)+$',
    'a.é',
    '^[^a\\n]{1,2}|🔥$',
    '^\\w\\s\\D?$',
    '^(a?b?)*$',
  ])('agrees with RegExp on %s', (pattern) => {
    const { matches } = compile({ pattern, maxLength: 4 });
    const text = fc.string({ unit: fc.constantFrom(...'ab"cé🔥\n 1'), maxLength: 5 });
    const expected = (each: string) => new RegExp(pattern, 'u').test(each) && [...each].length <= 4;
    fc.assert(
      fc.property(text, (each) => matches(JSON.stringify(each)) === expected(each)),
      { seed: 3, numRuns: 1000 },
    );
  });

  it.each([
    [objectOf({ a: { maxLenght: 3 } }), '"#/properties/a": "maxLenght" is no keyword, but "maxLength" is'],
    [{ not: {} }, 'no value fits'],
    [{ multipleOf: 0 }, '"multipleOf" must be above 0'],
    [{ pattern: '(' }, '"pattern" must be a regular expression'],
    [{ type: 'integer', minimum: 0.2, maximum: 0.8 }, 'no value fits'],
    [{ type: 'integer', minimum: 1, maximum: 4, multipleOf: 5 }, 'no value fits'],
    [{ $ref: 'other.json' }, 'points to nothing'],
    [{ anyOf: [{ $ref: '#' }] }, 'leads back to itself'],
    [{ type: 'text' }, '"type" must be among'],
    [{ minLength: '2' }, '"minLength" must be a whole number'],
    [objectOf({ a: { type: 'number', minimum: 2, maximum: 1 } }), 'no value fits'],
    [{ type: 'string', pattern: '^a{5}$', maxLength: 4 }, 'no value fits'],
  ])('refuses %j by name', (schema, cause) => {
    expect(() => compile(schema)).toThrow(cause);
  });

  it.each([
    { allOf: [{ type: 'number' }, { type: 'integer' }] },
    { type: 'integer', $ref: '#/$defs/amount', $defs: { amount: { type: 'number' } } },
  ])('knows that an integer is a number: %j', (schema) => {
    expect(['3', '3.5'].map(compile(schema).matches)).toEqual([true, false]);
  });

  it.each([
    [{ type: 'str', enum: ['red'] }, '"red"', '"blue"'],
    [{ type: 'string', pattern: '(', maxLength: 2, minLenght: 1 }, '"ab"', '"abc"'],
    [{ properties: { a: { $ref: '#/gone', required: true }, b: 'int' }, required: ['a'] }, '{"a":1}', '{}'],
  ])('passes over no more than the senseless keyword in %j when lenient', (schema, good, bad) => {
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
    ['references that double', { $defs: [...doubling, { const: 7 }], $ref: '#/$defs/0' }, '7'],
    ['many alternatives', { oneOf: Array.from({ length: 1000 }, (_, n) => ({ const: n })) }, '999'],
    ['a long address', { format: 'uri', minLength: 1, maxLength: 2083 }, '"https://example.org/a%20b?c#d"'],
  ])('follows %s', (_, schema, text) => {
    const { matches, passes } = compile(schema);
    expect([matches(text), passes(text)]).toEqual([true, true]);
  });

  it.each([
    ['a long search', { pattern: '^a{100000}$', maxLength: 99_999 }],
    ['very many alternatives', { oneOf: Array.from({ length: 50_000 }, (_, n) => ({ const: n })) }],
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
