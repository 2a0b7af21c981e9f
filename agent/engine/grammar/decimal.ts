/** Numbers as they are written, without the rounding of a double. */

/** `digits` × 10 ^ `exponent` */
export interface Decimal {
  readonly digits: bigint;
  readonly exponent: number;
}

export const ZERO: Decimal = { digits: 0n, exponent: 0 };
export const ONE: Decimal = { digits: 1n, exponent: 0 };

/** A double counts as its shortest spelling, which is what its author wrote. */
export function decimalOf(number: string | number | bigint): Decimal {
  const [mantissa, exponent = 0] = `${number}`.split(/e/i);
  const [whole, fraction = ''] = mantissa.split('.');
  return { digits: BigInt(whole + fraction), exponent: Number(exponent) - fraction.length };
}

export function negated({ digits, exponent }: Decimal): Decimal {
  return { digits: -digits, exponent };
}

/** Of a positive number: it is below 10 to this power, and not below a tenth of that. */
export function magnitude({ digits, exponent }: Decimal): number {
  return `${digits}`.length + exponent;
}

/** Both in one unit, and that unit's exponent. */
function aligned(one: Decimal, other: Decimal): [bigint, bigint, number] {
  const unit = Math.min(one.exponent, other.exponent);
  const scaled = ({ digits, exponent }: Decimal): bigint => digits * 10n ** BigInt(exponent - unit);
  return [scaled(one), scaled(other), unit];
}

export function isBelow(one: Decimal, other: Decimal): boolean {
  const [a, b] = aligned(one, other);
  return a < b;
}

export function sum(one: Decimal, other: Decimal): Decimal {
  const [a, b, exponent] = aligned(one, other);
  return { digits: a + b, exponent };
}

export function isMultiple(value: Decimal, step: Decimal): boolean {
  const [a, b] = aligned(value, step);
  return a % b === 0n;
}

/** The least multiple that is not below `value`. */
export function roundedUp(value: Decimal, step: Decimal): Decimal {
  const [a, b, exponent] = aligned(value, step);
  return { digits: (a > 0n ? (a + b - 1n) / b : a / b) * b, exponent };
}

export function commonMultiple(one: Decimal, other: Decimal): Decimal {
  const [a, b, exponent] = aligned(one, other);
  let [divisor, rest] = [a, b];
  while (rest !== 0n) [divisor, rest] = [rest, divisor % rest];
  return { digits: (a / divisor) * b, exponent };
}

/** The same for equal numbers. */
export function keyOfDecimal({ digits, exponent }: Decimal): string {
  const text = `${digits}`;
  let length = text.length;
  while (text[length - 1] === '0') length--;
  return length === 0 ? '0' : `${text.slice(0, length)}e${exponent + text.length - length}`;
}
