/** Conversions between 32-bit floats and the bit patterns of IEEE half floats and of bfloat16. */
export const LARGEST_HALF = 65_504;

const float = new Float32Array(1);
const bits = new Uint32Array(float.buffer);

export function halfToFloat(half: number): number {
  const exponent = (half >> 10) & 31;
  const fraction = half & 1023;
  if (exponent === 0) return (half & 0x8000 ? -fraction : fraction) * 2 ** -24;
  bits[0] = ((half & 0x8000) << 16) | ((exponent === 31 ? 255 : exponent + 112) << 23) | (fraction << 13);
  return float[0];
}

/** `value` / 2^`shift`, to the nearest whole number and ties to even. */
function shiftRounded(value: number, shift: number): number {
  return (value + (1 << (shift - 1)) - 1 + ((value >>> shift) & 1)) >>> shift;
}

/** Rounds to nearest, ties to even; from 65,520 the result is infinite. */
export function floatToHalf(value: number): number {
  float[0] = value;
  const sign = (bits[0] >>> 16) & 0x8000;
  const magnitude = bits[0] & 0x7fffffff;
  const exponent = magnitude >>> 23;
  if (magnitude > 0x7f800000) return sign | 0x7e00;
  if (exponent > 142) return sign | 0x7c00;
  if (exponent > 112) return sign | shiftRounded(magnitude - (112 << 23), 13);
  if (exponent < 102) return sign;
  return sign | shiftRounded((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
}

/** Rounds to nearest, ties to even. */
export function floatToBfloat(value: number): number {
  float[0] = value;
  return Number.isNaN(value) ? 0x7fc0 : shiftRounded(bits[0], 16);
}
