/** Python's values: an `int` is a bigint, a `float` a number, `None` null, and Jinja's undefined is undefined. */
import { charactersOf, compareTexts, contains, unmarked } from './text.js';

export type Value = Scalar | Value[] | Dict | Namespace | LoopState | Callable;
type Scalar = undefined | null | boolean | bigint | number | string;
export type Dict = Map<Value, Value>;
export type Keywords = ReadonlyMap<string, Value>;
export type Callable = (args: Value[], keywords: Keywords) => Value;

export class Tuple extends Array<Value> {
  /** What `map` and `filter` make of it is a list. */
  static override readonly [Symbol.species] = Array;
}

export class Namespace {
  constructor(readonly attributes: Dict) {}
}

/** The variable `loop`. */
export class LoopState {
  constructor(
    readonly items: readonly Value[],
    readonly at: number,
  ) {}
}

export const NO_KEYWORDS: Keywords = new Map();

export function tuple(items: Iterable<Value>): Tuple {
  return Tuple.from(items);
}

/** Lets `body` take its arguments by position or by these names. */
export function withNames(names: string, body: (...args: Value[]) => Value): Callable {
  const parameters = names.split(' ');
  return (args, keywords) => {
    const unknown = [...keywords.keys()].find((name) => !parameters.includes(name));
    if (unknown) throw new TypeError(`unexpected keyword argument ${unknown}`);
    return body(...parameters.map((name, at) => (at < args.length ? args[at] : keywords.get(name))));
  };
}

export function wrongType(value: Value, wanted: string): never {
  const names: Record<string, string> = { undefined: 'undefined', string: 'text', function: 'a function' };
  const kind = names[typeof value] ?? (Array.isArray(value) ? 'a list' : isDict(value) ? 'a mapping' : undefined);
  throw new TypeError(`expected ${wanted}, not ${kind ?? (value === null ? 'None' : typeof value)}`);
}

export function isDict(value: Value): value is Dict {
  return value instanceof Map;
}

export function isNumber(value: Value): value is boolean | bigint | number {
  return typeof value === 'bigint' || typeof value === 'number' || typeof value === 'boolean';
}

export function isIterable(value: Value): boolean {
  return value === undefined || typeof value === 'string' || Array.isArray(value) || isDict(value);
}

export function textOf(value: Value): string {
  return typeof value === 'string' ? value : wrongType(value, 'text');
}

export function indexOf(value: Value): number {
  return typeof value === 'bigint' || typeof value === 'boolean' ? Number(value) : wrongType(value, 'an integer');
}

export function isTrue(value: Value): boolean {
  if (Array.isArray(value)) return value.length > 0;
  return isDict(value) ? value.size > 0 : Boolean(value);
}

/** What a loop over it gives. */
export function itemsOf(value: Value): readonly Value[] {
  if (Array.isArray(value)) return value;
  if (typeof value === 'string') return charactersOf(value);
  if (isDict(value)) return [...value.keys()];
  return value === undefined ? [] : wrongType(value, 'something to loop over');
}

export function pairsOf(value: Value): Tuple[] {
  return isDict(value) ? [...value].map(tuple) : wrongType(value, 'a mapping');
}

export function keyOf(value: Value): Value {
  return typeof value === 'string' ? unmarked(value) : value;
}

export function areEqual(a: Value, b: Value): boolean {
  if (a === b) return true;
  if (typeof a === 'string') return typeof b === 'string' && unmarked(a) === unmarked(b);
  if (isNumber(a)) return isNumber(b) && a <= b && a >= b;
  if (Array.isArray(a)) {
    const alike = Array.isArray(b) && a.constructor === b.constructor && a.length === b.length;
    return alike && a.every((item, at) => areEqual(item, b[at]));
  }
  return isDict(a) && isDict(b) && a.size === b.size && [...a].every(([key, item]) => areEqual(item, b.get(key)));
}

export function compare(a: Value, b: Value): number {
  if (isNumber(a)) return isNumber(b) ? Number(a > b) - Number(a < b) : wrongType(b, 'a number');
  if (typeof a === 'string') return compareTexts(a, textOf(b));
  if (!Array.isArray(a)) return wrongType(a, 'something with an order');
  if (!Array.isArray(b)) return wrongType(b, 'a list');
  const differs = a.findIndex((item, at) => at < b.length && !areEqual(item, b[at]));
  return differs < 0 ? a.length - b.length : compare(a[differs], b[differs]);
}

export function isIn(item: Value, container: Value): boolean {
  if (typeof container === 'string') return contains(container, textOf(item));
  return isDict(container) ? container.has(keyOf(item)) : itemsOf(container).some((each) => areEqual(each, item));
}
