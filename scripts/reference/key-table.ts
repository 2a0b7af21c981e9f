/** A table of a schema's keys. Names, ranges and defaults come from the schema, and the last column from meanings.yaml. */
import type { z } from 'zod';
import { code, either, table } from './markdown.js';

export type JsonSchema = z.core.JSONSchema.BaseSchema;

/** By dotted key, or by several keys with commas between them, which then share a row. In the order of the rows. */
export type Meanings = Readonly<Record<string, string>>;

export interface KeyTableOptions {
  /** False for messages that only devices write, whose ranges nobody has to keep to. */
  readonly hasValues?: boolean;
  readonly flagOf?: (key: string) => string | undefined;
}

/** Maximums from here up are those of a number's type, and no limit of ours. */
const UNBOUNDED = 2 ** 31 - 1;

function variantsOf(schema: JsonSchema): JsonSchema[] {
  const variants = schema.anyOf ?? schema.oneOf;
  return variants ? variants.flatMap(variantsOf) : [schema];
}

/** Each key with the forms that it takes. An object is opened unless `described` names it. */
function keysOf(schema: JsonSchema, described: ReadonlySet<string>, prefix = ''): [string, JsonSchema][] {
  const properties = variantsOf(schema).flatMap(({ properties = {} }) => Object.entries(properties));
  return (properties as [string, JsonSchema][]).flatMap(([name, inner]): [string, JsonSchema][] => {
    const key = prefix + name;
    const below = described.has(key) ? [] : keysOf(inner, described, `${key}.`);
    return below.length > 0 ? below : [[key, inner]];
  });
}

const numeral = (value: number): string => value.toLocaleString('en-US');

function rangeOf({ type, minimum, exclusiveMinimum, maximum = UNBOUNDED }: JsonSchema): string {
  if (typeof exclusiveMinimum === 'number') return `above ${numeral(exclusiveMinimum)}`;
  if (minimum === undefined || minimum <= -UNBOUNDED) return type === 'integer' ? 'integer' : 'number';
  if (minimum === maximum) return numeral(minimum);
  return maximum >= UNBOUNDED ? `${numeral(minimum)} or more` : `${numeral(minimum)} to ${numeral(maximum)}`;
}

function formsOf(schema: JsonSchema): string[] {
  if (schema.const !== undefined) return [code(schema.const)];
  if (schema.enum) return schema.enum.map(code);
  if (schema.type === 'integer' || schema.type === 'number') return [rangeOf(schema)];
  if (schema.type === 'array') return [schema.maxItems ? `up to ${numeral(schema.maxItems)} items` : 'list'];
  if (schema.type === 'string') return ['text'];
  return [schema.type ?? []].flat();
}

function describeValue(schemas: readonly JsonSchema[]): string {
  const forms = either([...new Set(schemas.flatMap(variantsOf).flatMap(formsOf))]);
  const preset = schemas.find((schema) => schema.default !== undefined)?.default;
  if (preset === undefined || typeof preset === 'object') return forms;
  return `${forms}; default ${typeof preset === 'number' ? numeral(preset) : code(preset)}`;
}

/** Throws unless `meanings` covers exactly the schema's keys. */
export function keyTable(
  schema: JsonSchema,
  meanings: Meanings,
  { hasValues = true, flagOf }: KeyTableOptions = {},
): string {
  const rows = Object.entries(meanings).map(([keys, meaning]) => ({ keys: keys.split(/,\s*/), meaning }));
  const described = new Set(rows.flatMap(({ keys }) => keys));
  const found = keysOf(schema, described);
  const known = new Set(found.map(([key]) => key));
  const faults = [
    ...[...known].filter((key) => !described.has(key)).map((key) => `add a meaning for "${key}"`),
    ...[...described].filter((key) => !known.has(key)).map((key) => `remove "${key}", which the schema lacks`),
  ];
  if (faults.length > 0)
    throw new Error(`In scripts/reference/meanings.yaml, for ${schema.title}: ${faults.join('; ')}.`);

  const label = (key: string): string => (flagOf?.(key) ? `${code(key)} (${code(flagOf(key))})` : code(key));
  const valueOfKey = (key: string): string =>
    describeValue(found.flatMap(([name, inner]) => (name === key ? [inner] : [])));
  const cells = rows.map(({ keys, meaning }) => {
    const [value, ...others] = new Set(keys.map(valueOfKey));
    return [keys.map(label).join(', '), ...(hasValues ? [others.length > 0 ? '' : value] : []), meaning];
  });
  return table(hasValues ? ['Key', 'Value', 'Meaning'] : ['Key', 'Meaning'], cells);
}
