/**
 * The prefill kernel: one unpacked block of two strips times four tokens. Eight sums stay in registers, and each load
 * feeds two or four dot products. It adds in the same order as `block-product.ts`.
 */

import { fence } from '../fence';
import { addNarrow, DOT32, dotQuads, widenPairs, zero } from '../simd';
import { TOKEN_TOTALS } from '../strips';
import { activationBytes, CENTRING, CORRECTION, SCALE, SIGN_MASKS } from './activations';
import { addScaled, scalesOfHalf, timesScales } from './block-product';
import { BlockType } from './block-type';

export const TILE_TOKENS: usize = 4;
/** Two strips' blocks, interleaved: eight quads, the scale, and two more factors of each. Then eight sums. */
export const UNPACKED_BYTES: usize = 480;
const EARLY_SUMS: usize = 352;

/** Writes one strip's half of an unpacked pair. */
export function unpackBlock<T extends BlockType>(block: T, header: usize, target: usize): void {
  v128.store(target, block.quad(0));
  v128.store(target + 128, block.quad(4));
  v128.store(target + 32, block.quad(1));
  v128.store(target + 160, block.quad(5));
  v128.store(target + 64, block.quad(2));
  v128.store(target + 192, block.quad(6));
  v128.store(target + 96, block.quad(3));
  v128.store(target + 224, block.quad(7));
  v128.store(target + 256, block.scale(header));
  const second = block.second(header);
  v128.store(target + 288, block.valueBits() === 6 ? scalesOfHalf(second, 0) : second);
  if (block.valueBits() === 6) v128.store(target + 320, scalesOfHalf(second, 1));
}

/** Four bytes of one of the tile's tokens, in every lane. Only a literal offset folds into the instruction. */
function splatToken<T extends BlockType>(at: usize, token: i32): v128 {
  const signed = changetype<T>(0).valueBits() === 8;
  if (token === 0) return v128.load32_splat(at);
  if (token === 1) return signed ? v128.load32_splat(at, 80) : v128.load32_splat(at, 48);
  if (token === 2) return signed ? v128.load32_splat(at, 160) : v128.load32_splat(at, 96);
  return signed ? v128.load32_splat(at, 240) : v128.load32_splat(at, 144);
}

function start<T extends BlockType>(block: usize, half: usize, token: i32): v128 {
  return changetype<T>(0).valueBits() === 6 ? splatToken<T>(block + CENTRING + 4 * half, token) : zero();
}

function step<T extends BlockType>(sums: v128, weights: v128, at: usize, token: i32): v128 {
  const values = splatToken<T>(at, token);
  if (changetype<T>(0).valueBits() !== 8) return addNarrow(sums, weights, values);
  return dotQuads(v128.xor(weights, splatToken<T>(at + SIGN_MASKS, token)), values, sums);
}

function widened(narrow: v128): v128 {
  return VARIANT === DOT32 ? narrow : widenPairs(narrow);
}

/** Adds one sum to its total. Narrow sums come by half blocks, and the first half's waits in `pair`. */
// biome-ignore format: the sum's place
function finish<T extends BlockType>(narrow: v128, pair: usize, half: usize, side: usize, at: usize, token: i32, totals: usize): void {
  const bits = changetype<T>(0).valueBits();
  let sums = narrow;
  if (bits !== 8) {
    sums = bits === 6 ? timesScales(narrow, v128.load(pair + 288 + 32 * half + side)) : widened(narrow);
    const early = pair + EARLY_SUMS + token * 32 + side;
    if (half === 0) {
      v128.store(early, sums);
      return;
    }
    sums = i32x4.add(sums, v128.load(early));
  }
  const d = splatToken<T>(at + SCALE, token);
  const correction = bits === 6 ? d : splatToken<T>(at + CORRECTION, token);
  const offset = changetype<T>(0).storesOffset() ? v128.load(pair + 288 + side) : d;
  const to = totals + token * TOKEN_TOTALS + side;
  v128.store(to, addScaled<T>(sums, d, correction, v128.load(pair + 256 + side), offset, v128.load(to)));
}

// biome-ignore format: a tile reads best as a table
function addColumns<T extends BlockType>(pair: usize, half: usize, quads: usize, block: usize, totals: usize): void {
  let weights = pair + half * 128;
  let at = block + half * 16;
  const end = weights + quads * 32;
  let a0 = start<T>(block, half, 0); let b0 = a0;
  let a1 = start<T>(block, half, 1); let b1 = a1;
  let a2 = start<T>(block, half, 2); let b2 = a2;
  let a3 = start<T>(block, half, 3); let b3 = a3;
  // A real loop: unrolled, V8 would load every operand first and spill them.
  do {
    const left = v128.load(weights);
    const right = v128.load(weights + 16);
    a0 = step<T>(a0, left, at, 0); b0 = step<T>(b0, right, at, 0);
    a1 = step<T>(a1, left, at, 1); b1 = step<T>(b1, right, at, 1);
    if (changetype<T>(0).valueBits() === 8 && fence(weights)) break;
    a2 = step<T>(a2, left, at, 2); b2 = step<T>(b2, right, at, 2);
    a3 = step<T>(a3, left, at, 3); b3 = step<T>(b3, right, at, 3);
    at += 4;
    weights += 32;
  } while (weights < end);
  finish<T>(a0, pair, half, 0, block, 0, totals); finish<T>(b0, pair, half, 16, block, 0, totals);
  finish<T>(a1, pair, half, 0, block, 1, totals); finish<T>(b1, pair, half, 16, block, 1, totals);
  finish<T>(a2, pair, half, 0, block, 2, totals); finish<T>(b2, pair, half, 16, block, 2, totals);
  finish<T>(a3, pair, half, 0, block, 3, totals); finish<T>(b3, pair, half, 16, block, 3, totals);
}

/** Adds the unpacked `pair` times the activations from `input` to `end`, a whole number of tiles. */
export function addTiles<T extends BlockType>(pair: usize, input: usize, end: usize, totals: usize): void {
  const bits = changetype<T>(0).valueBits();
  let block = input;
  let to = totals;
  do {
    addColumns<T>(pair, 0, bits === 8 ? 8 : 4, block, to);
    if (bits !== 8) addColumns<T>(pair, 1, 4, block, to);
    block += TILE_TOKENS * activationBytes(bits === 8);
    to += TILE_TOKENS * TOKEN_TOTALS;
  } while (block < end);
}
