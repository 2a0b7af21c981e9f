// Varied JSON Schemas, and an independent validator.
import Ajv from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';

const ajv = addFormats(new Ajv({ strict: false, strictNumbers: false, logger: false }));
// With ISO 8601's sign and fraction of a second, which pydantic writes.
const rfcDuration = ajv.formats.duration as RegExp;
ajv.addFormat('duration', (text) => rfcDuration.test(text.replace(/^-|\.\d+(?=S)/g, '')));

/** What is wrong with the text, or undefined. */
export function faultOf(schema: object, text: string): string | undefined {
  const check = ajv.compile(schema);
  return check(JSON.parse(text)) ? undefined : `${ajv.errorsText(check.errors)} in ${text}`;
}

export const objectOf = (properties: Record<string, unknown>, required = Object.keys(properties)) => ({
  type: 'object',
  properties,
  required,
  additionalProperties: false,
});

const word = { type: 'string', minLength: 1, maxLength: 8 };

export const SCHEMAS: Record<string, object> = {
  person: objectOf({ name: word, age: { type: 'integer', minimum: 3, maximum: 120 }, member: { type: 'boolean' } }),
  optional: objectOf({ a: { type: 'null' }, b: word, c: { type: 'integer' }, 'd"\n': { const: 1 } }, ['c']),
  bounded: {
    type: 'array',
    items: { type: 'number', exclusiveMinimum: -0.5, maximum: 2.25 },
    minItems: 1,
    maxItems: 3,
  },
  number: { type: 'number' },
  negative: { type: 'integer', exclusiveMaximum: -17, minimum: -1203.5 },
  listed: { enum: ['red', 'grün', '🔥"', 7, null, { a: [1] }] },
  filtered: { type: 'string', enum: ['a', 'b', 'long', 3], maxLength: 2 },
  nullable: objectOf({ note: { type: ['string', 'null'], maxLength: 5 } }),
  pattern: { type: 'string', pattern: '^[A-Z]{2}-\\d{2,4}(x|["\\\\\\n]|[^\\x00-\\xff])$' },
  unanchored: { type: 'string', pattern: 'a.\\S', minLength: 5, maxLength: 7 },
  when: objectOf({ day: { type: 'string', format: 'date' }, at: { type: 'string', format: 'date-time' } }),
  address: {
    anyOf: ['ipv4', 'uuid', 'email', 'hostname', 'time'].map((format) => ({ type: 'string', format, maxLength: 40 })),
  },
  link: { type: 'string', format: 'uri', maxLength: 30 },
  tuple: { type: 'array', prefixItems: [{ const: 'x' }, { type: 'boolean' }], items: false, minItems: 1 },
  tagged: {
    oneOf: [objectOf({ kind: { const: 'on' }, level: { enum: [1, 2] } }), objectOf({ kind: { const: 'off' } })],
  },
  combined: {
    $defs: { base: { type: 'object', properties: { id: { type: 'integer', minimum: 5 } }, required: ['id'] } },
    allOf: [{ $ref: '#/$defs/base' }, { properties: { id: { maximum: 9 }, tag: word }, required: ['tag'] }],
  },
  chain: objectOf({ n: { anyOf: [{ $ref: '#' }, { type: ['null', 'boolean'] }] } }),
  shared: { $defs: { 'a/b': word }, type: 'array', items: { $ref: '#/$defs/a~1b', description: 'x' }, maxItems: 2 },
  either: { properties: { a: { const: 1 }, b: { const: 2 } }, anyOf: [{ required: ['a'] }, { required: ['b'] }] },
  unlisted: {
    type: 'object',
    required: ['n'],
    maxProperties: 3,
    propertyNames: { maxLength: 2 },
    additionalProperties: { type: 'integer', minimum: 0, maximum: 9 },
  },
};
