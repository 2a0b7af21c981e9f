/** How a buffer holds numbers: as floats, or as 16-bit codes that span a range on both sides of zero. */
import { floatToHalf, halfToFloat } from '../../../../agent/model/quant/half.js';

export const ZERO_CODE = 32_768;
/** A value that is further out may have been clipped. */
export const SAFE_SHARE = 0.98;

export interface Coding {
  readonly type: 'f32' | 'f16' | 'u16';
  readonly range: number;
}

/**
 * The least range of codes that covers `size`. The matrix unit rounds the ratio of its three scales to 11 bits, and unless
 * that is exact, each channel of a product is off by up to 16 steps. So every range is a power of two.
 */
export function rangeFor(size: number): number {
  return 2 ** Math.ceil(Math.log2(size));
}

export function encoderFor({ type, range }: Coding): (value: number) => number {
  if (type !== 'u16') return type === 'f16' ? floatToHalf : (value) => value;
  const steps = ZERO_CODE / range;
  return (value) => Math.max(0, Math.min(2 * ZERO_CODE - 1, Math.round(value * steps) + ZERO_CODE));
}

export function decoderFor({ type, range }: Coding): (element: number) => number {
  if (type !== 'u16') return type === 'f16' ? halfToFloat : (value) => value;
  const step = range / ZERO_CODE;
  return (code) => (code - ZERO_CODE) * step;
}

export function elementsOf({ type }: Coding, { buffer }: Uint8Array): Float32Array | Uint16Array {
  return type === 'f32' ? new Float32Array(buffer) : new Uint16Array(buffer);
}

/** False for NaN. */
export function isWithin({ range }: Coding, value: number): boolean {
  return Math.abs(value) < SAFE_SHARE * range;
}
