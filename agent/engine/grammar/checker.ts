/** Checks a finished value against every keyword, those that a grammar cannot follow included. */
import { decimalOf, isMultiple, ONE } from './decimal.js';
import type { Grammar } from './expression.js';
import { isInRange, rangeOf } from './numbers.js';
import { PatternMatcher } from './patterns.js';
import { type JsonType, partsOf, type Schema } from './schema.js';
import { keyOf, Numeral, type Value } from './values.js';

export interface Fault {
  /** A JSON pointer into the value. */
  readonly path: string;
  readonly keyword: keyof Schema;
}

/** The keys or indexes that a schema has looked at, if the value fits. */
type Verdict = Fault | Set<string | number>;

const NUMBER_KEYWORDS = ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf'] as const;

function hasType(value: Value, type: JsonType): boolean {
  if (value instanceof Numeral) {
    return type === 'number' || (type === 'integer' && isMultiple(decimalOf(value.text), ONE));
  }
  if (value instanceof Map) return type === 'object';
  return type === (value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value);
}

function faultIn(keyword: keyof Schema | false | undefined): Fault | undefined {
  return keyword ? { path: '', keyword } : undefined;
}

function countFault(schema: Schema, noun: 'Length' | 'Items' | 'Properties', count: number): Fault | undefined {
  const [min, max] = [`min${noun}`, `max${noun}`] as const;
  return faultIn((count < (schema[min] ?? 0) && min) || (count > (schema[max] ?? Infinity) && max));
}

export class Checker {
  private readonly patterns: PatternMatcher;
  /** Or alternatives that share a recursive part would take exponential time. */
  private readonly verdicts = new Map<Schema, Map<Value, Verdict>>();

  constructor(private readonly grammar: Grammar) {
    this.patterns = new PatternMatcher(grammar);
  }

  faultOf(schema: Schema, value: Value): Fault | undefined {
    const verdict = this.judge(schema, value);
    return verdict instanceof Set ? undefined : verdict;
  }

  fits(schema: Schema, value: Value): boolean {
    return this.judge(schema, value) instanceof Set;
  }

  /** Those of a schema's own keywords that apply to a property. */
  schemasOf({ properties, patternProperties, additionalProperties }: Schema, key: string): Schema[] {
    const matching = [...(patternProperties ?? [])].filter(([pattern]) => this.patterns.matches(pattern, key));
    const named = [properties?.get(key) ?? [], matching.map(([, schema]) => schema)].flat();
    return named.length === 0 && additionalProperties ? [additionalProperties] : named;
  }

  /** Whether an object could have this entry, whatever its others. */
  allowsEntry(schema: Schema, key: string, value: Value): boolean {
    return partsOf([schema]).every((part) => {
      this.grammar.spend(1);
      const options = part.anyOf ?? part.oneOf;
      if (!options) return this.schemasOf(part, key).every((each) => this.fits(each, value));
      const listing = options.filter((option) => partsOf([option]).some(({ properties }) => properties?.has(key)));
      return (listing.length > 0 ? listing : options).some((option) => this.allowsEntry(option, key, value));
    });
  }

  private judge(schema: Schema, value: Value): Verdict {
    const known = this.verdicts.get(schema) ?? new Map<Value, Verdict>();
    this.verdicts.set(schema, known);
    let verdict = known.get(value);
    if (!verdict) {
      this.grammar.spend(0.5);
      const seen = new Set<string | number>();
      verdict = this.combined(schema, value, seen) ?? this.own(schema, value, seen) ?? seen;
      known.set(value, verdict);
    }
    return verdict;
  }

  private combined(schema: Schema, value: Value, seen: Set<string | number>): Fault | undefined {
    const apply = (part: Schema): Fault | undefined => {
      const verdict = this.judge(part, value);
      if (!(verdict instanceof Set)) return verdict;
      for (const key of verdict) seen.add(key);
      return undefined;
    };
    const { allOf = [], anyOf, oneOf, not, dependentSchemas = [] } = schema;
    const branch = schema.if && (apply(schema.if) ? schema.else : schema.then);
    const dependent = [...dependentSchemas].flatMap(([key, part]) =>
      value instanceof Map && value.has(key) ? part : [],
    );
    const fault = [...allOf, ...dependent, ...(branch ? [branch] : [])].map(apply).find(Boolean);
    if (fault) return fault;
    const faults = (anyOf ?? oneOf)?.map(apply);
    const fitting = faults?.filter((each) => !each).length;
    // The alternative that got furthest says most.
    const deepest = faults?.find((each) => each?.path || (each?.keyword !== 'type' && each?.keyword !== 'enum'));
    if (fitting === 0) return deepest ?? faultIn(anyOf ? 'anyOf' : 'oneOf');
    return faultIn((oneOf && fitting !== 1 && 'oneOf') || (not && this.fits(not, value) && 'not'));
  }

  private own(schema: Schema, value: Value, seen: Set<string | number>): Fault | undefined {
    if (schema.type?.some((type) => hasType(value, type)) === false) return faultIn('type');
    if (schema.enum?.has(keyOf(value)) === false) return faultIn('enum');
    if (value instanceof Map) return this.inObject(schema, value, seen);
    if (Array.isArray(value)) return this.inArray(schema, value, seen);
    if (value instanceof Numeral) {
      const breaks = (keyword: (typeof NUMBER_KEYWORDS)[number]): boolean =>
        keyword in schema && !isInRange(decimalOf(value.text), rangeOf([{ [keyword]: schema[keyword] }], false));
      return faultIn(NUMBER_KEYWORDS.find(breaks));
    }
    if (typeof value !== 'string') return undefined;
    const breaks = (keyword: 'pattern' | 'format'): boolean =>
      schema[keyword] !== undefined && !this.patterns.matches(schema[keyword], value);
    return countFault(schema, 'Length', [...value].length) ?? faultIn((['pattern', 'format'] as const).find(breaks));
  }

  private inObject(schema: Schema, value: Map<string, Value>, seen: Set<string | number>): Fault | undefined {
    const { required = [], propertyNames, unevaluatedProperties } = schema;
    if (!required.every((key) => value.has(key))) return faultIn('required');
    if (propertyNames && ![...value.keys()].every((key) => this.fits(propertyNames, key))) {
      return faultIn('propertyNames');
    }
    const fault = this.inItems(value, (key) => this.schemasOf(schema, key), unevaluatedProperties, seen);
    return fault ?? countFault(schema, 'Properties', value.size);
  }

  private inArray(schema: Schema, value: Value[], seen: Set<string | number>): Fault | undefined {
    const { prefixItems, items, contains, minContains = 1, maxContains = Infinity } = schema;
    if (schema.uniqueItems && new Set(value.map(keyOf)).size < value.length) return faultIn('uniqueItems');
    const found = contains ? [...value.keys()].filter((index) => this.fits(contains, value[index])) : undefined;
    if (found && (found.length < minContains || found.length > maxContains)) return faultIn('contains');
    for (const index of found ?? []) seen.add(index);
    const schemasAt = (index: number): Schema[] => [prefixItems?.[index] ?? items ?? []].flat();
    const fault = this.inItems(value.entries(), schemasAt, schema.unevaluatedItems, seen);
    return fault ?? countFault(schema, 'Items', value.length);
  }

  private inItems<Key extends string | number>(
    entries: Iterable<[Key, Value]>,
    schemasAt: (key: Key) => Schema[],
    unevaluated: Schema | undefined,
    seen: Set<string | number>,
  ): Fault | undefined {
    for (const [key, item] of entries) {
      const schemas = schemasAt(key);
      if (schemas.length === 0 && unevaluated && !seen.has(key)) schemas.push(unevaluated);
      if (schemas.length > 0) seen.add(key);
      const fault = schemas.map((schema) => this.faultOf(schema, item)).find(Boolean);
      if (fault) return { ...fault, path: `/${key}${fault.path}` };
    }
    return undefined;
  }
}
