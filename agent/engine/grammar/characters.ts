/** Sets of characters, and the bytes that spell them between quotes or as they are. */
import { EMPTY, type Expression, type Grammar, NOTHING } from './expression.js';

/** Inclusive ranges of code points. */
export type Characters = readonly (readonly [number, number])[];

export const LAST_CODE_POINT = 0x10ffff;
export const ANY_CHARACTER: Characters = [[0, LAST_CODE_POINT]];

/** By the length of their UTF-8 form. Surrogates have none. */
const UTF8_SPANS: Characters = [
  [0, 0x7f],
  [0x80, 0x7ff],
  [0x800, 0xd7ff],
  [0xe000, 0xffff],
  [0x10000, LAST_CODE_POINT],
];

export function charactersOf(text: string): Characters {
  return [...text].map((character) => character.codePointAt(0) as number).map((code) => [code, code]);
}

export function allBut(characters: Characters): Characters {
  const gaps: [number, number][] = [];
  let next = 0;
  for (const [low, high] of characters.toSorted((a, b) => a[0] - b[0])) {
    if (low > next) gaps.push([next, low - 1]);
    next = Math.max(next, high + 1);
  }
  return next > LAST_CODE_POINT ? gaps : [...gaps, [next, LAST_CODE_POINT]];
}

export function common(some: Characters, others: Characters): Characters {
  return allBut([...allBut(some), ...allBut(others)]);
}

/** How to write numbers in digits of some kind. Those after the first run from `floor` to `ceiling`. */
interface Digits {
  readonly floor: number;
  readonly ceiling: number;
  spell(from: number, to: number): Expression;
}

/** The numbers from one list of digits to another of the same length. */
function between(grammar: Grammar, digits: Digits, [low, ...lows]: number[], [high, ...highs]: number[]): Expression {
  if (low === undefined) return EMPTY;
  const led = (from: number, to: number, least: number[], most: number[]): Expression =>
    from > to ? NOTHING : grammar.sequence(digits.spell(from, to), between(grammar, digits, least, most));
  if (low === high) return led(low, low, lows, highs);
  const [floor, ceiling] = [lows.map(() => digits.floor), lows.map(() => digits.ceiling)];
  const from = lows.every((digit) => digit === digits.floor) ? low : low + 1;
  const to = highs.every((digit) => digit === digits.ceiling) ? high : high - 1;
  const options = [led(from, to, floor, ceiling)];
  if (from > low) options.push(led(low, low, lows, ceiling));
  if (to < high) options.push(led(high, high, floor, highs));
  return grammar.choice(options);
}

/** Gives the expression for any one of the characters. */
export type Spelling = (characters: Characters) => Expression;

function remembered(grammar: Grammar, spell: Spelling): Spelling {
  const known = new Map<string, Expression>();
  return (characters) => {
    grammar.spend(characters.length / 4);
    const key = characters.join();
    const expression = known.get(key) ?? spell(characters);
    known.set(key, expression);
    return expression;
  };
}

function spansOf(characters: Characters): Characters {
  return UTF8_SPANS.flatMap((span) => common(characters, [span]));
}

export function inUtf8(grammar: Grammar): Spelling {
  const digits: Digits = { floor: 0x80, ceiling: 0xbf, spell: (from, to) => grammar.range(from, to) };
  const bytes = (code: number): number[] => [...Buffer.from(String.fromCodePoint(code))];
  return remembered(grammar, (characters) =>
    grammar.choice(spansOf(characters).map(([low, high]) => between(grammar, digits, bytes(low), bytes(high)))),
  );
}

function inHex(grammar: Grammar, low: number, high: number, width: number): Expression {
  const letters = (first: number, from: number, to: number): Expression =>
    grammar.range(first + Math.max(from - 10, 0), first + to - 10);
  const spell = (from: number, to: number): Expression =>
    grammar.choice([grammar.range(48 + from, 48 + Math.min(to, 9)), letters(65, from, to), letters(97, from, to)]);
  const nibbles = (code: number): number[] =>
    Array.from({ length: width }, (_, at) => (code >> (4 * (width - 1 - at))) & 15);
  return between(grammar, { floor: 0, ceiling: 15, spell }, nibbles(low), nibbles(high));
}

/** By the letter after the backslash. */
export const ESCAPES: Readonly<Record<string, string>> = {
  b: '\b',
  f: '\f',
  n: '\n',
  r: '\r',
  t: '\t',
  '"': '"',
  '/': '/',
  '\\': '\\',
};

/** `\u00e9`, and a pair of those beyond 16 bits. */
export function asUnits(grammar: Grammar, characters: Characters): Expression {
  const spell = (from: number, to: number): Expression => grammar.sequence('\\u', inHex(grammar, from, to, 4));
  const units = (code: number): number[] =>
    String.fromCodePoint(code)
      .split('')
      .map((unit) => unit.charCodeAt(0));
  const digits = { floor: 0xdc00, ceiling: 0xdfff, spell };
  return grammar.choice(spansOf(characters).map(([low, high]) => between(grammar, digits, units(low), units(high))));
}

/** No writer escapes these, so only a string without limits takes them escaped. */
export const NEVER_ESCAPED = ' !#$%()*,-.0123456789:;?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[]^_abcdefghijklmnopqrstuvwxyz{|}~';
const ESCAPABLE = allBut([...charactersOf(NEVER_ESCAPED), [0xd800, 0xdfff]]);

/** As in JSON. Python also has `\'` and `\xe9`, and its templates leave line breaks as they are. */
export function inQuotes(grammar: Grammar, quote: string, isPython: boolean): Spelling {
  const utf8 = inUtf8(grammar);
  const unescaped = allBut([...charactersOf(`${quote}\\`), ...(isPython ? [] : [[0, 0x1f] as const])]);
  const short = Object.entries(isPython ? { ...ESCAPES, "'": "'" } : ESCAPES);
  const escaped = (characters: Characters): Expression => {
    const has = (code: number): boolean => characters.some(([low, high]) => code >= low && code <= high);
    const bytes = isPython ? common(characters, [[0, 0xff]]) : [];
    return grammar.choice([
      asUnits(grammar, characters),
      ...short.filter(([, meant]) => has(meant.charCodeAt(0))).map(([letter]) => `\\${letter}`),
      ...bytes.map(([low, high]) => grammar.sequence('\\x', inHex(grammar, low, high, 2))),
    ]);
  };
  const anyEscape = (characters: Characters): Expression => {
    const rest = grammar.later(() => grammar.read(escaped(characters), '\\'));
    return characters.length > 0 ? grammar.sequence('\\', rest) : NOTHING;
  };
  const needless = common(unescaped, [[0x20, 0x7e]]);
  return remembered(grammar, (characters) => {
    const escapable = common(characters, ESCAPABLE);
    const [usual, odd] = [allBut(needless), needless].map((kind) => anyEscape(common(escapable, kind)));
    return grammar.choice([utf8(common(characters, unescaped)), usual, grammar.detour(odd)]);
  });
}
