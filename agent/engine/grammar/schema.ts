/** A JSON Schema as a graph: its keywords checked, its references followed, and older drafts in today's terms. */
import { unescape as unescapeUri } from 'node:querystring';
import { distance } from 'fastest-levenshtein';
import { HexlingError } from '../../errors.js';
import { unwrapNumber } from '../../util/exact-numbers.js';
import { isRecord } from '../../util/values.js';
import type { Grammar } from './expression.js';
import { FORMATS } from './formats.js';
import type { NumberKeywords } from './numbers.js';
import { type Pattern, parsePattern } from './patterns.js';
import { keyOf, type Value, valueFrom } from './values.js';

export const TYPES = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'] as const;
export type JsonType = (typeof TYPES)[number];

const SCHEMAS = [
  'not',
  'if',
  'then',
  'else',
  'additionalProperties',
  'unevaluatedProperties',
  'propertyNames',
  'items',
  'unevaluatedItems',
  'contains',
] as const;
const LISTS = ['allOf', 'anyOf', 'oneOf', 'prefixItems'] as const;
const COUNTS = [
  'minProperties',
  'maxProperties',
  'minItems',
  'maxItems',
  'minContains',
  'maxContains',
  'minLength',
  'maxLength',
] as const;
const BOUNDS = ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum'] as const;

type Keywords<Names extends readonly string[], T> = { readonly [Name in Names[number]]?: T };

/** `$ref` is one more of `allOf`, and `const` an `enum`. An `anyOf` or `oneOf` stands alone, in `allOf` too. */
export interface Schema
  extends NumberKeywords,
    Keywords<typeof SCHEMAS, Schema>,
    Keywords<typeof LISTS, readonly Schema[]>,
    Keywords<typeof COUNTS, number> {
  readonly type?: readonly JsonType[];
  /** By `keyOf`. */
  readonly enum?: ReadonlyMap<string, Value>;
  readonly properties?: ReadonlyMap<string, Schema>;
  readonly patternProperties?: ReadonlyMap<Pattern, Schema>;
  readonly required?: readonly string[];
  readonly dependentSchemas?: ReadonlyMap<string, Schema>;
  readonly uniqueItems?: boolean;
  readonly pattern?: Pattern;
  readonly format?: Pattern;
}

export interface SchemaOptions {
  /** What to call the schema in a refusal. */
  readonly subject: string;
  /** Passes over a keyword that makes no sense, in place of refusing it. */
  readonly lenient?: boolean;
}

/** The commonest, which need no test of their spelling. */
const ANNOTATIONS = new Set(['description', 'default', 'examples']);
const LONGEST_PATTERN = 4000;
/** In a grammar's steps. */
const COST_OF_SCHEMA = 2;

const isText = (value: unknown): value is string => typeof value === 'string';
const isNames = (value: unknown): value is string[] => Array.isArray(value) && value.every(isText);
const quoted = (text: string): string => JSON.stringify(text.slice(0, 60));
const formats = new Map<string, Pattern>();

function formatOf(name: string): Pattern | undefined {
  const source = FORMATS.get(name);
  if (source && !formats.has(name)) formats.set(name, { ...(parsePattern(source) as Pattern), source: name });
  return formats.get(name);
}

/** OpenAPI's `nullable`, draft 4's exclusive bounds, and draft 7's tuples and dependencies. */
function modernized({ nullable, ...schema }: Record<string, unknown>): Record<string, unknown> {
  if (nullable === true && schema.type !== undefined) schema.type = [schema.type, 'null'].flat();
  for (const [bound, exclusive] of [
    ['minimum', 'exclusiveMinimum'],
    ['maximum', 'exclusiveMaximum'],
  ]) {
    if (typeof schema[exclusive] === 'boolean') schema[exclusive] = schema[exclusive] ? schema[bound] : undefined;
  }
  if (!Array.isArray(schema.items) || 'prefixItems' in schema) return schema;
  return { ...schema, prefixItems: schema.items, items: schema.additionalItems };
}

/** Those that apply to the value itself. */
function inPlace(schema: Schema): Schema[] {
  const { allOf = [], anyOf = [], oneOf = [], dependentSchemas = new Map() } = schema;
  const single = [schema.not, schema.if, schema.then, schema.else].filter((each) => each !== undefined);
  return [...allOf, ...anyOf, ...oneOf, ...dependentSchemas.values(), ...single];
}

export function refuseSchema(subject: string, path: string, cause: string): never {
  const where = `${subject} at ${JSON.stringify(path.slice(-120))}`;
  throw new HexlingError('invalid_request', `${where}: ${cause}; change or remove it`);
}

/** A keyword's reader gives what it adds to the schema, or else what its value must be. */
type Reader = (this: SchemaReader, value: unknown, path: string, keyword: string) => Schema | string;

function each(keywords: readonly string[], reader: Reader): [string, Reader][] {
  return keywords.map((keyword) => [keyword, reader]);
}

function numberIn(value: unknown): number | bigint | undefined {
  return Number.isFinite(value) ? (value as number) : unwrapNumber(value);
}

function listing(values: unknown[]): Schema {
  return { enum: new Map(values.map(valueFrom).map((value) => [keyOf(value), value])) };
}

const READERS = new Map<string, Reader>([
  ...each(SCHEMAS, function (value, path, keyword) {
    return { [keyword]: this.read(value, path) };
  }),
  ...each(LISTS, function (value, path, keyword) {
    if (!Array.isArray(value)) return 'a list';
    const own = { [keyword]: value.map((item, index) => this.read(item, `${path}/${index}`)) };
    return keyword === 'anyOf' || keyword === 'oneOf' ? { allOf: [own] } : own;
  }),
  ...each(COUNTS, (value, _, keyword) => {
    const count = Number(numberIn(value));
    return Number.isInteger(count) && count >= 0 ? { [keyword]: count } : 'a whole number';
  }),
  ...each(BOUNDS, (value, _, keyword) => (numberIn(value) === undefined ? 'a number' : { [keyword]: numberIn(value) })),
  ...each(['properties'], function (value, path) {
    return isRecord(value) ? { properties: this.readEach(value, path) } : 'an object';
  }),
  ...each(['patternProperties'], function (value, path) {
    if (!isRecord(value)) return 'an object';
    const entries = [...this.readEach(value, path)].map(([source, schema]) => [this.pattern(source), schema] as const);
    const usable = entries.every(([pattern]) => pattern);
    return usable ? { patternProperties: new Map(entries as [Pattern, Schema][]) } : 'keyed by regular expressions';
  }),
  ...each(['dependentSchemas', 'dependentRequired', 'dependencies'], function (value, path) {
    if (!isRecord(value)) return 'an object';
    const schemas = Object.entries(value).map(([name, needs]) => [name, isNames(needs) ? { required: needs } : needs]);
    return { allOf: [{ dependentSchemas: this.readEach(Object.fromEntries(schemas), path) }] };
  }),
  ...each(['$ref', '$dynamicRef', '$recursiveRef'], function (value) {
    const target = isText(value) ? this.find(value) : undefined;
    if (target !== undefined) return { allOf: [this.read(target, value as string)] };
    return `a place in this schema, but ${quoted(`${value}`)} points to nothing`;
  }),
  ...each(['pattern'], function (value) {
    const pattern = isText(value) && this.pattern(value);
    return pattern ? { pattern } : `a regular expression of at most ${LONGEST_PATTERN} characters`;
  }),
  ...Object.entries<Reader>({
    type(value) {
      // Google's libraries write them in capitals.
      const type = [value].flat().map((name) => `${name}`.toLowerCase() as JsonType);
      return type.every((name) => TYPES.includes(name)) ? { type } : `among ${TYPES.join(', ')}`;
    },
    enum: (value) => (Array.isArray(value) && value.length > 0 ? listing(value) : 'a list that is not empty'),
    const: (value) => ({ allOf: [listing([value])] }),
    required: (value) => (isNames(value) ? { required: value } : 'a list of names'),
    multipleOf: (value) => (Number(numberIn(value)) > 0 ? { multipleOf: numberIn(value) } : 'above 0'),
    uniqueItems: (value) => (typeof value === 'boolean' ? { uniqueItems: value } : 'true or false'),
    format: (value) => (isText(value) ? { ...(FORMATS.has(value) && { format: formatOf(value) }) } : 'text'),
  }),
]);

/** Unknown keywords are annotations, but one that is nearly a long keyword is a slip that would go unnoticed. */
function misspelt(word: string): string | undefined {
  if (!/^[a-zA-Z]{7,24}$/.test(word)) return undefined;
  return [...READERS.keys()].find(
    (keyword) => keyword.length >= 8 && distance(keyword, word) <= (word.length >> 3) + 1,
  );
}

class SchemaReader {
  private readonly known = new Map<unknown, Schema>([
    [true, {}],
    [false, { type: [] }],
  ]);
  private readonly paths = new Map<Schema, string>();
  private readonly patterns = new Map<string, Pattern | undefined>();

  constructor(
    private readonly grammar: Grammar,
    private readonly root: unknown,
    private readonly options: SchemaOptions,
  ) {}

  read(written: unknown, path: string): Schema {
    const known = this.known.get(written);
    if (known) return known;
    const schema: { allOf?: readonly Schema[] } = {};
    if (!isRecord(written)) {
      this.complain(path, 'a schema must be an object');
      return schema;
    }
    this.known.set(written, schema);
    this.paths.set(schema, path);
    this.grammar.spend(COST_OF_SCHEMA);
    for (const [keyword, value] of Object.entries(modernized(written))) {
      if (value === undefined || (value === null && keyword !== 'const')) continue;
      this.grammar.spend(Array.isArray(value) ? 1 + value.length : 1);
      const read = READERS.get(keyword)?.call(this, value, `${path}/${keyword}`, keyword);
      const meant = read === undefined && !this.options.lenient && !ANNOTATIONS.has(keyword) && misspelt(keyword);
      if (meant) this.complain(path, `${quoted(keyword)} is no keyword, but "${meant}" is`);
      else if (isText(read)) this.complain(path, `"${keyword}" must be ${read}`);
      else Object.assign(schema, read, read?.allOf && { allOf: [...(schema.allOf ?? []), ...read.allOf] });
    }
    return schema;
  }

  readEach(written: Record<string, unknown>, path: string): Map<string, Schema> {
    this.grammar.spend(Object.keys(written).length);
    return new Map(Object.entries(written).map(([name, schema]) => [name, this.read(schema, `${path}/${name}`)]));
  }

  pattern(source: string): Pattern | undefined {
    if (!this.patterns.has(source) && source.length <= LONGEST_PATTERN) {
      this.grammar.spend(2 * source.length);
      this.patterns.set(source, parsePattern(source));
    }
    return this.patterns.get(source);
  }

  /** By a JSON pointer, or by the `$anchor` or `$id` of the root or of a definition. */
  find(reference: string): unknown {
    const root = Object(this.root);
    const [start, ...steps] = reference.split('/');
    if (start !== '#') {
      const named = [root, ...Object.values({ ...root.definitions, ...root.$defs })].filter(isRecord);
      this.grammar.spend(named.length / 4);
      return named.find((each) => [each.$id, `#${each.$anchor ?? each.$dynamicAnchor}`].includes(reference));
    }
    return steps.reduce((target, step) => {
      const key = unescapeUri(step).replaceAll('~1', '/').replaceAll('~0', '~');
      return Object.hasOwn(Object(target), key) ? target[key] : undefined;
    }, root);
  }

  /** No check of such a schema would end. */
  refuseLoops(): void {
    const finished = new Map<Schema, boolean>();
    const visit = (schema: Schema): void => {
      if (finished.get(schema)) return;
      const path = this.paths.get(schema) ?? '#';
      if (finished.has(schema)) refuseSchema(this.options.subject, path, 'a "$ref" leads back to itself');
      finished.set(schema, false);
      inPlace(schema).forEach(visit);
      finished.set(schema, true);
    };
    for (const schema of this.paths.keys()) visit(schema);
  }

  private complain(path: string, cause: string): void {
    if (!this.options.lenient) refuseSchema(this.options.subject, path, cause);
  }
}

/** It is charged to the grammar's allowance of work. */
export function readSchema(grammar: Grammar, written: unknown, options: SchemaOptions): Schema {
  const reader = new SchemaReader(grammar, written, options);
  const schema = reader.read(written, '#');
  reader.refuseLoops();
  return schema;
}

/** The schemas and all that they include, less those that only include others. */
export function partsOf(schemas: readonly Schema[]): Schema[] {
  const all = new Set(schemas);
  for (const { allOf = [] } of all) for (const part of allOf) all.add(part);
  return [...all].filter((part) => Object.keys(part).some((keyword) => keyword !== 'allOf'));
}
