/**
 * One block of a strip times one block of activations. The integer sums are exact in every variant and
 * all kernels scale them with `addScaled`, so a row's result does not depend on the path that it took.
 * Both operands come as eight quads, so that either can stay in registers while the other changes.
 *
 * The sums are chains, not trees. V8 orders instructions by their distance from the result, so a tree makes it load
 * every operand first and run out of registers.
 */

import { addNarrow, DOT32, dotPairs, dotQuads, madd, widenPairs, zero } from '../simd';
import { CENTRING, CORRECTION, SCALE, SIGN_MASKS } from './activations';
import { BlockType } from './block-type';

/** How far past its totals a block's first part leaves its integer sums: beyond the last token's. */
const CARRY: usize = 256;

/** Four bytes in every lane. Offsets are spelled out because only a literal one folds into the instruction. */
function splatQuad(block: usize, quad: i32): v128 {
  // biome-ignore format: a table
  switch (quad) {
    case 0: return v128.load32_splat(block, 0);
    case 1: return v128.load32_splat(block, 4);
    case 2: return v128.load32_splat(block, 8);
    case 3: return v128.load32_splat(block, 12);
    case 4: return v128.load32_splat(block, 16);
    case 5: return v128.load32_splat(block, 20);
    case 6: return v128.load32_splat(block, 24);
    default: return v128.load32_splat(block, 28);
  }
}

/**
 * Whether a block goes in two parts of four quads, or in one of eight. Q6_K needs the other registers to unpack, and
 * signed weights for the activations' masks.
 */
export function inHalves<T extends BlockType>(): bool {
  return changetype<T>(0).valueBits() >= 6;
}

/** The quad that comes `step`th in a part. Outside Q6_K, quads n and n + 4 share bytes, so they follow each other. */
function quadOf<T extends BlockType>(part: i32, step: i32): i32 {
  const place = 4 * part + step;
  return changetype<T>(0).valueBits() === 6 ? place : (place >> 1) + (place & 1) * 4;
}

export function weightQuad<T extends BlockType>(block: T, part: i32, step: i32): v128 {
  return inHalves<T>() && step >= 4 ? zero() : block.quad(quadOf<T>(part, step));
}

export function scaleOf<T extends BlockType>(block: T, part: i32, header: usize): v128 {
  return inHalves<T>() && part === 0 ? zero() : block.scale(header);
}

/** The activations under that quad. For signed weights, steps 4 to 7 are the masks of steps 0 to 3. */
export function activationQuad<T extends BlockType>(block: usize, part: i32, step: i32): v128 {
  if (!inHalves<T>() || step < 4) return splatQuad(block, quadOf<T>(part, step));
  return changetype<T>(0).valueBits() === 8 ? splatQuad(block + SIGN_MASKS, quadOf<T>(part, step - 4)) : zero();
}

function addQuads(sums: v128, w0: v128, w1: v128, w2: v128, w3: v128, a0: v128, a1: v128, a2: v128, a3: v128): v128 {
  return dotQuads(a3, w3, dotQuads(a2, w2, dotQuads(a1, w1, dotQuads(a0, w0, sums))));
}

/** The rest of half a block. A 16-bit lane holds it if the weights have five bits, or have six and are centred. */
function addThree(sums: v128, w1: v128, w2: v128, w3: v128, a1: v128, a2: v128, a3: v128): v128 {
  return addNarrow(addNarrow(addNarrow(sums, w1, a1), w2, a2), w3, a3);
}

/** Q6_K's scales for one half of a block, as `timesScales` takes them, from the eight that `second` gives. */
export function scalesOfHalf(scales: v128, half: usize): v128 {
  if (VARIANT === DOT32) return half ? i32x4.extend_high_i16x8_s(scales) : i32x4.extend_low_i16x8_s(scales);
  if (half) return i16x8.shuffle(scales, scales, 4, 4, 5, 5, 6, 6, 7, 7);
  return i16x8.shuffle(scales, scales, 0, 0, 1, 1, 2, 2, 3, 3);
}

export function timesScales(narrow: v128, scales: v128): v128 {
  return VARIANT === DOT32 ? i32x4.mul(narrow, scales) : i32x4.dot_i16x8_s(narrow, scales);
}

/** Turns a block's integer sums into floats, and adds them to `total`. */
export function addScaled<T extends BlockType>(
  sums: v128,
  d: v128,
  correction: v128,
  scale: v128,
  offset: v128,
  total: v128,
): v128 {
  const floats = f32x4.convert_i32x4_s(sums);
  if (changetype<T>(0).valueBits() === 6) return madd(f32x4.mul(floats, d), scale, total);
  if (changetype<T>(0).storesOffset()) return madd(correction, offset, madd(f32x4.mul(floats, d), scale, total));
  return madd(madd(floats, d, correction), scale, total);
}

/** Adds the product to the four rows' totals at `totals`. `block` is where the activations `a0` to `a7` came from. */
// biome-ignore format: quads read best in rows
export function addPart<T extends BlockType>(
  w0: v128, w1: v128, w2: v128, w3: v128, w4: v128, w5: v128, w6: v128, w7: v128, scale: v128, offset: v128,
  a0: v128, a1: v128, a2: v128, a3: v128, a4: v128, a5: v128, a6: v128, a7: v128, block: usize, part: i32, totals: usize,
): void {
  const bits = changetype<T>(0).valueBits();
  let sums = part ? v128.load(totals + CARRY) : zero();
  if (bits === 8) {
    sums = addQuads(sums, a0, a1, a2, a3, v128.xor(w0, a4), v128.xor(w1, a5), v128.xor(w2, a6), v128.xor(w3, a7));
  } else if (bits === 6) {
    const centring = part ? v128.load32_splat(block, CENTRING + 4) : v128.load32_splat(block, CENTRING);
    const half = addThree(addNarrow(centring, w0, a0), w1, w2, w3, a1, a2, a3);
    sums = part ? i32x4.add(sums, timesScales(half, scalesOfHalf(offset, 1))) : timesScales(half, scalesOfHalf(offset, 0));
  } else if (VARIANT === DOT32) {
    sums = addQuads(addQuads(sums, w0, w1, w2, w3, a0, a1, a2, a3), w4, w5, w6, w7, a4, a5, a6, a7);
  } else {
    const early = widenPairs(addThree(dotPairs(a0, w0), w1, w2, w3, a1, a2, a3));
    sums = i32x4.add(early, widenPairs(addThree(dotPairs(a4, w4), w5, w6, w7, a5, a6, a7)));
  }
  if (inHalves<T>() && part === 0) {
    v128.store(totals + CARRY, sums);
    return;
  }

  const d = v128.load32_splat(block, SCALE);
  const correction = bits === 6 ? d : v128.load32_splat(block, CORRECTION);
  v128.store(totals, addScaled<T>(sums, d, correction, scale, offset, v128.load(totals)));
}
