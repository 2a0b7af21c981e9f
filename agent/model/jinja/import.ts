/** Data from outside as Python's values. Its text is made well-formed, so it holds no mark. */
import { unwrapNumber } from '../../util/exact-numbers.js';
import type { Value } from './values.js';

const LONE_SURROGATES = /\p{Surrogate}/gu;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}]+/g;

/** Valid JSON that is read as `json.loads` reads it. `JSON.parse` would round big integers, make 21.0 a 21, and sort keys such as "2". */
export class JsonText {
  constructor(readonly text: string) {}
}

/** Text of ours, whose marks stay. */
export class MarkedText {
  constructor(readonly text: string) {}
}

export function wellFormed(text: string): string {
  return text.replace(LONE_SURROGATES, '\ufffd');
}

function readJson(text: string): Value {
  const tokens = text.match(JSON_TOKEN) ?? [];
  let at = 0;
  const until = <T>(end: string, item: () => T): T[] => {
    const items: T[] = [];
    while (tokens[at] !== end) items.push(item());
    at++;
    return items;
  };
  const read = (): Value => {
    const token = tokens[at++];
    if (token === '[') return until(']', read);
    if (token === '{') return new Map(until('}', () => [read(), read()] as const));
    if (/^-?\d+$/.test(token)) return BigInt(token);
    const value: string | number | boolean | null = JSON.parse(token);
    return typeof value === 'string' ? wellFormed(value) : value;
  };
  return read();
}

/** A whole number is an `int` wherever `JSON.stringify` would write it as one. A key without a value is left out. */
export function importValue(data: unknown): Value {
  if (typeof data === 'string') return wellFormed(data);
  if (typeof data === 'number') return Number.isInteger(data) && Math.abs(data) < 1e21 ? BigInt(`${data}`) : data;
  if (typeof data !== 'object' || data === null) return data as Value;
  if (data instanceof MarkedText) return data.text;
  if (data instanceof JsonText) return readJson(data.text);
  if (Array.isArray(data)) return data.map(importValue);
  const number = unwrapNumber(data);
  if (number !== undefined) return number;
  const entries = Object.entries(data).filter(([, item]) => item !== undefined);
  return new Map(entries.map(([key, item]) => [wellFormed(key), importValue(item)]));
}
