/** Values as Python's `str`, `repr` and `json.dumps` write them. */
import { unmarked } from './text.js';
import { compare, isDict, LoopState, Namespace, Tuple, type Value, wrongType } from './values.js';

const JSON_ESCAPES: Record<string, string> = { '\b': '\\b', '\f': '\\f', '\n': '\\n', '\r': '\\r', '\t': '\\t' };
const REPR_ESCAPES: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t', '\\': '\\\\' };
const ESCAPED_IN_JSON = /["\\]|[^ -\uffff]/g;
const BEYOND_ASCII = /[^ -~\p{Cs}]/gu;
const ESCAPED_IN_REPR = /(?! )[\\\p{Cc}\p{Cf}\p{Co}\p{Cn}\p{Z}]/gu;

function hex(code: number, digits: number): string {
  return code.toString(16).padStart(digits, '0');
}

function floatRepr(value: number): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? 'nan' : value > 0 ? 'inf' : '-inf';
  if (Object.is(value, -0)) return '-0.0';
  const size = Math.abs(value);
  if (size >= 1e16 || (size < 1e-4 && size > 0)) return value.toExponential().replace(/(?<=e[+-])(?=\d$)/, '0');
  return Number.isInteger(value) ? `${value}.0` : `${value}`;
}

function textRepr(text: string): string {
  const escaped = text.replace(ESCAPED_IN_REPR, (each) => {
    const code = each.codePointAt(0) as number;
    const numbered = code < 0x100 ? `x${hex(code, 2)}` : code < 0x10000 ? `u${hex(code, 4)}` : `U${hex(code, 8)}`;
    return REPR_ESCAPES[each] ?? `\\${numbered}`;
  });
  return text.includes("'") && !text.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

export function repr(value: Value): string {
  if (typeof value === 'string') return textRepr(value);
  if (typeof value === 'number') return floatRepr(value);
  if (typeof value === 'bigint') return `${value}`;
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (typeof value === 'function') return '<function>';
  if (value === null || value === undefined) return value === null ? 'None' : 'Undefined';
  if (value instanceof LoopState) return `<LoopContext ${value.at + 1}/${value.items.length}>`;
  if (value instanceof Namespace) return `<Namespace ${repr(value.attributes)}>`;
  if (isDict(value)) return `{${[...value].map(([key, item]) => `${repr(key)}: ${repr(item)}`).join(', ')}}`;
  const items = Array.from(value, repr).join(', ');
  return value instanceof Tuple ? `(${items}${value.length === 1 ? ',' : ''})` : `[${items}]`;
}

export function str(value: Value): string {
  return typeof value === 'string' ? value : value === undefined ? '' : repr(value);
}

export interface JsonStyle {
  readonly ensureAscii?: boolean;
  readonly indent?: string;
  /** Between items, and after a key. */
  readonly separators?: readonly string[];
  readonly sortKeys?: boolean;
}

function escapeUnits(text: string): string {
  return text.replace(/./gs, (unit) => JSON_ESCAPES[unit] ?? `\\u${hex(unit.charCodeAt(0), 4)}`);
}

function jsonText(text: string, { ensureAscii }: JsonStyle): string {
  const escaped = text.replace(ESCAPED_IN_JSON, (each) => (each < ' ' ? escapeUnits(each) : `\\${each}`));
  return `"${ensureAscii ? escaped.replace(BEYOND_ASCII, escapeUnits) : escaped}"`;
}

export function toJson(value: Value, style: JsonStyle = {}, margin = '\n'): string {
  if (typeof value === 'string') return jsonText(value, style);
  if (typeof value === 'number') return Number.isFinite(value) ? floatRepr(value) : `${value}`;
  if (value === null || typeof value === 'bigint' || typeof value === 'boolean') return `${value}`;
  if (!Array.isArray(value) && !isDict(value)) return wrongType(value, 'something that JSON can hold');

  const { indent, separators: [comma, colon] = [indent === undefined ? ', ' : ',', ': '] } = style;
  const inner = margin + (indent ?? '');
  const entry = ([key, item]: [Value, Value]): string =>
    jsonText(typeof key === 'string' ? unmarked(key) : toJson(key), style) + colon + toJson(item, style, inner);
  const items = isDict(value)
    ? [...value].sort(([a], [b]) => (style.sortKeys ? compare(a, b) : 0)).map(entry)
    : Array.from(value, (item) => toJson(item, style, inner));
  const body =
    indent === undefined || items.length === 0 ? items.join(comma) : inner + items.join(comma + inner) + margin;
  return isDict(value) ? `{${body}}` : `[${body}]`;
}
