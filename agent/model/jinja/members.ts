/** Attributes, items and slices of values, and the methods of text and mappings. None changes its object. */
import { str } from './print.js';
import { capitalize, charactersOf, linesOf, split, strip, unmarked, wordsOf } from './text.js';
import {
  type Callable,
  type Dict,
  indexOf,
  isDict,
  itemsOf,
  keyOf,
  LoopState,
  Namespace,
  pairsOf,
  Tuple,
  textOf,
  tuple,
  type Value,
  withNames,
  wrongType,
} from './values.js';

type Methods<Self> = ReadonlyMap<Value, (self: Self) => Callable>;

const isAbsent = (value: Value): value is null | undefined => value === null || value === undefined;

/** A negative count, or none, sets no limit. */
function limitOf(count: Value): number {
  return isAbsent(count) || indexOf(count) < 0 ? Infinity : indexOf(count);
}

function splitter(from: 'start' | 'end'): (text: string) => Callable {
  return (text) =>
    withNames('sep maxsplit', (separator, count) => {
      const words = isAbsent(separator) ? wordsOf(text) : undefined;
      const pieces = words?.map(([word]) => word) ?? split(text, textOf(separator));
      const limit = limitOf(count);
      if (pieces.length <= limit) return pieces;
      if (from === 'start') {
        const rest = words ? text.slice(words[limit].index) : pieces.slice(limit).join(keyOf(separator) as string);
        return [...pieces.slice(0, limit), rest];
      }
      const kept = pieces.length - limit;
      const end = words && words[kept - 1].index + pieces[kept - 1].length;
      return [
        words ? text.slice(0, end) : pieces.slice(0, kept).join(keyOf(separator) as string),
        ...pieces.slice(kept),
      ];
    });
}

function stripper(ends: Parameters<typeof strip>[1]): (text: string) => Callable {
  return (text) => withNames('chars', (chars) => strip(text, ends, isAbsent(chars) ? undefined : textOf(chars)));
}

function edgeTest(method: 'startsWith' | 'endsWith'): (text: string) => Callable {
  return (text) =>
    ([edges]) =>
      (Array.isArray(edges) ? edges : [edges]).some((edge) => unmarked(text)[method](unmarked(textOf(edge))));
}

function finder(method: 'indexOf' | 'lastIndexOf'): (text: string) => Callable {
  return (text) =>
    ([part]) => {
      const at = unmarked(text)[method](unmarked(textOf(part)));
      return BigInt(at < 0 ? at : charactersOf(unmarked(text).slice(0, at)).length);
    };
}

export function replace(text: string, old: string, replacement: string, count: Value): string {
  const pieces = old === '' ? ['', ...charactersOf(text), ''] : split(text, old);
  const limit = limitOf(count);
  return [pieces.slice(0, limit + 1).join(replacement), ...pieces.slice(limit + 1)].join(unmarked(old));
}

function formatter(format: string): Callable {
  return (args, keywords) => {
    let used = 0;
    return format.replace(/\{\{|\}\}|\{(\w*)\}/g, (field, name?: string) => {
      if (name === undefined) return field[0];
      return str(/^\d*$/.test(name) ? args[name === '' ? used++ : Number(name)] : keywords.get(name));
    });
  };
}

const TEXT_METHODS: Methods<string> = new Map(
  Object.entries<(text: string) => Callable>({
    split: splitter('start'),
    rsplit: splitter('end'),
    splitlines: (text) => () => linesOf(text),
    strip: stripper('both'),
    lstrip: stripper('start'),
    rstrip: stripper('end'),
    startswith: edgeTest('startsWith'),
    endswith: edgeTest('endsWith'),
    find: finder('indexOf'),
    rfind: finder('lastIndexOf'),
    count: (text) => withNames('sub', (part) => BigInt(split(text, textOf(part)).length - 1)),
    replace: (text) =>
      withNames('old new count', (old, next, count) => replace(text, textOf(old), textOf(next), count)),
    join: (text) => withNames('iterable', (items) => itemsOf(items).map(textOf).join(text)),
    format: formatter,
    upper: (text) => () => text.toUpperCase(),
    lower: (text) => () => text.toLowerCase(),
    capitalize: (text) => () => capitalize(text),
    title: (text) => () => text.replace(/\p{Cased}+/gu, capitalize),
    isdigit: (text) => () => /^\p{Nd}+$/u.test(text),
  }),
);

const DICT_METHODS: Methods<Dict> = new Map(
  Object.entries<(dict: Dict) => Callable>({
    get:
      (dict) =>
      ([key, ...fallback]) =>
        dict.has(keyOf(key)) ? dict.get(keyOf(key)) : fallback.length > 0 ? fallback[0] : null,
    items: (dict) => () => pairsOf(dict),
    keys: (dict) => () => [...dict.keys()],
    values: (dict) => () => [...dict.values()],
    copy: (dict) => () => new Map(dict),
  }),
);

const LOOP_ATTRIBUTES = new Map<Value, (items: readonly Value[], at: number) => Value>([
  ['index0', (_, at) => BigInt(at)],
  ['index', (_, at) => BigInt(at + 1)],
  ['revindex0', (items, at) => BigInt(items.length - at - 1)],
  ['revindex', (items, at) => BigInt(items.length - at)],
  ['first', (_, at) => at === 0],
  ['last', (items, at) => at === items.length - 1],
  ['length', (items) => BigInt(items.length)],
  ['previtem', (items, at) => items[at - 1]],
  ['nextitem', (items, at) => items[at + 1]],
  ['cycle', (_, at) => (values) => values[at % values.length]],
]);

/** `object.name`. A mapping's methods come before its keys. */
export function attributeOf(object: Value, name: Value): Value {
  if (object === undefined) throw new TypeError(`there is no ${str(name)} in something that is undefined`);
  if (isDict(object)) return DICT_METHODS.get(name)?.(object) ?? object.get(name);
  if (object instanceof Namespace) return object.attributes.get(name);
  if (object instanceof LoopState) return LOOP_ATTRIBUTES.get(name)?.(object.items, object.at);
  return typeof object === 'string' ? TEXT_METHODS.get(name)?.(object) : undefined;
}

/** `object[key]`. A mapping's keys come before its methods. */
export function itemOf(object: Value, key: Value): Value {
  if (isDict(object) && object.has(keyOf(key))) return object.get(keyOf(key));
  const isIndexed = typeof key === 'bigint' && (Array.isArray(object) || typeof object === 'string');
  return isIndexed ? itemsOf(object).at(Number(key)) : attributeOf(object, key);
}

export function sliceOf(object: Value, start: Value, stop: Value, stride: Value): Value {
  if (!Array.isArray(object) && typeof object !== 'string') return wrongType(object, 'text or a list');
  const items = itemsOf(object);
  const step = isAbsent(stride) ? 1 : indexOf(stride);
  if (step === 0) throw new RangeError('the step of a slice is zero');
  const [least, most] = step > 0 ? [0, items.length] : [-1, items.length - 1];
  const bound = (index: Value, otherwise: number): number => {
    if (isAbsent(index)) return otherwise;
    return Math.min(most, Math.max(least, indexOf(index) + (indexOf(index) < 0 ? items.length : 0)));
  };
  const [from, to] = [bound(start, step > 0 ? least : most), bound(stop, step > 0 ? most : least)];
  const slice = Array.from({ length: Math.ceil((to - from) / step) }, (_, at) => items[from + at * step]);
  return typeof object === 'string' ? slice.join('') : object instanceof Tuple ? tuple(slice) : slice;
}
