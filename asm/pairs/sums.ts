/**
 * The life of one sum: a pair of one strip times a pair of one token. Both tiles are made of these steps, so a row's
 * result does not depend on the tile, and the integers are the same in every variant.
 */
import { DOT32, madd, zero } from '../simd';
import { TOKEN_TOTALS } from '../strips';
import { CENTRING, FRACTIONS, MEANS, SCALE, splatOfToken } from './activations';
import { NIBBLE_BYTES, PairType } from './pair-type';

/** With `SDOT` the blocks take turns of four vectors. Otherwise both are summed in one turn of eight. */
export const TURN_VECTORS: usize = VARIANT === DOT32 ? 4 : 8;

/** 16-bit sums may wrap on the way: centred, they end within ±32 × 8 × 127. */
export function start(input: usize, token: i32): v128 {
  return VARIANT === DOT32 ? zero() : splatOfToken(input + CENTRING, token, false);
}

/** Makes room for the next block's sum in the lower 16 bits. */
export function nextTurn(sums: v128): v128 {
  return VARIANT === DOT32 ? i32x4.shl(sums, 16) : sums;
}

/**
 * With `SDOT` a lane is one number: the second block's sum × 2¹⁶ plus the first's. The centring lifts the first by 2¹⁵,
 * so that it borrows nothing from the second, and this takes the lift away.
 */
function settled(sums: v128, input: usize, token: i32): v128 {
  if (VARIANT !== DOT32) return sums;
  return v128.xor(i32x4.add(sums, splatOfToken(input + CENTRING, token, false)), i32x4.splat(0x8000));
}

/** Scales the sum and adds it to the token's total. `pair`, `header` and `totals` are those of its strip. */
// biome-ignore format: the weights, then the token
export function finish<T extends PairType>(
  sums: v128, pair: usize, header: usize, totals: usize,
  input: usize, token: i32,
): void {
  const type = changetype<T>(pair + NIBBLE_BYTES);
  const fractions = splatOfToken(input + FRACTIONS, token, false);
  const means = type.hasOffsets() ? splatOfToken(input + MEANS, token, false) : zero();
  const product = type.product(settled(sums, input, token), fractions, means, header);
  const total = totals + token * TOKEN_TOTALS;
  v128.store(total, madd(product, splatOfToken(input + SCALE, token, false), v128.load(total)));
}
