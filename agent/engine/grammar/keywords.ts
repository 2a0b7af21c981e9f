/** The keywords of JSON Schema that are followed, and what can be said of schemas without a grammar. */
import { isDeepStrictEqual } from 'node:util';
import { isRecord } from '../../util/values.js';
import type { Bounds } from './numbers.js';

const TYPES = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'] as const;
export type JsonType = (typeof TYPES)[number];

/** Its own keywords are checked. The schemas inside it are not yet. */
export interface Schema extends Bounds {
  readonly type?: JsonType | JsonType[];
  readonly enum?: unknown[];
  readonly const?: unknown;
  readonly $ref?: string;
  readonly anyOf?: unknown[];
  readonly oneOf?: unknown[];
  readonly allOf?: unknown[];
  readonly properties?: Record<string, unknown>;
  readonly required?: string[];
  readonly additionalProperties?: unknown;
  readonly items?: unknown;
  readonly prefixItems?: unknown[];
  readonly minItems?: number;
  readonly maxItems?: number;
  readonly minLength?: number;
  readonly maxLength?: number;
  readonly pattern?: string;
  readonly format?: string;
}

type Kind = readonly [description: string, accepts: (value: unknown) => boolean];

const isText = (value: unknown): boolean => typeof value === 'string';
const TEXT: Kind = ['text', isText];
const NUMBER: Kind = ['a number', Number.isFinite];
const COUNT: Kind = ['a whole number', (value) => Number.isSafeInteger(value) && (value as number) >= 0];
const LIST: Kind = ['a list that is not empty', (value) => Array.isArray(value) && value.length > 0];
const SCHEMA: Kind = ['a schema', (value) => isRecord(value) || typeof value === 'boolean'];

const KEYWORDS: Record<keyof Schema, Kind> = {
  type: [`among ${TYPES.join(', ')}`, (value) => [value].flat().every((type) => TYPES.includes(type as JsonType))],
  enum: LIST,
  const: ['a value', () => true],
  $ref: TEXT,
  anyOf: LIST,
  oneOf: LIST,
  allOf: LIST,
  properties: ['an object', isRecord],
  required: ['a list of names', (value) => Array.isArray(value) && value.every(isText)],
  additionalProperties: SCHEMA,
  items: SCHEMA,
  prefixItems: LIST,
  minItems: COUNT,
  maxItems: COUNT,
  minLength: COUNT,
  maxLength: COUNT,
  pattern: TEXT,
  format: TEXT,
  minimum: NUMBER,
  maximum: NUMBER,
  exclusiveMinimum: NUMBER,
  exclusiveMaximum: NUMBER,
};

const ANNOTATION =
  /^(\$(schema|id|comment|defs)|definitions|title|description|default|examples?|deprecated|readOnly|writeOnly|discriminator|x-.*)$/;

/** As generators write them, these rule nothing out. */
const HARMLESS: Readonly<Record<string, unknown>> = { uniqueItems: false, propertyNames: { type: 'string' } };

/** OpenAPI's `nullable` and draft 7's tuples, which OpenAI's helper for Zod 3 writes, in the current keywords. */
function modernized({ nullable, ...schema }: Record<string, unknown>): Record<string, unknown> {
  if (nullable === true && schema.type !== undefined) schema.type = [schema.type, 'null'].flat();
  if (!Array.isArray(schema.items) || 'prefixItems' in schema) return schema;
  const { items, additionalItems, ...others } = schema;
  return { ...others, prefixItems: items, items: additionalItems };
}

/** Drops annotations, and also each keyword for which `complain` returns. */
export function readKeywords(written: Record<string, unknown>, complain: (cause: string) => void): Schema {
  const followed = Object.entries(modernized(written)).filter(([keyword, value]) => {
    if (value === undefined || ANNOTATION.test(keyword) || isDeepStrictEqual(HARMLESS[keyword], value)) return false;
    const kind = Object.hasOwn(KEYWORDS, keyword) ? KEYWORDS[keyword as keyof Schema] : undefined;
    if (kind?.[1](value)) return true;
    const name = JSON.stringify(keyword.slice(0, 60));
    complain(kind ? `${name} must be ${kind[0]}` : `the keyword ${name} is not supported`);
    return false;
  });
  return Object.fromEntries(followed);
}

const IMPLYING: readonly [JsonType, RegExp][] = [
  ['object', /properties|required/i],
  ['array', /items/i],
  ['string', /Length|pattern|format/],
  ['number', /imum/],
];

/** Without `type`, an answer takes a type that the other keywords speak of. */
export function typesOf(schema: Schema): readonly JsonType[] {
  if (schema.type !== undefined) return [schema.type].flat();
  const implied = IMPLYING.filter(([, keywords]) => Object.keys(schema).some((keyword) => keywords.test(keyword)));
  return implied.length > 0 ? implied.map(([type]) => type) : TYPES;
}

function commonTypes(one: readonly JsonType[], other: readonly JsonType[]): JsonType[] {
  const allows = (types: readonly JsonType[], type: JsonType): boolean =>
    types.includes(type) || (type === 'integer' && types.includes('number'));
  return TYPES.filter((type) => allows(one, type) && allows(other, type));
}

/** The second of each pair means "all the others", which depends on the first in the same schema. */
const DEPENDENT = [
  ['properties', 'additionalProperties'],
  ['prefixItems', 'items'],
] as const;

/** One schema that demands what both do. `clash` gets a keyword for which there is none; if it returns, `one` has its way. */
export function merge(one: Schema, other: Schema, clash: (keyword: string) => void): Schema {
  for (const [listed, others] of DEPENDENT) {
    const limits = (a: Schema, b: Schema): boolean =>
      (a[others] ?? true) !== true && Object.keys(b[listed] ?? {}).some((key) => !Object.hasOwn(a[listed] ?? {}, key));
    if (limits(one, other) || limits(other, one)) clash(others);
  }
  const merged: Record<string, unknown> = { ...one };
  for (const [keyword, value] of Object.entries(other)) {
    const own = merged[keyword];
    if (own === undefined || isDeepStrictEqual(own, value)) merged[keyword] = value;
    else if (keyword === 'type') merged.type = commonTypes(typesOf(one), typesOf(other));
    else if (keyword === 'required') merged.required = [own, value].flat();
    else if (keyword === 'properties') merged.properties = mergeProperties(one.properties ?? {}, value);
    else if (/^(min|exclusiveMin)/.test(keyword)) merged[keyword] = Math.max(own as number, value);
    else if (/^(max|exclusiveMax)/.test(keyword)) merged[keyword] = Math.min(own as number, value);
    else clash(keyword);
  }
  return merged;
}

function mergeProperties(one: Record<string, unknown>, other: Record<string, unknown>): Record<string, unknown> {
  const shared = Object.keys(one).filter((name) => Object.hasOwn(other, name));
  return { ...one, ...other, ...Object.fromEntries(shared.map((name) => [name, { allOf: [one[name], other[name]] }])) };
}

function listedValues(schema: unknown): unknown[] | undefined {
  if (!isRecord(schema)) return undefined;
  if ('const' in schema) return [schema.const];
  return Array.isArray(schema.enum) ? schema.enum : undefined;
}

function differInValues(one: unknown, other: unknown): boolean {
  const [ones, others] = [listedValues(one), listedValues(other)];
  if (!ones || !others || [...ones, ...others].some((value) => value && typeof value === 'object')) return false;
  const taken = new Set(ones);
  return !others.some((value) => taken.has(value));
}

/** True only if no value fits both: they differ in type, in listed values, or in a required property's. */
export function exclusive(one: Schema, other: Schema): boolean {
  const kinds = ({ type = [...TYPES] }: Schema): string[] => [type].flat().map((t) => (t === 'integer' ? 'number' : t));
  const shared = kinds(one).filter((type) => kinds(other).includes(type));
  if (shared.length === 0 || differInValues(one, other)) return true;
  const tagged = one.required?.some((name) => differInValues(one.properties?.[name], other.properties?.[name]));
  return shared.every((type) => type === 'object') && tagged === true;
}
