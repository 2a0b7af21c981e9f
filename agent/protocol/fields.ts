/** Building blocks for schemas of what people write: forgiving about spelling, strict about meaning. */
import { distance } from 'fastest-levenshtein';
import { z } from 'zod';
import { type ErrorCode, HexlingError } from '../errors.js';
import { isRecord } from '../util/values.js';

const NUMBER = /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i;
const unquote = (value: unknown): unknown => (typeof value === 'string' && NUMBER.test(value) ? Number(value) : value);

function inRange(kind: string, min: number, max: number): z.ZodNumber {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return z.number(`must be ${kind} ${range}`).min(min).max(max);
}

/** A number, quoted or not. */
export function numberField(min: number, max = Number.MAX_SAFE_INTEGER): z.ZodType<number> {
  return z.preprocess(unquote, inRange('a number', min, max));
}

export function integerField(min: number, max = Number.MAX_SAFE_INTEGER): z.ZodType<number> {
  return z.preprocess(unquote, inRange('a whole number', min, max).int());
}

export function booleanField(): z.ZodType<boolean> {
  const read = (value: unknown): unknown => z.stringbool().safeParse(textOf(value)?.trim()).data ?? value;
  return z.preprocess(read, z.boolean('must be true or false'));
}

/** One of these lower-case words, in any letter case. */
export function choiceField<const T extends string>(choices: readonly [T, ...T[]]): z.ZodType<T> {
  const read = (value: unknown): unknown => textOf(value)?.trim().toLowerCase() ?? value;
  return z.preprocess(read, z.enum(choices, `must be one of: ${choices.join(', ')}`));
}

/** A list, or one text of items with commas between them, as a variable would give it. */
export function listField<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  const split = (text: string): string[] => text.split(',').flatMap((part) => part.trim() || []);
  return z.preprocess((value) => (typeof value === 'string' ? split(value) : value), z.array(item, 'must be a list'));
}

export function textField(): z.ZodString {
  return z.string({ error: (issue) => (issue.input === undefined ? 'is missing' : 'must be text') });
}

function textOf(value: unknown): string | undefined {
  return ['string', 'number', 'boolean'].includes(typeof value) ? String(value) : undefined;
}

/** Someone's text inside a one-line message. */
export function quoted(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

/** The known key that `key` spells in another case or style, such as `maxTokens` or `Max-Tokens`; else `key`. */
export function knownSpelling(key: string, known: readonly string[]): string {
  const bare = (name: string): string => name.toLowerCase().replace(/[-_\s]/g, '');
  return known.includes(key) ? key : (known.find((candidate) => bare(candidate) === bare(key)) ?? key);
}

/** By edit distance, but a key that is only shortened or lengthened, such as `keepalive`, comes first. */
function nearest(key: string, known: readonly string[]): string {
  const word = key.slice(0, 60).toLowerCase();
  const related = known.filter((name) => name.length > 3 && (name.includes(word) || word.includes(name)));
  const distanceTo = (name: string): number => distance(word, name) - (related.includes(name) ? name.length / 2 : 0);
  return known.reduce((best, name) => (distanceTo(name) < distanceTo(best) ? name : best));
}

export type Section<Shape extends z.ZodRawShape> = z.ZodPipe<z.ZodTransform, z.ZodObject<Shape, z.core.$strict>>;

/** An object with these keys and no others. A null value counts as absent. */
export function section<Shape extends z.ZodRawShape>(shape: Shape): Section<Shape> {
  const known = Object.keys(shape);
  const tidy = z.transform((value: unknown, context): unknown => {
    if (!isRecord(value)) return value;
    const result: Record<string, unknown> = {};
    for (const [written, item] of Object.entries(value)) {
      const key = knownSpelling(written, known);
      const refuse = (message: string): void =>
        void context.issues.push({ code: 'custom', message, input: value, params: { key } });
      if (!known.includes(key)) {
        refuse(`has the unknown key ${quoted(key)}; the nearest known one is "${nearest(key, known)}"`);
        break;
      }
      if (key in result) refuse(`has the key "${key}" twice`);
      if (item !== null && item !== undefined) result[key] = item;
    }
    return result;
  });
  return z.pipe(tidy, z.strictObject(shape, 'must be an object of keys and values')) as Section<Shape>;
}

/** Validates, or throws one line such as `The prompt: messages[0].role must be one of: …`. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, subject: string, code: ErrorCode): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0];
  throw new HexlingError(code, `${subject}${path.length > 0 ? `: ${z.core.toDotPath(path)}` : ''} ${message}.`);
}
