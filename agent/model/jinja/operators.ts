/** Python's binary operators. */
import { repr, str } from './print.js';
import { areEqual, compare, indexOf, isIn, isNumber, Tuple, tuple, type Value, wrongType } from './values.js';

type Operator = (a: Value, b: Value) => Value;

/** Integers stay exact. */
function arithmetic(
  onFloats: (a: number, b: number) => number,
  onIntegers?: (a: bigint, b: bigint) => Value,
): Operator {
  return (a, b) => {
    if (!isNumber(a) || !isNumber(b)) return wrongType(isNumber(a) ? b : a, 'a number');
    const exact = onIntegers && typeof a !== 'number' && typeof b !== 'number';
    return exact ? onIntegers(BigInt(a), BigInt(b)) : onFloats(Number(a), Number(b));
  };
}

/** It has the sign of `b`. */
const modulo = (a: bigint, b: bigint): bigint => ((a % b) + b) % b;

const sum = arithmetic(
  (a, b) => a + b,
  (a, b) => a + b,
);
const product = arithmetic(
  (a, b) => a * b,
  (a, b) => a * b,
);
const remainder = arithmetic((a, b) => a - b * Math.floor(a / b), modulo);

function add(a: Value, b: Value): Value {
  if (typeof a === 'string') return typeof b === 'string' ? a + b : wrongType(b, 'text');
  if (!Array.isArray(a)) return sum(a, b);
  if (!Array.isArray(b)) return wrongType(b, 'a list');
  return a instanceof Tuple ? tuple([...a, ...b]) : [...a, ...b];
}

function multiply(a: Value, b: Value): Value {
  if (isNumber(a)) return isNumber(b) ? product(a, b) : multiply(b, a);
  const times = Math.max(0, indexOf(b));
  if (typeof a === 'string') return a.repeat(times);
  return Array.isArray(a) ? Array.from({ length: times }).flatMap(() => a) : wrongType(a, 'a number');
}

/** `%` on text, without flags or widths. */
export function interpolate(format: string, values: readonly Value[]): string {
  let used = 0;
  return format.replace(/%(.)/gs, (directive, kind) => {
    if (kind === '%') return kind;
    if (!'sdr'.includes(kind)) throw new SyntaxError(`the format ${directive} is not supported`);
    return (kind === 'r' ? repr : str)(values[used++]);
  });
}

export const COMPARISONS: Record<string, (a: Value, b: Value) => boolean> = {
  '==': areEqual,
  '!=': (a, b) => !areEqual(a, b),
  '<': (a, b) => compare(a, b) < 0,
  '<=': (a, b) => compare(a, b) <= 0,
  '>': (a, b) => compare(a, b) > 0,
  '>=': (a, b) => compare(a, b) >= 0,
  in: isIn,
  'not in': (a, b) => !isIn(a, b),
};

export const OPERATORS: Record<string, Operator> = {
  ...COMPARISONS,
  '~': (a, b) => str(a) + str(b),
  '+': add,
  '*': multiply,
  '%': (a, b) => (typeof a === 'string' ? interpolate(a, b instanceof Tuple ? b : [b]) : remainder(a, b)),
  '/': arithmetic((a, b) => a / b),
  '-': arithmetic(
    (a, b) => a - b,
    (a, b) => a - b,
  ),
  '//': arithmetic(
    (a, b) => Math.floor(a / b),
    (a, b) => (a - modulo(a, b)) / b,
  ),
  '**': arithmetic(
    (a, b) => a ** b,
    (a, b) => (b < 0n ? Number(a) ** Number(b) : a ** b),
  ),
};
