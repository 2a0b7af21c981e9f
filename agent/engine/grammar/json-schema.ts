/**
 * Turns a schema into an expression that takes every valid value. It leaves out what cannot be followed a character at
 * a time, such as `not`, so a finished value must still pass the `Checker`.
 */
import { ANY_CHARACTER, charactersOf, NEVER_ESCAPED } from './characters.js';
import { Checker } from './checker.js';
import { type Member, ordered, type Size, unordered } from './collections.js';
import { type Expression, type Grammar, NOTHING } from './expression.js';
import type { Notation, Quoting } from './notation.js';
import { numberExpression, rangeOf } from './numbers.js';
import { type Pattern, type Translation, translate } from './patterns.js';
import { type JsonType, partsOf, refuseSchema, type Schema, TYPES } from './schema.js';
import { Numeral, type Value } from './values.js';

/** Where several `anyOf` apply to one value and give more combinations than this, the first is followed alone. */
const MOST_COMBINATIONS = 256;
const PLAIN_RUNS = new RegExp(`([${NEVER_ESCAPED.replace(/[-\]^]/g, '\\$&')}]+)|.`, 'gsu');

const IMPLYING: readonly [JsonType, RegExp][] = [
  ['object', /properties|required/i],
  ['array', /items/i],
  ['string', /Length|pattern$|format/],
  ['number', /imum|multiple/],
];

function optionsOf(part: Schema): readonly Schema[] | undefined {
  return part.anyOf ?? part.oneOf;
}

function sizeOf(parts: readonly Schema[], noun: 'Length' | 'Items' | 'Properties'): Size {
  return {
    min: Math.max(0, ...parts.map((part) => part[`min${noun}`] ?? 0)),
    max: Math.min(...parts.map((part) => part[`max${noun}`] ?? Infinity)),
  };
}

function allows({ type, not }: Schema, wanted: JsonType): boolean {
  if (not && Object.keys(not).length === 0) return false;
  return !type || type.includes(wanted) || (wanted === 'integer' && type.includes('number'));
}

/** Each method takes the parts of a schema, all of which a value must fit. */
export class SchemaCompiler {
  private readonly checker: Checker;
  private readonly ids = new Map<object, number>();
  private readonly known = new Map<string, Expression>();
  /** Those being made, which a recursive schema comes back to. */
  private readonly open = new Set<string>();
  private readonly translations = new Map<string, Translation>();

  constructor(private readonly grammar: Grammar) {
    this.checker = new Checker(grammar);
  }

  compile(schema: Schema, notation: Notation, subject: string): Expression {
    const expression = this.value([schema], notation);
    return expression === NOTHING ? refuseSchema(subject, '#', 'no value fits') : expression;
  }

  private value(schemas: readonly Schema[], notation: Notation): Expression {
    return this.ofParts(partsOf(schemas), notation);
  }

  private ofParts(parts: readonly Schema[], notation: Notation): Expression {
    const { grammar, known, open } = this;
    grammar.spend(parts.length);
    const key = `${this.idOf(notation)}:${parts.map((part) => this.idOf(part)).sort()}`;
    if (open.has(key)) return grammar.later(() => known.get(key) as Expression);
    try {
      open.add(key);
      const expression = known.get(key) ?? this.make(parts, notation);
      known.set(key, expression);
      return expression;
    } finally {
      open.delete(key);
    }
  }

  private make(parts: readonly Schema[], notation: Notation): Expression {
    const { grammar } = this;
    const values = this.listedValues(parts);
    const ended = (expression: Expression, type: string): Expression =>
      type === 'string' ? expression : grammar.sequence(expression, notation.suffix ?? '');
    if (values) return grammar.choice(values.map((value) => ended(this.literal(value, notation), typeof value)));
    const choices = parts.filter(optionsOf);
    if (choices.length > 0) {
      const combinations = choices.reduce((product, part) => product * (optionsOf(part)?.length ?? 1), 1);
      const others = parts.filter((part) =>
        combinations > MOST_COMBINATIONS ? !optionsOf(part) : part !== choices[0],
      );
      const withOption = (option: Schema): Schema[] => [...new Set([...others, ...partsOf([option])])];
      return grammar.choice((optionsOf(choices[0]) ?? []).map((option) => this.ofParts(withOption(option), notation)));
    }
    const allowed = TYPES.filter((type) => parts.every((part) => allows(part, type)));
    const types = allowed.filter((type) => type !== 'integer' || !allowed.includes('number'));
    // Without `type`, any type is valid, but the author meant those that the other keywords speak of.
    const keywords = parts.some(({ type }) => type) ? [] : parts.flatMap(Object.keys);
    const meant = IMPLYING.filter(([, names]) => keywords.some((each) => names.test(each))).map(([type]) => type);
    const ofType = (type: JsonType): Expression => {
      const expression = ended(this.ofType(type, parts, notation), type);
      return meant.length === 0 || meant.includes(type) ? expression : grammar.detour(expression);
    };
    return grammar.choice(types.map(ofType));
  }

  private listedValues(parts: readonly Schema[]): Value[] | undefined {
    const listed = parts.find((part) => part.enum)?.enum;
    return listed && [...listed.values()].filter((value) => parts.every((part) => this.checker.fits(part, value)));
  }

  private ofType(type: JsonType, parts: readonly Schema[], notation: Notation): Expression {
    switch (type) {
      case 'null':
        return notation.words.null;
      case 'boolean':
        return this.grammar.choice([notation.words.true, notation.words.false]);
      case 'string':
        return this.inEach(notation.strings, (quoting) => this.text(parts, quoting));
      case 'array':
        return this.array(parts, notation);
      case 'object':
        return this.object(parts, notation);
      default:
        return numberExpression(this.grammar, rangeOf(parts, type === 'integer'));
    }
  }

  private array(parts: readonly Schema[], notation: Notation): Expression {
    const { inner = notation } = notation;
    const size = sizeOf(parts, 'Items');
    const schemasAt = (index: number): Schema[] =>
      parts.flatMap((part) => part.prefixItems?.[index] ?? part.items ?? []);
    const length = Math.max(0, ...parts.map(({ prefixItems = [] }) => prefixItems.length));
    const isSet = length === 0 && parts.some(({ uniqueItems }) => uniqueItems);
    const values = isSet ? this.listedValues(partsOf(schemasAt(0))) : undefined;
    if (values) {
      const listed = values.map((value) => ({ expression: this.literal(value, inner), required: false }));
      return unordered(this.grammar, notation.array, { listed, ...size });
    }
    const leading = Array.from({ length }, (_, index) => this.value(schemasAt(index), inner));
    return ordered(this.grammar, notation.array, leading, this.value(schemasAt(length), inner), size);
  }

  private object(parts: readonly Schema[], notation: Notation): Expression {
    const { grammar, checker } = this;
    const { inner = notation } = notation;
    const naming = partsOf(parts.flatMap(({ propertyNames }) => propertyNames ?? []));
    const allNames = this.listedValues(naming)?.filter((name) => typeof name === 'string');
    const required = new Set(parts.flatMap((part) => part.required ?? []));
    const names = [...new Set([...parts.flatMap((part) => [...(part.properties?.keys() ?? [])]), ...required])];
    const keys = new Map([...names, ...(allNames ?? [])].map((name) => [name, this.exactly(name, notation.keys)]));
    const listed = [...keys].map(([name, key]): Member => {
      const schemas = parts.flatMap((part) => checker.schemasOf(part, name));
      const value = naming.every((part) => checker.fits(part, name)) ? this.value(schemas, inner) : NOTHING;
      return { expression: this.entry(key, value, notation), required: required.has(name) };
    });
    const other = allNames ? NOTHING : this.unlisted(parts, naming, [...keys.values()], notation);
    const isSilent = parts.every((part) => !part.additionalProperties && !part.patternProperties);
    const otherIsDetour = isSilent && parts.some(({ properties, required }) => properties ?? required);
    return unordered(grammar, notation.object, { listed, other, otherIsDetour, ...sizeOf(parts, 'Properties') });
  }

  /** An entry whose key is none of `taken`. */
  private unlisted(parts: readonly Schema[], naming: Schema[], taken: Expression[], notation: Notation): Expression {
    const { grammar } = this;
    const { inner = notation } = notation;
    const shared = parts.flatMap((part) => (part.patternProperties ? [] : (part.additionalProperties ?? [])));
    const { patternProperties = new Map<Pattern, Schema>(), additionalProperties = [] } =
      parts.find((part) => part.patternProperties) ?? {};
    const entry = (schemas: Schema[], limits: Schema[], excluded: Pattern[]): Expression => {
      const value = this.value([...shared, ...schemas], inner);
      if (value === NOTHING) return NOTHING;
      const key = this.inEach(notation.keys, (quoting) => {
        const exact = excluded.map((pattern) => this.translation(pattern, quoting)).filter((each) => each.exact);
        const text = this.text([...naming, ...limits], quoting);
        return grammar.except(text, grammar.choice(exact.map(({ expression }) => expression)));
      });
      return this.entry(grammar.except(key, grammar.choice(taken)), value, notation);
    };
    const patterned = [...patternProperties].map(([pattern, schema]) => entry([schema], [{ pattern }], []));
    return grammar.choice([...patterned, entry([additionalProperties].flat(), [], [...patternProperties.keys()])]);
  }

  private entry(key: Expression, value: Expression, { assign, terminator }: Notation): Expression {
    return this.grammar.sequence(key, assign, value, terminator);
  }

  /** What stands between the quotes. */
  private text(parts: readonly Schema[], quoting: Quoting): Expression {
    const { grammar } = this;
    const { min, max } = sizeOf(parts, 'Length');
    const patterns = parts.flatMap(({ pattern, format }) => [pattern ?? [], format ?? []].flat());
    const limits = patterns.map((pattern) => this.translation(pattern, quoting).expression);
    if (min > 0 || max < Infinity) limits.push(grammar.repeat(quoting.spell(ANY_CHARACTER), min, max));
    if (limits.length === 0) return quoting.any;
    if (quoting.within) limits.push(quoting.within);
    const text = limits.reduce((all, limit) => grammar.both(all, limit));
    return patterns.length > 0 ? grammar.patterned(text) : text;
  }

  private translation(pattern: Pattern, { spell }: Quoting): Translation {
    const key = `${this.idOf(spell)}:${pattern.flags}:${pattern.tree.raw}`;
    const translation = this.translations.get(key) ?? translate(this.grammar, pattern, spell);
    this.translations.set(key, translation);
    return translation;
  }

  private literal(value: Value, notation: Notation): Expression {
    const { grammar } = this;
    const { inner = notation } = notation;
    if (typeof value === 'string') return this.exactly(value, notation.strings);
    if (value instanceof Numeral) {
      const number = /^-?\d+$/.test(value.text) ? BigInt(value.text) : Number(value.text);
      return grammar.choice([
        value.text,
        grammar.detour(this.ofType('number', [{ minimum: number, maximum: number }], notation)),
      ]);
    }
    if (Array.isArray(value)) {
      const items = value.map((item) => this.literal(item, inner));
      return ordered(grammar, notation.array, items, NOTHING, { min: items.length, max: items.length });
    }
    if (!(value instanceof Map)) return notation.words[`${value}`];
    const entry = ([key, item]: [string, Value]): Member => ({
      expression: this.entry(this.exactly(key, notation.keys), this.literal(item, inner), notation),
      required: true,
    });
    return unordered(grammar, notation.object, { listed: [...value].map(entry) });
  }

  private exactly(text: string, quotings: readonly Quoting[]): Expression {
    const { grammar } = this;
    return this.inEach(quotings, ({ spell, within }) => {
      if (within) return grammar.read(within, Buffer.from(text)).complete ? Buffer.from(text).toString() : NOTHING;
      const pieces = [...text.matchAll(PLAIN_RUNS)];
      if (pieces.length === 1 && pieces[0][1]) return text;
      return grammar.sequence(...pieces.map(([piece, isPlain]) => (isPlain ? piece : spell(charactersOf(piece)))));
    });
  }

  private inEach(quotings: readonly Quoting[], inside: (quoting: Quoting) => Expression | string): Expression {
    const options = quotings.map((quoting) => {
      const [{ open, close }, text] = [quoting, inside(quoting)];
      return typeof text === 'string' ? open + text + close : this.grammar.sequence(open, text, close);
    });
    return this.grammar.choice(options);
  }

  private idOf(thing: object): number {
    const id = this.ids.get(thing) ?? this.ids.size;
    this.ids.set(thing, id);
    return id;
  }
}
