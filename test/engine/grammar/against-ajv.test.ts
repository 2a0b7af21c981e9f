// Generated schemas and values, with Ajv as the judge in both directions.
import Ajv from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { expect, it } from 'vitest';
import { FORMATS } from '../../../agent/engine/grammar/formats.js';
import { compile, pickWith, wander } from '../../support/grammars.js';
import { SeededRandom } from '../../support/random-weights.js';

const SCHEMAS = Number(process.env.HEXLING_TEST_SCHEMAS ?? 400);
// Not the empty key: Ajv takes a required one for present.
const KEYS = ['a', 'b', 'ab', 'n1', 'é"', ' '];
const NUMBERS = [0, 1, 2, 3, 6, -1, -4, 10, 120, 0.5, -2.25, 1e-7, 2.5e-9, 123456.75, 2 ** 53, -1e21];
const FORMATTED = {
  date: ['2024-02-29', '2023-02-29', '0001-12-31'],
  time: ['23:59:60Z', '08:00:00.123456789+05:30', '08:00:00'],
  'date-time': ['2026-01-01t00:00:00z', '1969-07-20 20:17:40-00:00'],
  duration: ['P1Y2DT3S', 'P4W', 'PT', 'P1W2D'],
  email: ["O'Neil+x@Sub.Example.ORG", 'a..b@c.de'],
  hostname: ['localhost', 'a-b.example.', '-a.b'],
  ipv4: ['10.0.0.255', '1.2.3.256'],
  ipv6: ['::', 'fe80::1', '::ffff:10.0.0.1', '1:2:3:4:5:6:7:8', '1::2::3'],
  uri: ['mailto:a@b.c', 'HTTP://u:p@[::1]:80/%7e?q=1#f', 'file:///x', '/relative'],
  'json-pointer': ['/a~1b/0', '/~2'],
  uuid: ['123E4567-e89b-12d3-a456-426614174000'],
};
const TEXTS = [...KEYS, '', 'abc', 'aa', 'B1', 'a b', '🔥\n', '12', '\\/\u0001'];
const PATTERNS = ['^a', 'b$', '^[a-z]*$', '\\d', '^(?!ab)', '^(?=.*a).{2}', '^(.)\\1', '\\bb', '^\\p{Ll}+', '^$|é'];
const TYPES = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'];

function generators(seed: string) {
  const random = new SeededRandom(seed);
  const pick = pickWith(random);
  const few = <T>(make: () => T, counts = [0, 1, 2, 3]) => Array.from({ length: pick(counts) }, make);
  const keyed = (make: () => unknown, keys = KEYS) => Object.fromEntries(few(() => [pick(keys), make()]));
  const count = () => pick([0, 1, 2, 3]);

  /** Mostly of the shape that the schema describes, so that many are valid. */
  function value(hint, depth = 3): unknown {
    const options = hint?.anyOf ?? hint?.oneOf ?? hint?.allOf;
    if (options && pick([true, false])) return value(pick(options), depth);
    if (hint?.enum && pick([true, true, false])) return pick(hint.enum);
    if (hint?.format) return pick(FORMATTED[hint.format]);
    const type = pick([hint?.type ?? TYPES].flat());
    if (type === 'number' || type === 'integer') return pick(NUMBERS);
    if (type === 'boolean' || type === 'null') return type === 'null' ? null : pick([true, false]);
    if (type === 'string' || depth === 0) return pick(TEXTS);
    if (type === 'array') return few(() => 0).map((_, at) => value(hint?.prefixItems?.[at] ?? hint?.items, depth - 1));
    const keys = [...(hint?.required ?? []), ...few(() => pick(KEYS))];
    const inner = (key: string) => value(hint?.properties?.[key] ?? hint?.additionalProperties, depth - 1);
    return Object.fromEntries(keys.map((key) => [key, inner(key)]));
  }

  function schema(depth: number): object {
    const same = () => schema(depth - 1);
    const inner = () => pick([same, same, same, same, () => pick([true, false]), () => ({ $ref: '#' })])();
    const several = () => few(same, [1, 2, 3]);
    const bound = () => pick(NUMBERS.slice(0, -2));
    const numeric = {
      minimum: bound,
      maximum: bound,
      exclusiveMinimum: bound,
      exclusiveMaximum: bound,
      multipleOf: () => pick([2, 3, 0.25]),
    };
    const byType = {
      number: numeric,
      integer: numeric,
      string: { minLength: count, maxLength: () => pick([1, 3, 40]), pattern: () => pick(PATTERNS) },
      array: depth > 0 && {
        items: inner,
        minItems: count,
        maxItems: count,
        uniqueItems: () => true,
        // Ajv skips `contains` for an array that is shorter than `prefixItems`.
        ...pick([{ contains: same }, { prefixItems: () => few(inner, [1, 2]) }]),
      },
      object: depth > 0 && {
        properties: () => keyed(inner),
        required: () => [...new Set(few(() => pick(KEYS)))],
        additionalProperties: () => pick([false, inner()]),
        patternProperties: () => keyed(inner, PATTERNS),
        propertyNames: () => pick([{ pattern: pick(PATTERNS) }, { enum: KEYS.slice(0, 3) }, { maxLength: 1 }]),
        minProperties: count,
        maxProperties: count,
        dependentRequired: () => keyed(() => [pick(KEYS)]),
      },
    };
    const type = pick(depth > 0 ? [...TYPES, 'object', 'object', 'object', 'array'] : TYPES.slice(2));
    const some = (keywords: object, odds: number) =>
      Object.entries(keywords || {}).flatMap(([name, make]) => (pick([...Array(odds).keys()]) ? [] : [[name, make()]]));
    const conditional = ['if', 'then', 'else'].map((keyword) => [keyword, same]);
    return Object.fromEntries([
      ...pick([[['type', type]], [['type', type]], [['type', [...new Set([type, pick(TYPES)])]]], []]),
      ...some(type === 'object' && depth > 0 && { properties: () => keyed(inner) }, 1),
      ...some(byType[type], 4),
      ...some(type === 'string' && { format: () => pick(Object.keys(FORMATTED)) }, 3),
      ...some({ enum: () => few(() => value({ type }, 1), [1, 3]), const: () => value({ type }, 1) }, 14),
      ...some(depth > 0 && { anyOf: several, oneOf: several, allOf: several, not: same }, 12),
      ...(depth > 0 && pick(TYPES) === 'null' ? some(Object.fromEntries(conditional), 1) : []),
    ]);
  }

  /** With its keys in any order, and spaced and escaped in one of the usual ways. */
  function write(written: unknown): string {
    const [comma, colon] = pick([
      [',', ':'],
      [', ', ': '],
      [',\n    ', ': '],
    ]);
    if (Array.isArray(written)) return `[${written.map(write).join(comma)}]`;
    if (typeof written === 'object' && written) {
      const entries = Object.entries(written).map(([key, item]) => [pick(NUMBERS), write(key) + colon + write(item)]);
      return `{${entries
        .sort(([a], [b]) => a - b)
        .map(([, text]) => text)
        .join(comma)}}`;
    }
    const asUnit = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
    return pick([JSON.stringify(written), JSON.stringify(written).replace(/[^ -~]/g, asUnit)]);
  }

  return { random, schema, value, write };
}

const newAjv = () => addFormats(new Ajv({ strict: false, validateSchema: false, code: { optimize: false } }));
/** Ajv judges the double that a number rounds to, and rounds a quotient too. */
const isRounded = (text: string) => /\d[eE][+-]?\d\d|[\d.]{15}/.test(text);

it('takes all that Ajv does, and nothing else gets past the later check', () => {
  const ajv = newAjv();
  const counts = { valid: 0, invalid: 0, walked: 0, leftToCheck: 0 };
  for (let seed = 0; seed < SCHEMAS; seed++) {
    const { random, schema, value, write } = generators(`${seed}`);
    const written = schema(2);
    const isValid = ajv.compile(written);
    const about = (text: string) => `${text} under ${JSON.stringify(written)}`;
    let compiled: ReturnType<typeof compile> | undefined;
    try {
      compiled = compile(written);
    } catch (error) {
      expect(error.message, about('')).toContain('no value fits');
    }
    for (const each of Array.from({ length: 30 }, () => value(written))) {
      const [text, valid] = [write(each), isValid(each)];
      if (isRounded(text) && JSON.stringify(written).includes('multipleOf')) continue;
      counts[valid ? 'valid' : 'invalid']++;
      if (valid && !compiled?.matches(text)) expect.fail(`the grammar refuses ${about(text)}`);
      if (compiled && compiled.passes(text) !== valid) expect.fail(`Ajv says ${valid} of ${about(text)}`);
    }
    // An object that requires itself has no end.
    if (!compiled || JSON.stringify(written).includes('$ref')) continue;
    if (JSON.stringify(written).includes('duration')) continue;
    for (const text of Array.from({ length: 5 }, () => wander(compiled, random)).filter((text) => !isRounded(text))) {
      const passes = compiled.passes(text);
      counts[passes ? 'walked' : 'leftToCheck']++;
      if (passes !== isValid(JSON.parse(text))) expect.fail(`Ajv says ${!passes} of ${about(text)}`);
    }
  }
  if (process.env.HEXLING_TEST_SCHEMAS) console.log(counts);
  expect(Math.min(counts.valid, counts.invalid)).toBeGreaterThan(8 * SCHEMAS);
  expect(counts.walked).toBeGreaterThan(5 * counts.leftToCheck);
}, 600_000);

it.each([...FORMATS.keys()].filter((format) => newAjv().formats[format]))('writes only a valid %s', (format) => {
  const schema = { type: 'string', format };
  const [compiled, isValid, random] = [compile(schema), newAjv().compile(schema), new SeededRandom(format)];
  const texts = Array.from({ length: 20 }, () => JSON.parse(wander(compiled, random)));
  const asInRfc = (text: string) => (format === 'duration' ? text.replace(/^-|\.\d+/g, '') : text);
  expect(texts.filter((text) => !isValid(asInRfc(text)))).toEqual([]);
});
