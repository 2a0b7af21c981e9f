/** JSON values whose numbers keep their digits, and whose keys keep their order. */
import { unwrapNumber } from '../../util/exact-numbers.js';
import { decimalOf, keyOfDecimal } from './decimal.js';

export class Numeral {
  constructor(readonly text: string) {}
}

export type Value = null | boolean | string | Numeral | Value[] | Map<string, Value>;

export function valueFrom(parsed: unknown): Value {
  const exact = unwrapNumber(parsed);
  if (exact !== undefined) return new Numeral(`${exact}`);
  // `JSON.parse` makes Infinity of 1e999.
  if (typeof parsed === 'number') return Number.isFinite(parsed) ? new Numeral(`${parsed}`) : null;
  if (Array.isArray(parsed)) return parsed.map(valueFrom);
  if (typeof parsed !== 'object' || parsed === null) return (parsed ?? null) as Value;
  return new Map(Object.entries(parsed).map(([key, item]) => [key, valueFrom(item)]));
}

export function toJson(value: Value): string {
  if (value instanceof Numeral) return value.text;
  if (Array.isArray(value)) return `[${value.map(toJson)}]`;
  if (value instanceof Map) return `{${[...value].map(([key, item]) => `${JSON.stringify(key)}:${toJson(item)}`)}}`;
  return JSON.stringify(value);
}

/** The same for values that JSON Schema calls equal. */
export function keyOf(value: Value): string {
  if (value instanceof Numeral) return keyOfDecimal(decimalOf(value.text));
  if (Array.isArray(value)) return `[${value.map(keyOf)}]`;
  if (value instanceof Map) return `{${[...value].map(([key, item]) => JSON.stringify(key) + keyOf(item)).sort()}}`;
  return JSON.stringify(value);
}
