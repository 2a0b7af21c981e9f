/** JSON numbers within bounds, digit by digit. */
import { EMPTY, type Expression, type Grammar, NOTHING } from './expression.js';

export interface Bounds {
  readonly minimum?: number;
  readonly maximum?: number;
  readonly exclusiveMinimum?: number;
  readonly exclusiveMaximum?: number;
}

type NumberType = 'integer' | 'number';

/** So that every integer is exact as a double. */
const WHOLE_DIGITS = 15;
const USUAL_DECIMALS = 9;
const MOST_DECIMALS = 40;
/** A narrow range gets the decimals to tell a million values apart. */
const DIGITS_OF_RANGE = 6;
const COST_OF_SEARCH = 50;
const ZERO = 0x30;

export const NUMBER_LIMITS = `numbers are written with at most ${WHOLE_DIGITS} digits before the point and ${MOST_DECIMALS} after it`;

/** Digits from `low` to `high`, which have one length. `whole` of them stand before the point. */
function digitsBetween(grammar: Grammar, low: string, high: string, whole: number): Expression {
  if (low === '') return EMPTY;
  const led = (from: number, to: number, least: string, most: string): Expression =>
    grammar.sequence(grammar.range(ZERO + from, ZERO + to), digitsBetween(grammar, least, most, whole - 1));
  const [first, last, lows, highs] = [Number(low[0]), Number(high[0]), low.slice(1), high.slice(1)];
  const [floor, ceiling] = ['0'.repeat(lows.length), '9'.repeat(lows.length)];
  const options: Expression[] = [];
  if (first === last) {
    options.push(led(first, first, lows, highs));
  } else {
    if (lows !== floor) options.push(led(first, first, lows, ceiling));
    if (highs !== ceiling) options.push(led(last, last, floor, highs));
    options.push(led(lows === floor ? first : first + 1, highs === ceiling ? last : last - 1, floor, ceiling));
  }
  const digits = grammar.sequence(whole === 0 ? '.' : '', grammar.choice(options));
  return whole <= 0 && Number(low) === 0 ? grammar.optional(digits) : digits;
}

/** `low` and `high` count units of the last decimal. */
function magnitudes(grammar: Grammar, low: bigint, high: bigint, decimals: number): Expression {
  const options: Expression[] = [];
  for (let whole = 1; whole <= WHOLE_DIGITS; whole++) {
    const width = whole + decimals;
    const [floor, ceiling] = [whole === 1 ? 0n : 10n ** BigInt(width - 1), 10n ** BigInt(width) - 1n];
    const [from, to] = [low > floor ? low : floor, high < ceiling ? high : ceiling];
    if (from > to) continue;
    options.push(digitsBetween(grammar, `${from}`.padStart(width, '0'), `${to}`.padStart(width, '0'), whole));
  }
  return grammar.choice(options);
}

/** The least count of units that passes, judged as the double that a reader will parse. */
function leastPassing(passes: (value: number) => boolean, decimals: number): bigint {
  let high = 10n ** BigInt(WHOLE_DIGITS + decimals);
  let low = -high;
  while (high - low > 1n) {
    const middle = (low + high) / 2n;
    if (passes(Number(`${middle}e-${decimals}`))) high = middle;
    else low = middle;
  }
  return high;
}

function anyNumber(grammar: Grammar): Expression {
  const digits = (most: number): Expression => grammar.repeat(grammar.range(ZERO, ZERO + 9), 1, most);
  const oneOf = (...texts: string[]): Expression => grammar.choice(texts.map((text) => grammar.text(text)));
  const counting = grammar.sequence(grammar.range(ZERO + 1, ZERO + 9), grammar.optional(digits(WHOLE_DIGITS - 1)));
  return grammar.sequence(
    oneOf('', '-'),
    grammar.choice([grammar.text('0'), counting]),
    grammar.optional(grammar.sequence('.', digits(17))),
    grammar.optional(grammar.sequence(oneOf('e', 'E'), oneOf('', '+', '-'), digits(2))),
  );
}

function isAboveLower({ minimum = -Infinity, exclusiveMinimum = -Infinity }: Bounds, value: number): boolean {
  return value >= minimum && value > exclusiveMinimum;
}

function isBelowUpper({ maximum = Infinity, exclusiveMaximum = Infinity }: Bounds, value: number): boolean {
  return value <= maximum && value < exclusiveMaximum;
}

function endsOf(bounds: Bounds): [number, number] {
  const { minimum = -Infinity, maximum = Infinity, exclusiveMinimum = -Infinity, exclusiveMaximum = Infinity } = bounds;
  return [Math.max(minimum, exclusiveMinimum), Math.min(maximum, exclusiveMaximum)];
}

export function numberFits(value: number, bounds: Bounds, type: NumberType): boolean {
  return (type === 'number' || Number.isInteger(value)) && isAboveLower(bounds, value) && isBelowUpper(bounds, value);
}

/** Whether any double does, however many digits it takes. */
export function someNumberFits(bounds: Bounds, type: NumberType): boolean {
  const [least, most] = endsOf(bounds);
  const middle = least / 2 + most / 2;
  const candidates = [least, most, middle, Math.round(middle), Number.MAX_VALUE, -Number.MAX_VALUE];
  return candidates.some((value) => numberFits(value, bounds, type));
}

export function numberExpression(grammar: Grammar, bounds: Bounds, type: NumberType): Expression {
  const [least, most] = endsOf(bounds);
  if (type === 'number' && least === -Infinity && most === Infinity) return anyNumber(grammar);
  if (!someNumberFits(bounds, type)) return NOTHING;
  const forRange = most > least ? DIGITS_OF_RANGE - Math.floor(Math.log10(most - least)) : 0;
  const mostDecimals = type === 'number' ? MOST_DECIMALS : 0;
  // A range of one value may need more.
  for (
    let decimals = Math.min(mostDecimals, Math.max(USUAL_DECIMALS, forRange));
    decimals <= mostDecimals;
    decimals++
  ) {
    grammar.spend(COST_OF_SEARCH);
    const low = leastPassing((value) => isAboveLower(bounds, value), decimals);
    const high = -leastPassing((value) => isBelowUpper(bounds, -value), decimals);
    if (low > high) continue;
    const negative = magnitudes(grammar, high < 0n ? -high : 1n, -low, decimals);
    return grammar.choice([magnitudes(grammar, low, high, decimals), grammar.sequence('-', negative)]);
  }
  return NOTHING;
}
