/** Reads an object that was written for another server, with keys that are not ours. */
import { isDeepStrictEqual } from 'node:util';
import { distance } from 'fastest-levenshtein';
import { z } from 'zod';
import { isRecord } from '../util/values.js';
import { knownSpelling, section } from './fields.js';

export type Fields = Record<string, unknown>;

export interface Dialect {
  /** Keys that cannot change the answer, whatever their value. */
  readonly ignored?: readonly string[];
  /** Keys of what we cannot do, each with the values that ask for nothing. Empty values always pass. */
  readonly neutral?: Readonly<Record<string, readonly (string | number | boolean)[]>>;
  /** Other names for what we can do. Each gives our fields, or nothing for a value that has no equal here. */
  readonly renamed?: Readonly<Record<string, (value: unknown) => Fields | undefined>>;
  /** What to do in place of using a key. */
  readonly remedies?: Readonly<Record<string, string>>;
}

/** An unknown key within so many edits of a known one is taken for a misspelling. */
const MOST_TYPOS = 2;
/** No client writes more. Past it, the first unknown key is refused without a look at the others. */
const MOST_KEYS = 256;

export function isEmpty(value: unknown): boolean {
  return (value ?? '') === '' || (typeof value === 'object' && Object.keys(value as object).length === 0);
}

function isSame(value: unknown, neutral: string | number | boolean): boolean {
  if (typeof value === 'object') return false;
  return typeof neutral === 'number' ? Number(value) === neutral : String(value).toLowerCase() === String(neutral);
}

/** As `section`, for an object in `dialect`. Libraries write what is unset as null, so that passes under any key. */
export function sectionIn<Shape extends z.ZodRawShape>(dialect: Dialect, shape: Shape) {
  const { ignored = [], neutral = {}, renamed = {}, remedies = {} } = dialect;
  const ours = Object.keys(shape);
  const known = [...ours, ...ignored, ...Object.keys(neutral), ...Object.keys(renamed)];
  const isMisspelt = (key: string): boolean => ours.some((name) => distance(key.slice(0, 60), name) <= MOST_TYPOS);

  const translate = (input: unknown, context: z.core.ParsePayload): unknown => {
    if (!isRecord(input) || Object.keys(input).length > MOST_KEYS) return input;
    const refuse = (key: string, message: string): void =>
      void context.issues.push({ code: 'custom', input, path: [key], message });
    const entries = Object.entries(input).map(([written, value]) => [knownSpelling(written, known), value] as const);
    const own = entries.filter(([key, value]) =>
      known.includes(key) ? ours.includes(key) : value !== null || isMisspelt(key),
    );
    const twice = own.find(([key], index) => ours.includes(key) && own.findIndex(([other]) => other === key) < index);
    if (twice) context.issues.push({ code: 'custom', input, message: `has the key "${twice[0]}" twice` });
    const fields = new Map(own);
    for (const [key, value] of entries) {
      if (isEmpty(value)) continue;
      const remedy = remedies[key] ? `; ${remedies[key]}` : '';
      if (Object.hasOwn(neutral, key) && !neutral[key].some((each) => isSame(value, each))) {
        const unless = neutral[key].length > 0 ? ` unless it is ${JSON.stringify(neutral[key][0])}` : '';
        refuse(key, `is not supported${unless}${remedy}`);
      }
      if (!Object.hasOwn(renamed, key)) continue;
      const meant = renamed[key](value);
      if (!meant) refuse(key, `is not supported with this value${remedy}`);
      for (const [name, given] of Object.entries(meant ?? {})) {
        if (isEmpty(given)) continue;
        if (isEmpty(fields.get(name))) fields.set(name, given);
        else if (!isDeepStrictEqual(fields.get(name), given)) refuse(key, `contradicts ${name}; give one of them`);
      }
    }
    return Object.fromEntries(fields);
  };
  return z.preprocess(translate, section(shape));
}
