/** Jinja's tests, filters and functions, with the `tojson`, `raise_exception` and `strftime_now` of transformers. */
import { Template } from '@huggingface/jinja';
import { itemOf, replace } from './members.js';
import { COMPARISONS, interpolate, OPERATORS } from './operators.js';
import { str, toJson } from './print.js';
import { capitalize, linesOf, strip, wordsOf } from './text.js';
import {
  areEqual,
  type Callable,
  compare,
  type Dict,
  indexOf,
  isDict,
  isIterable,
  isNumber,
  isTrue,
  itemsOf,
  Namespace,
  NO_KEYWORDS,
  pairsOf,
  textOf,
  type Value,
  withNames,
  wrongType,
} from './values.js';

/** As in Jinja's sandbox. */
const LONGEST_RANGE = 100_000;

type Test = (value: Value, other: Value) => boolean;

const divides: Test = (value, divisor) => areEqual(OPERATORS['%'](value, divisor), 0n);

const TESTS = new Map<Value, Test>(
  Object.entries<Test>({
    ...COMPARISONS,
    eq: areEqual,
    equalto: areEqual,
    ne: COMPARISONS['!='],
    lt: COMPARISONS['<'],
    lessthan: COMPARISONS['<'],
    le: COMPARISONS['<='],
    gt: COMPARISONS['>'],
    greaterthan: COMPARISONS['>'],
    ge: COMPARISONS['>='],
    sameas: (value, other) => value === other,
    defined: (value) => value !== undefined,
    undefined: (value) => value === undefined,
    none: (value) => value === null,
    true: (value) => value === true,
    false: (value) => value === false,
    boolean: (value) => typeof value === 'boolean',
    integer: (value) => typeof value === 'bigint',
    float: (value) => typeof value === 'number',
    number: isNumber,
    string: (value) => typeof value === 'string',
    callable: (value) => typeof value === 'function' || value === undefined,
    mapping: isDict,
    iterable: isIterable,
    sequence: isIterable,
    divisibleby: divides,
    even: (value) => divides(value, 2n),
    odd: (value) => areEqual(OPERATORS['%'](value, 2n), 1n),
    lower: (value) => /\p{Ll}/u.test(str(value)) && !/\p{Lu}/u.test(str(value)),
    upper: (value) => /\p{Lu}/u.test(str(value)) && !/\p{Ll}/u.test(str(value)),
  }),
);

function unknown(kind: string, name: Value): never {
  throw new SyntaxError(`the ${kind} ${str(name)} is not supported`);
}

export function testNamed(name: Value): Test {
  return TESTS.get(name) ?? unknown('test', name);
}

/** `path` is such as `function.name` or `0`. */
function follow(item: Value, path: Value): Value {
  if (path === undefined || path === null) return item;
  const keys = str(path).split('.');
  return keys.reduce<Value>((object, key) => itemOf(object, /^\d+$/.test(key) ? BigInt(key) : key), item);
}

function sortKey(item: Value, caseSensitive: Value, path: Value): Value {
  const key = follow(item, path);
  return typeof key === 'string' && !isTrue(caseSensitive) ? key.toLowerCase() : key;
}

function sorted(items: Value, reverse: Value, caseSensitive: Value, path: Value): Value[] {
  const sign = isTrue(reverse) ? -1 : 1;
  const key = (item: Value): Value[] => [sortKey(item, caseSensitive, path)];
  return [...itemsOf(items)].sort((a, b) => sign * compare(key(a), key(b)));
}

function extreme(reverse: boolean): Callable {
  return withNames('value case_sensitive attribute', (items, cased, path) => sorted(items, reverse, cased, path)[0]);
}

function selector(wanted: boolean, byAttribute: boolean): Callable {
  return ([items, ...args]) => {
    const [path, test, other] = byAttribute ? args : [undefined, ...args];
    const passes = test === undefined ? isTrue : testNamed(test);
    return [...itemsOf(isTrue(items) ? items : [])].filter((item) => passes(follow(item, path), other) === wanted);
  };
}

const map: Callable = ([items, filter, ...args], keywords) => {
  return Array.from(itemsOf(isTrue(items) ? items : []), (item) => {
    if (filter !== undefined) return filterNamed(filter)([item, ...args], keywords);
    const found = follow(item, keywords.get('attribute'));
    return found === undefined ? keywords.get('default') : found;
  });
};

function unique(items: Value, caseSensitive: Value, path: Value): Value[] {
  const seen = new Set<Value>();
  return itemsOf(items).filter((item) => {
    const key = sortKey(item, caseSensitive, path);
    if (typeof key === 'object' && key !== null) wrongType(key, 'text or a number');
    return seen.size < seen.add(isNumber(key) && Number.isInteger(Number(key)) ? BigInt(key) : key).size;
  });
}

function spaces(width: Value): string {
  return typeof width === 'string' ? width : ' '.repeat(Math.max(0, indexOf(width)));
}

function indent(text: Value, width: Value = 4n, first: Value, blank: Value): string {
  const indents = (line: string, at: number): boolean => (at === 0 ? isTrue(first) : line !== '' || isTrue(blank));
  return linesOf(`${textOf(text)}\n`)
    .map((line, at) => (indents(line, at) ? spaces(width) + line : line))
    .join('\n');
}

function toFloat(value: Value): number | undefined {
  if (value === undefined) wrongType(value, 'a number');
  const isDecimal = typeof value === 'string' && /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(value.trim());
  return isNumber(value) || isDecimal ? Number(value) : undefined;
}

function toInteger(value: Value): bigint | undefined {
  if (typeof value === 'bigint' || (typeof value === 'string' && /^\s*[+-]?\d+\s*$/.test(value))) return BigInt(value);
  const float = toFloat(value);
  return float === undefined ? undefined : BigInt(Math.trunc(float));
}

const length = withNames('value', (value) => BigInt(itemsOf(value).length));
const orDefault = withNames('value default_value boolean', (value, fallback = '', ifFalse) =>
  value === undefined || (isTrue(ifFalse) && !isTrue(value)) ? fallback : value,
);

const FILTERS = new Map<Value, Callable>(
  Object.entries<Callable>({
    length,
    count: length,
    default: orDefault,
    d: orDefault,
    string: ([value]) => str(value),
    safe: ([value]) => str(value),
    upper: ([value]) => str(value).toUpperCase(),
    lower: ([value]) => str(value).toLowerCase(),
    capitalize: ([value]) => capitalize(str(value)),
    title: ([value]) => str(value).replace(/[^-\s({[<]+/g, capitalize),
    wordcount: ([value]) => BigInt(wordsOf(str(value).replace(/[^\p{L}\p{N}_]/gu, ' ')).length),
    trim: withNames('value chars', (value, chars) => strip(str(value), 'both', chars ? textOf(chars) : undefined)),
    replace: withNames('s old new count', (text, old, next, count) => replace(str(text), str(old), str(next), count)),
    format: ([format, ...values]) => interpolate(str(format), values),
    indent: withNames('s width first blank', indent),
    int: withNames('value default', (value, fallback = 0n) => toInteger(value) ?? fallback),
    float: withNames('value default', (value, fallback = 0) => toFloat(value) ?? fallback),
    abs: ([value]) => OPERATORS[compare(value, 0n) < 0 ? '-' : '+'](0n, value),
    list: ([value]) => [...itemsOf(value)],
    first: ([value]) => itemsOf(value)[0],
    last: ([value]) => itemsOf(value).at(-1),
    reverse: ([value]) => {
      const items = [...itemsOf(value)].reverse();
      return typeof value === 'string' ? items.join('') : items;
    },
    join: withNames('value d attribute', (items, separator, path) =>
      Array.from(itemsOf(items), (item) => str(follow(item, path))).join(str(separator)),
    ),
    items: ([value]) => (value === undefined ? [] : pairsOf(value)),
    sort: withNames('value reverse case_sensitive attribute', sorted),
    dictsort: withNames('value case_sensitive by reverse', (dict, cased, by, reverse) =>
      sorted(pairsOf(dict), reverse, cased, by === 'value' ? 1n : 0n),
    ),
    min: extreme(false),
    max: extreme(true),
    sum: withNames('iterable attribute start', (items, path, start = 0n) =>
      itemsOf(items).reduce<Value>((total, item) => OPERATORS['+'](total, follow(item, path)), start),
    ),
    unique: withNames('value case_sensitive attribute', unique),
    map,
    select: selector(true, false),
    reject: selector(false, false),
    selectattr: selector(true, true),
    rejectattr: selector(false, true),
    tojson: withNames('x ensure_ascii indent separators sort_keys', (value, ascii, width, separators, sortKeys) =>
      toJson(value, {
        ensureAscii: isTrue(ascii),
        indent: width === undefined || width === null ? undefined : spaces(width),
        separators: isTrue(separators) ? Array.from(itemsOf(separators), textOf) : undefined,
        sortKeys: isTrue(sortKeys),
      }),
    ),
  }),
);

export function filterNamed(name: Value): Callable {
  return FILTERS.get(name) ?? unknown('filter', name);
}

function range(args: Value[]): Value[] {
  const [start, stop, step = 1] = (args.length === 1 ? [0n, ...args] : args).map(indexOf);
  const count = Math.ceil((stop - start) / step);
  if (!(count <= LONGEST_RANGE)) throw new RangeError(`a range may have at most ${LONGEST_RANGE} items`);
  return Array.from({ length: count }, (_, at) => BigInt(start + at * step));
}

function dict([initial]: Value[], keywords = NO_KEYWORDS): Dict {
  const pairs = isDict(initial) ? initial : (itemsOf(initial) as [Value, Value][]);
  return new Map([...pairs, ...keywords]);
}

/** The library's own function, which it exports in no other way. */
const strftime = new Template('{{ strftime_now(format) }}');

export const GLOBALS: ReadonlyMap<string, Value> = new Map(
  Object.entries<Value>({
    true: true,
    True: true,
    false: false,
    False: false,
    none: null,
    None: null,
    range,
    dict,
    namespace: (args, keywords) => new Namespace(dict(args, keywords)),
    strftime_now: ([format]) => strftime.render({ format: textOf(format) }),
    raise_exception: ([message]) => {
      throw new Error(str(message));
    },
  }),
);
