/**
 * Python's rules for text, which go by code point and know more white space.
 *
 * Text may hold marks, which no search, comparison or count sees. A mark belongs to the character after it.
 */

/** Halves of surrogate pairs: well-formed text has none on their own. */
export const MARKS = ['\udbfe', '\udbff'] as const;
export const ANY_MARK = /[\udbfe\udbff]/gu;

const MARK = '[\\udbfe\\udbff]';
const CHARACTER = new RegExp(`${MARK}*.`, 'gsu');
const SPACE = '\\t-\\r\\x1c-\\x20\\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000';
const IS_SPACE = new RegExp(`[${SPACE}]`);
const WORD = new RegExp(`[^${SPACE}]+`, 'g');
const LINE_BREAK = /\r\n|[\n-\r\u0085\u2028\u2029]/;

function isMarked(text: string): boolean {
  return text.includes(MARKS[0]) || text.includes(MARKS[1]);
}

export function unmarked(text: string): string {
  return isMarked(text) ? text.replace(ANY_MARK, '') : text;
}

export function charactersOf(text: string): string[] {
  return text.match(CHARACTER) ?? [];
}

export function contains(text: string, part: string): boolean {
  return unmarked(text).includes(unmarked(part));
}

/** The marks of a separator go with it. */
export function split(text: string, separator: string): string[] {
  if (separator === '') throw new RangeError('empty separator');
  if (!isMarked(text)) return text.split(unmarked(separator));
  const escaped = [...unmarked(separator)].map((each) => `${MARK}*\\u{${each.codePointAt(0)?.toString(16)}}`);
  return text.split(new RegExp(escaped.join(''), 'u'));
}

export function wordsOf(text: string): RegExpExecArray[] {
  return [...text.matchAll(WORD)];
}

export function linesOf(text: string): string[] {
  const lines = text.split(LINE_BREAK);
  return lines.at(-1) === '' ? lines.slice(0, -1) : lines;
}

export function strip(text: string, ends: 'both' | 'start' | 'end', characters?: string): string {
  const set = characters === undefined ? undefined : new Set(unmarked(characters));
  const goes = (each: string): boolean => (set ? set.has(unmarked(each)) : IS_SPACE.test(each));
  // White space is one code unit and never marked, so most calls need not take the text apart.
  const units = [...(set ?? [])].every((each) => IS_SPACE.test(each)) ? text : charactersOf(text);
  let [start, end] = [0, units.length];
  while (ends !== 'end' && start < end && goes(units[start])) start++;
  while (ends !== 'start' && start < end && goes(units[end - 1])) end--;
  return typeof units === 'string' ? units.slice(start, end) : units.slice(start, end).join('');
}

export function capitalize(text: string): string {
  const [first = '', ...rest] = charactersOf(text);
  return first.toUpperCase() + rest.join('').toLowerCase();
}

export function compareTexts(a: string, b: string): number {
  return Buffer.compare(Buffer.from(unmarked(a)), Buffer.from(unmarked(b)));
}
