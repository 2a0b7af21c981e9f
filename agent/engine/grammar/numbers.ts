/** JSON numbers within bounds and on a step. Each character is judged by whether a valid number begins that way. */
import {
  commonMultiple,
  type Decimal,
  decimalOf,
  isBelow,
  isMultiple,
  magnitude,
  negated,
  ONE,
  roundedUp,
  sum,
  ZERO,
} from './decimal.js';
import { type Expression, type Grammar, NOTHING } from './expression.js';

/** A bigint is an integer that no double holds. */
type Bound = number | bigint;

export interface NumberKeywords {
  readonly minimum?: Bound;
  readonly maximum?: Bound;
  readonly exclusiveMinimum?: Bound;
  readonly exclusiveMaximum?: Bound;
  readonly multipleOf?: Bound;
}

/** Both ends are included. */
export interface NumberRange {
  readonly low?: Decimal;
  readonly high?: Decimal;
  readonly step?: Decimal;
}

/** Those that a double has. */
const [LEAST_EXPONENT, MOST_EXPONENT] = [-324, 308];
const LARGEST = decimalOf(Number.MAX_VALUE);
/** Printers write an exponent from about here down. */
const TINY = decimalOf(1e-4);
const DIGITS_OF_DOUBLE = 17;
/** A longer number is more likely a model's loop than its meaning. */
const USUAL_LENGTH = 42;
const COST_OF_STATE = 10;
const DIGITS = '0123456789';
/** What `JSON.parse` makes of the largest 64-bit integers, which are one less. */
const ROUNDED_LIMITS = [2 ** 63, 2 ** 64];

function doubleAbove(value: number): number {
  if (value === 0) return Number.MIN_VALUE;
  const bits = new BigInt64Array(Float64Array.of(value).buffer);
  bits[0] += value > 0 ? 1n : -1n;
  return new Float64Array(bits.buffer)[0];
}

function boundOf(value: Bound): Decimal {
  return decimalOf(typeof value === 'number' && ROUNDED_LIMITS.includes(Math.abs(value)) ? BigInt(value) : value);
}

/** The least number that is above `value` also for a reader that rounds it to a double. */
function above(value: Bound): Decimal {
  if (typeof value === 'bigint') return decimalOf(value + 1n);
  return value === Number.MAX_VALUE ? sum(LARGEST, LARGEST) : decimalOf(doubleAbove(value));
}

function upTo(maximum: Bound): Decimal {
  return typeof maximum === 'number' && ROUNDED_LIMITS.includes(maximum)
    ? sum(boundOf(maximum), negated(ONE))
    : boundOf(maximum);
}

/** What all the schemas allow. */
export function rangeOf(schemas: readonly NumberKeywords[], isInteger: boolean): NumberRange {
  const all = (keyword: keyof NumberKeywords): Bound[] => schemas.flatMap((schema) => schema[keyword] ?? []);
  const lows = [...all('minimum').map(boundOf), ...all('exclusiveMinimum').map(above)];
  const highs = [...all('maximum').map(upTo), ...all('exclusiveMaximum').map((value) => negated(above(-value)))];
  const steps = [...all('multipleOf').map(decimalOf), ...(isInteger ? [ONE] : [])];
  return {
    low: lows[0] && lows.reduce((one, other) => (isBelow(one, other) ? other : one)),
    high: highs[0] && highs.reduce((one, other) => (isBelow(one, other) ? one : other)),
    step: steps[0] && steps.reduce(commonMultiple),
  };
}

export function isInRange(value: Decimal, { low, high, step }: NumberRange): boolean {
  return !(low && isBelow(value, low)) && !(high && isBelow(high, value)) && (!step || isMultiple(value, step));
}

/** The least exponent that passes a test which all higher ones pass too. */
function leastExponent(passes: (exponent: number) => boolean): number {
  let [low, high] = [LEAST_EXPONENT - 1, MOST_EXPONENT + 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (passes(middle)) high = middle;
    else low = middle;
  }
  return high;
}

/** The numbers of a range that are not negative, without a sign. */
class Magnitudes {
  private readonly low: Decimal;

  constructor(
    private readonly grammar: Grammar,
    private readonly range: NumberRange,
  ) {
    const low = range.low && isBelow(ZERO, range.low) ? range.low : ZERO;
    this.low = range.step ? roundedUp(low, range.step) : low;
  }

  get start(): Expression {
    const { grammar, range } = this;
    return isInRange(this.low, range) ? grammar.state(DIGITS, (digit) => this.after(digit), false, false) : NOTHING;
  }

  private after(text: string): Expression {
    const { grammar, range } = this;
    if (!/^(0|[1-9]\d*)(\.\d*)?$/.test(text)) return NOTHING;
    grammar.spend(COST_OF_STATE);
    const [value, hasPoint] = [decimalOf(text), text.includes('.')];
    const plain = hasPoint || text === '0' ? this.begins(value) : this.beginsWhole(value);
    if (!plain && !this.beginsScientific(text, value)) return NOTHING;
    const mayEnd = !text.endsWith('.');
    const step = (character: string): Expression => {
      if (!'eE'.includes(character)) return this.after(text + character);
      return mayEnd ? this.exponent(value) : NOTHING;
    };
    // An integer may be written 2.0, but a model that writes the point usually wants 2.5.
    const astray = !plain || text.length > USUAL_LENGTH || (hasPoint && !!range.step && isMultiple(range.step, ONE));
    return grammar.state(`${DIGITS}.eE`, step, mayEnd && isInRange(value, range), astray);
  }

  /** Whether further digits after those of `value` can make it valid. */
  private begins(value: Decimal): boolean {
    const { high, step } = this.range;
    const least = isBelow(value, this.low) ? this.low : step ? roundedUp(value, step) : value;
    return isBelow(least, { ...value, digits: value.digits + 1n }) && !(high && isBelow(high, least));
  }

  private beginsWhole({ digits }: Decimal): boolean {
    const { high } = this.range;
    if (!high) return true;
    const most = magnitude(high) - magnitude({ digits, exponent: 0 });
    const least = this.low.digits === 0n ? 0 : magnitude(this.low) - magnitude({ digits, exponent: 0 });
    for (let exponent = Math.max(0, least); exponent <= most; exponent++) {
      if (this.begins({ digits, exponent })) return true;
    }
    return false;
  }

  /** Whether an exponent can still make it valid. Not on a coarse step, where that would turn 2.5 into 2.5e1. */
  private beginsScientific(text: string, { digits, exponent }: Decimal): boolean {
    const { high = LARGEST, step } = this.range;
    if ((step && !isBelow(step, TINY)) || !/^[1-9](\.|$)/.test(text) || high.digits === 0n) return false;
    const begins = (power: number): boolean => {
      const value = { digits, exponent: exponent + power };
      return this.begins(value) && (text.length <= DIGITS_OF_DOUBLE + 1 || !isInRange(value, this.range));
    };
    const top = Math.min(magnitude(high) - 1, MOST_EXPONENT);
    return begins(top) || begins(top - 1);
  }

  private exponent({ digits, exponent }: Decimal): Expression {
    const { grammar, low } = this;
    const { high = LARGEST, step } = this.range;
    const scaled = (power: number): Decimal => ({ digits, exponent: exponent + power });
    const from = leastExponent((power) => isInRange(scaled(power), { low, step }));
    const to = leastExponent((power) => isBelow(high, scaled(power))) - 1;
    if (from > to) return NOTHING;
    const powers = Array.from({ length: to - from + 1 }, (_, index) => from + index);
    const state = (rests: string[]): Expression => {
      grammar.spend(rests.length / 16);
      const next = (first: string): Expression =>
        state(rests.flatMap((rest) => (rest[0] === first ? rest.slice(1) : [])));
      return rests.length > 0 ? grammar.state(`${DIGITS}+-`, next, rests.includes(''), false) : NOTHING;
    };
    const spellings = (power: number): string[] => {
      const size = `${Math.abs(power)}`;
      return (power < 0 ? ['-'] : ['', '+']).flatMap((sign) => [sign + size, sign + size.padStart(2, '0')]);
    };
    return grammar.later(() => state(powers.flatMap(spellings)));
  }
}

export function numberExpression(grammar: Grammar, range: NumberRange): Expression {
  const { low, high, step } = range;
  grammar.spend(COST_OF_STATE);
  const mirrored = { low: high && negated(high), high: low && negated(low), step };
  const negative = low && !isBelow(low, ZERO) ? NOTHING : new Magnitudes(grammar, mirrored).start;
  return grammar.choice([new Magnitudes(grammar, range).start, grammar.sequence('-', negative)]);
}
