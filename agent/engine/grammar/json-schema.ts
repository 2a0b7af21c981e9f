/** Turns a JSON Schema into an expression. All that it matches is valid; not all that is valid matches. */
import { unescape as unescapeUri } from 'node:querystring';
import { HexlingError } from '../../errors.js';
import { isRecord } from '../../util/values.js';
import { ANY_CHARACTER, bare, inJsonString } from './characters.js';
import { type Expression, type Grammar, NOTHING, tooComplex } from './expression.js';
import { JsonSyntax, type Member } from './json-syntax.js';
import { exclusive, type JsonType, merge, readKeywords, type Schema, typesOf } from './keywords.js';
import { NUMBER_LIMITS, numberFits, someNumberFits } from './numbers.js';
import { FORMATS, patternExpression } from './patterns.js';

export interface SchemaOptions {
  /** What to call the schema in a refusal. */
  readonly subject: string;
  /** Passes over what cannot be followed, in place of refusing it. */
  readonly lenient?: boolean;
}

export interface Property extends Member {
  readonly name: string;
}

interface Place {
  readonly path: string;
  /** The references that led here with no object or array between. */
  readonly references: readonly string[];
  /** If set, a string has no quotes and this text ends it. */
  readonly bareUntil?: string;
}

class SchemaRefusal extends HexlingError {}

const ROOT: Place = { path: '#', references: [] };
const MOST_DEPTH = 100;
const LONGEST_PATTERN = 2000;
/** In a grammar's steps, so that a schema that makes few expressions still runs out of them. */
const COST_OF_SCHEMA = 10;
const CHARACTERS_PER_STEP = 32;

export class SchemaCompiler {
  private readonly json: JsonSyntax;
  private readonly referenced = new Map<string, Expression>();
  private depth = 0;
  /** Where bounds allow a number, but none that an answer can spell. */
  private beyondDigits?: Place;

  constructor(
    private readonly grammar: Grammar,
    private readonly root: unknown,
    private readonly options: SchemaOptions,
  ) {
    this.json = JsonSyntax.of(grammar);
  }

  compile(): Expression {
    const expression = this.value(this.root, ROOT);
    return expression === NOTHING ? this.refuseAsImpossible() : expression;
  }

  /** The root's properties one by one, for a format that does not write them as a JSON object. */
  properties(bareUntil?: string): Property[] {
    const schema = this.flatten(this.root, ROOT);
    const keyword = ['anyOf', 'oneOf', 'enum', 'const'].find((each) => each in schema);
    if (keyword) this.complain(ROOT, `"${keyword}" is not supported here with this model`);
    const properties = this.propertiesOf(schema, ROOT, bareUntil);
    const impossible = properties.some(({ required, expression }) => required && expression === NOTHING);
    return impossible ? this.refuseAsImpossible() : properties;
  }

  private refuseAsImpossible(): never {
    if (!this.beyondDigits) return this.refuse(ROOT, 'no value fits');
    return this.refuse(this.beyondDigits, `${NUMBER_LIMITS}, and none of those is within the bounds`);
  }

  private value(written: unknown, place: Place): Expression {
    if (written === false) return NOTHING;
    try {
      if (++this.depth > MOST_DEPTH) throw tooComplex();
      const { $ref, ...others } = this.keywords(written, place);
      if ($ref !== undefined && Object.keys(others).length === 0 && !place.bareUntil)
        return this.reference($ref, place);
      return this.flat(this.flatten(written, place), place);
    } catch (error) {
      this.passOver(error);
      const { type } = isRecord(written) ? this.keywords(written, place) : {};
      return this.typed({ type }, place);
    } finally {
      this.depth--;
    }
  }

  private keywords(written: unknown, place: Place): Schema {
    if (written === true) return {};
    if (!isRecord(written)) return this.refuse(place, 'a schema must be an object');
    this.grammar.spend(COST_OF_SCHEMA + Object.keys(written).length);
    return readKeywords(written, (cause) => this.complain(place, cause));
  }

  /** Folds `$ref` and `allOf` into the schema. */
  private flatten(written: unknown, place: Place): Schema {
    const { $ref, allOf = [], ...own } = this.keywords(written, place);
    const parts = allOf.map((part, index) => this.flatten(part, { ...place, path: `${place.path}/allOf/${index}` }));
    if ($ref !== undefined) parts.push(this.flatten(...this.follow($ref, place)));
    return parts.reduce((all, part) => this.merged(all, part, place), own);
  }

  private merged(one: Schema, other: Schema, place: Place): Schema {
    this.grammar.spend(JSON.stringify([one, other]).length / CHARACTERS_PER_STEP);
    return merge(one, other, (keyword) =>
      this.complain(place, `schemas that differ in "${keyword}" cannot be combined`),
    );
  }

  private follow(reference: string, place: Place): [unknown, Place] {
    const name = `"$ref" ${JSON.stringify(reference.slice(0, 60))}`;
    if (place.references.includes(reference)) this.refuse(place, `${name} leads back to itself`);
    const [start, ...steps] = reference.split('/');
    let target = start === '#' ? this.root : undefined;
    for (const step of steps) {
      const key = unescapeUri(step).replaceAll('~1', '/').replaceAll('~0', '~');
      target = Object.hasOwn(Object(target), key) ? (target as Record<string, unknown>)[key] : undefined;
    }
    if (target === undefined) this.refuse(place, `${name} points to nothing in this schema`);
    return [target, { ...place, path: reference, references: [...place.references, reference] }];
  }

  private reference(reference: string, place: Place): Expression {
    const target = this.follow(reference, place);
    const known = this.referenced.get(reference);
    if (known) return known;
    let expression = this.json.any;
    this.referenced.set(
      reference,
      this.grammar.later(() => expression),
    );
    expression = this.value(...target);
    this.referenced.set(reference, expression);
    return expression;
  }

  private flat(schema: Schema, place: Place): Expression {
    const { grammar } = this;
    const keyword = (['anyOf', 'oneOf'] as const).find((each) => schema[each]);
    if (keyword) return this.alternatives(schema, keyword, place);
    const { enum: listed, const: only, ...others } = schema;
    if (!listed && only === undefined) return this.typed(schema, place);

    let values = only === undefined ? (listed ?? []) : [only];
    const limits = [others, ...(listed && only !== undefined ? [{ enum: listed }] : [])];
    for (const limit of limits.filter((each) => Object.keys(each).length > 0)) {
      const allowed = this.flat(limit, { ...place, bareUntil: undefined });
      // A listed number is spelled as it is, so the limits on digits do not apply.
      const fits = (value: unknown): boolean =>
        typeof value === 'number' && limit === others
          ? typesOf(others).some((type) => (type === 'number' || type === 'integer') && numberFits(value, others, type))
          : grammar.matches(allowed, JSON.stringify(value));
      values = values.filter(fits);
    }
    const spell = (value: unknown): string =>
      place.bareUntil && typeof value === 'string' ? value : JSON.stringify(value);
    return grammar.choice(values.map((value) => grammar.text(spell(value))));
  }

  private alternatives(schema: Schema, keyword: 'anyOf' | 'oneOf', place: Place): Expression {
    const { [keyword]: written = [], ...shared } = schema;
    const at = (index: number): Place => ({ ...place, path: `${place.path}/${keyword}/${index}` });
    const whole = (index: number): Schema => this.merged(shared, this.flatten(written[index], at(index)), place);
    if (keyword === 'oneOf' && !this.options.lenient) {
      const all = written.map((_, index) => whole(index));
      this.grammar.spend((all.length * JSON.stringify(all).length) / CHARACTERS_PER_STEP);
      if (!all.every((one, index) => all.slice(0, index).every((other) => exclusive(one, other)))) {
        this.refuse(place, '"oneOf" is supported only where its schemas differ in type or in a constant (try "anyOf")');
      }
    }
    const alone = Object.keys(shared).length === 0;
    return this.grammar.choice(written.map((each, index) => this.value(alone ? each : whole(index), at(index))));
  }

  private typed(schema: Schema, place: Place): Expression {
    return this.grammar.choice([...new Set(typesOf(schema))].map((type) => this.ofType(type, schema, place)));
  }

  private ofType(type: JsonType, schema: Schema, place: Place): Expression {
    const { grammar, json } = this;
    const inner = (written: unknown, step: string): Expression =>
      written === undefined ? json.any : this.value(written, { path: `${place.path}/${step}`, references: [] });
    switch (type) {
      case 'null':
        return grammar.text('null');
      case 'boolean':
        return grammar.choice([grammar.text('true'), grammar.text('false')]);
      case 'string':
        return this.string(schema, place);
      case 'array': {
        const leading = (schema.prefixItems ?? []).map((item, index) => inner(item, `prefixItems/${index}`));
        return json.array(leading, inner(schema.items, 'items'), schema.minItems, schema.maxItems);
      }
      case 'object': {
        if (!schema.properties && !schema.required?.length) {
          return json.map(inner(schema.additionalProperties, 'additionalProperties'));
        }
        const properties = this.propertiesOf(schema, place);
        return json.object(properties.map((each) => ({ ...each, expression: json.entry(each.name, each.expression) })));
      }
      default: {
        const expression = json.number(schema, type);
        if (expression === NOTHING && someNumberFits(schema, type)) this.beyondDigits ??= place;
        return expression;
      }
    }
  }

  private propertiesOf(schema: Schema, { path }: Place, bareUntil?: string): Property[] {
    const { properties = {}, additionalProperties = true } = schema;
    const required = new Set(schema.required);
    return [...new Set([...Object.keys(properties), ...required])].map((name) => {
      const written = Object.hasOwn(properties, name) ? properties[name] : additionalProperties;
      const expression = this.value(written, { path: `${path}/properties/${name}`, references: [], bareUntil });
      return { name, expression, required: required.has(name) };
    });
  }

  private string({ minLength = 0, maxLength = Infinity, pattern, format }: Schema, place: Place): Expression {
    const { grammar } = this;
    const spell = place.bareUntil ? bare : inJsonString;
    const character = place.bareUntil ? bare(grammar, ANY_CHARACTER) : this.json.character;
    const limits: Expression[] = [];
    const match = (source: string): void => {
      try {
        if (source.length > LONGEST_PATTERN) this.refuse(place, `"pattern" has over ${LONGEST_PATTERN} characters`);
        limits.push(patternExpression(grammar, source, spell, (cause) => this.refuse(place, `"pattern" ${cause}`)));
      } catch (error) {
        this.passOver(error);
      }
    };
    if (pattern !== undefined) {
      grammar.spend(Math.min(pattern.length, LONGEST_PATTERN));
      match(pattern);
    }
    if (format !== undefined) {
      const source = FORMATS.get(format);
      if (source) match(source);
      else this.complain(place, `the "format" ${JSON.stringify(format.slice(0, 60))} is not supported`);
    }
    if (minLength > 0 || maxLength < Infinity) limits.push(grammar.repeat(character, minLength, maxLength));
    if (limits.length === 0) return place.bareUntil ? grammar.without(place.bareUntil) : this.json.string;
    const text = limits.reduce((all, limit) => grammar.both(all, limit));
    return place.bareUntil ? text : grammar.sequence('"', text, '"');
  }

  private complain(place: Place, cause: string): void {
    if (!this.options.lenient) this.refuse(place, cause);
  }

  private passOver(error: unknown): void {
    if (!this.options.lenient || !(error instanceof SchemaRefusal)) throw error;
  }

  private refuse({ path }: Place, cause: string): never {
    const where = `${this.options.subject} at ${JSON.stringify(path.slice(-120))}`;
    throw new SchemaRefusal('invalid_request', `${where}: ${cause}; change or remove it`);
  }
}
