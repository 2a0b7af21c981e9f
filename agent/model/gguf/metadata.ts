/** A GGUF file's keys and values, with getters that name the key when it is missing or of the wrong kind. */
import { HexlingError } from '../../errors.js';
import type { FixedType } from './format.js';
import { StringArray } from './string-array.js';

/** A value with its type in the file, so that what was read can be written again. */
export type GgufValue =
  | { readonly type: Exclude<FixedType, 'bool'>; readonly value: number | bigint }
  | { readonly type: 'bool'; readonly value: boolean }
  | { readonly type: 'string'; readonly value: string }
  | { readonly type: 'array'; readonly element: FixedType; readonly value: ArrayLike<number> | ArrayLike<bigint> }
  | { readonly type: 'array'; readonly element: 'string'; readonly value: StringArray };

/** Short ways to make the values that models use. */
export const ggufValue = {
  u32: (value: number): GgufValue => ({ type: 'u32', value }),
  f32: (value: number): GgufValue => ({ type: 'f32', value }),
  bool: (value: boolean): GgufValue => ({ type: 'bool', value }),
  string: (value: string): GgufValue => ({ type: 'string', value }),
  array: (element: FixedType, value: ArrayLike<number>): GgufValue => ({ type: 'array', element, value }),
  strings: (value: readonly (string | Uint8Array)[]): GgufValue => ({
    type: 'array',
    element: 'string',
    value: StringArray.from(value),
  }),
};

function finiteNumber({ value }: GgufValue): number | undefined {
  const isNumber = typeof value === 'number' || typeof value === 'bigint';
  return isNumber && Number.isFinite(Number(value)) ? Number(value) : undefined;
}

/** Each getter throws when the key is absent, unless it is given a fallback. */
export class Metadata extends Map<string, GgufValue> {
  constructor(
    values: Iterable<readonly [string, GgufValue]>,
    /** The file, for messages. */
    readonly path: string,
  ) {
    super(values);
  }

  string(key: string, fallback?: string): string {
    return this.typed(key, fallback, 'a string', (found) => (found.type === 'string' ? found.value : undefined));
  }

  boolean(key: string, fallback?: boolean): boolean {
    return this.typed(key, fallback, 'true or false', (found) => (found.type === 'bool' ? found.value : undefined));
  }

  number(key: string, fallback?: number): number {
    return this.typed(key, fallback, 'a finite number', finiteNumber);
  }

  integer(key: string, fallback?: number): number {
    return this.typed(key, fallback, 'a whole number', (found) => {
      const value = finiteNumber(found);
      return Number.isSafeInteger(value) ? value : undefined;
    });
  }

  strings(key: string, fallback?: StringArray): StringArray {
    return this.typed(key, fallback, 'an array of strings', ({ value }) =>
      value instanceof StringArray ? value : undefined,
    );
  }

  /** An array of any numeric type; booleans are 0 and 1. */
  numbers(key: string, fallback?: ArrayLike<number>): ArrayLike<number> {
    return this.typed(key, fallback, 'an array of numbers', (found) => {
      if (found.type !== 'array' || found.element === 'string') return undefined;
      const values: ArrayLike<number | bigint> = found.value;
      return typeof values[0] === 'bigint' ? Float64Array.from(values, Number) : (values as ArrayLike<number>);
    });
  }

  private typed<T>(key: string, fallback: T | undefined, kind: string, read: (found: GgufValue) => T | undefined): T {
    const found = this.get(key);
    const value = found ? read(found) : fallback;
    if (value !== undefined) return value;
    throw damaged(this.path, found ? `metadata ${key} is not ${kind}` : `metadata ${key} is missing`);
  }
}

/** The error for a file that contradicts the format or itself. */
export function damaged(path: string, fault: string): HexlingError {
  return new HexlingError('invalid_model', `${path}: ${fault}; fetch or convert the model again`);
}
