/**
 * `JSON.parse` rounds 1767000000123456789 and makes 21.0 a 21. In a schema or a call that changes the meaning, so there
 * such a number is wrapped in an object that holds its digits, and which a journal or a thread passes on unchanged.
 */
import { isRecord } from './values.js';

/** It begins with a noncharacter, which no real key has. */
const KEY = '\ufdd0number';
const DIGITS = '-?(?:0|[1-9]\\d*)(?:\\.\\d+)?(?:[eE][+-]?\\d+)?';
const NUMBER = new RegExp(`^${DIGITS}$`);
const WRAPPED = new RegExp(`\\{"${KEY}":"(${DIGITS})"\\}`, 'g');

/** The index of the quote that ends the string at `start`. It jumps, since a string may be megabytes of base64. */
export function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end >= 0; end = text.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (text[end - backslashes - 1] === '\\') backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return text.length;
}

function isAltered(digits: string): boolean {
  return NUMBER.test(digits) && Number.isInteger(Number(digits)) && `${Number(digits)}` !== digits;
}

/** With `keys`, only inside the objects that stand under one of them. */
export function wrapNumbers(json: string, keys?: readonly string[]): string {
  const tokens = /["{}]|-?\d[\d.eE+-]*/g;
  let [depth, from, done] = [0, keys ? Infinity : 0, 0];
  let [lastString, wrapped] = ['', ''];
  for (let found = tokens.exec(json); found; found = tokens.exec(json)) {
    const { 0: token, index } = found;
    if (token === '"') {
      tokens.lastIndex = endOfString(json, index) + 1;
      lastString = json.slice(index + 1, tokens.lastIndex - 1);
    } else if (token === '{') {
      if (++depth < from && keys?.includes(lastString)) from = depth;
    } else if (token === '}') {
      if (depth-- === from) [from, lastString] = [Infinity, ''];
    } else if (depth >= from && isAltered(token)) {
      wrapped += `${json.slice(done, index)}{"${KEY}":"${token}"}`;
      done = tokens.lastIndex;
    }
  }
  return wrapped + json.slice(done);
}

/** A wrapped integer as a bigint, and a wrapped 21.0 as a number. Undefined for any other value. */
export function unwrapNumber(value: unknown): bigint | number | undefined {
  const digits = isRecord(value) ? value[KEY] : undefined;
  if (typeof digits !== 'string' || !isAltered(digits)) return undefined;
  return /[.e]/i.test(digits) ? Number(digits) : BigInt(digits);
}

/** As `JSON.stringify`, with wrapped numbers as they were written. */
export function stringifyExactly(value: object): string {
  return JSON.stringify(value).replace(WRAPPED, '$1');
}
