/**
 * The product behind attention and unquantized weights: a few vectors times a panel of 16 lanes by `depth` steps. Each
 * sum runs through the steps in order whatever the tile, so a row's result never depends on its batch. The type
 * parameter is one of the classes in `quant/float.ts`, or `Quads`.
 */
import { madd, zero } from './simd';

export const PANEL_LANES: usize = 16;

/** Where 16-bit panels keep a lane: lanes n and n + 4 share 32 bits, so that each four widen with a shift. */
export function halfSlot(lane: usize): usize {
  return (lane & 8) * 2 + (lane & 3) * 4 + ((lane & 4) >> 1);
}

/** A step is four signed bytes of each lane and of each vector, and the sums are integers. */
@unmanaged
export class Quads {
  bytes(): usize {
    return 4;
  }
  firstFour(): v128 {
    return v128.load(changetype<usize>(this));
  }
  lastFour(): v128 {
    return v128.load(changetype<usize>(this) + 16);
  }
}

function evenBytes(bytes: v128): v128 {
  return i16x8.shr_s(i16x8.shl(bytes, 8), 8);
}

function addProduct<T>(step: T, lanes: v128, factor: v128, sums: v128): v128 {
  if (!(step instanceof Quads)) return madd(lanes, factor, sums);
  // x86 has no product of two signed bytes.
  const even = i32x4.dot_i16x8_s(evenBytes(lanes), evenBytes(factor));
  return i32x4.add(i32x4.add(sums, even), i32x4.dot_i16x8_s(i16x8.shr_s(lanes, 8), i16x8.shr_s(factor, 8)));
}

function storeSums(at: usize, wide: bool, first: v128, second: v128, third: v128, fourth: v128): void {
  v128.store(at, first);
  v128.store(at + 16, second);
  if (!wide) return;
  v128.store(at + 32, third);
  v128.store(at + 48, fourth);
}

/** 1 to 4 vectors times 16 lanes, or 8 unless `wide`. Both are constants, so the compiler drops the unused sums. */
function tile<T>(
  count: usize,
  wide: bool,
  vectors: usize,
  vectorStride: usize,
  panel: usize,
  depth: usize,
  sums: usize,
  sumStride: usize,
  resume: bool,
): void {
  let a0 = zero();
  let a1 = zero();
  let a2 = zero();
  let a3 = zero();
  let b0 = zero();
  let b1 = zero();
  let b2 = zero();
  let b3 = zero();
  let c0 = zero();
  let c1 = zero();
  let c2 = zero();
  let c3 = zero();
  let d0 = zero();
  let d1 = zero();
  let d2 = zero();
  let d3 = zero();
  if (resume) {
    a0 = v128.load(sums);
    a1 = v128.load(sums + 16);
    if (wide) a2 = v128.load(sums + 32);
    if (wide) a3 = v128.load(sums + 48);
    if (count > 1) b0 = v128.load(sums + sumStride);
    if (count > 1) b1 = v128.load(sums + sumStride + 16);
    if (count > 1 && wide) b2 = v128.load(sums + sumStride + 32);
    if (count > 1 && wide) b3 = v128.load(sums + sumStride + 48);
    if (count > 2) c0 = v128.load(sums + 2 * sumStride);
    if (count > 2) c1 = v128.load(sums + 2 * sumStride + 16);
    if (count > 2 && wide) c2 = v128.load(sums + 2 * sumStride + 32);
    if (count > 2 && wide) c3 = v128.load(sums + 2 * sumStride + 48);
    if (count > 3) d0 = v128.load(sums + 3 * sumStride);
    if (count > 3) d1 = v128.load(sums + 3 * sumStride + 16);
    if (count > 3 && wide) d2 = v128.load(sums + 3 * sumStride + 32);
    if (count > 3 && wide) d3 = v128.load(sums + 3 * sumStride + 48);
  }
  let step = panel;
  let at = vectors;
  const end = vectors + depth * 4;
  do {
    const left = changetype<T>(step);
    const right = changetype<T>(step + 8 * left.bytes());
    const a = v128.load32_splat(at);
    const b = count > 1 ? v128.load32_splat(at + vectorStride) : a;
    const c = count > 2 ? v128.load32_splat(at + 2 * vectorStride) : a;
    const d = count > 3 ? v128.load32_splat(at + 3 * vectorStride) : a;
    let lanes = left.firstFour();
    a0 = addProduct(left, lanes, a, a0);
    if (count > 1) b0 = addProduct(left, lanes, b, b0);
    if (count > 2) c0 = addProduct(left, lanes, c, c0);
    if (count > 3) d0 = addProduct(left, lanes, d, d0);
    lanes = left.lastFour();
    a1 = addProduct(left, lanes, a, a1);
    if (count > 1) b1 = addProduct(left, lanes, b, b1);
    if (count > 2) c1 = addProduct(left, lanes, c, c1);
    if (count > 3) d1 = addProduct(left, lanes, d, d1);
    if (wide) {
      lanes = right.firstFour();
      a2 = addProduct(left, lanes, a, a2);
      if (count > 1) b2 = addProduct(left, lanes, b, b2);
      if (count > 2) c2 = addProduct(left, lanes, c, c2);
      if (count > 3) d2 = addProduct(left, lanes, d, d2);
      lanes = right.lastFour();
      a3 = addProduct(left, lanes, a, a3);
      if (count > 1) b3 = addProduct(left, lanes, b, b3);
      if (count > 2) c3 = addProduct(left, lanes, c, c3);
      if (count > 3) d3 = addProduct(left, lanes, d, d3);
    }
    at += 4;
    step += PANEL_LANES * left.bytes();
  } while (at < end);
  storeSums(sums, wide, a0, a1, a2, a3);
  if (count > 1) storeSums(sums + sumStride, wide, b0, b1, b2, b3);
  if (count > 2) storeSums(sums + 2 * sumStride, wide, c0, c1, c2, c3);
  if (count > 3) storeSums(sums + 3 * sumStride, wide, d0, d1, d2, d3);
}

/** sums[v][lane] = Σ vectors[v][step] × panel[step][lane], on top of what `sums` holds under `resume`. */
export function multiplyPanel<T>(
  vectors: usize,
  vectorStride: usize,
  count: usize,
  panel: usize,
  depth: usize,
  sums: usize,
  sumStride: usize,
  resume: bool,
): void {
  let from = vectors;
  let to = sums;
  let left = count;
  for (; left >= 4; left -= 4, from += 4 * vectorStride, to += 4 * sumStride) {
    tile<T>(4, false, from, vectorStride, panel, depth, to, sumStride, resume);
    tile<T>(4, false, from, vectorStride, panel + 8 * changetype<T>(0).bytes(), depth, to + 32, sumStride, resume);
  }
  if (left >= 2) tile<T>(2, true, from, vectorStride, panel, depth, to, sumStride, resume);
  if (left & 1)
    tile<T>(1, true, from + (left - 1) * vectorStride, 0, panel, depth, to + (left - 1) * sumStride, 0, resume);
}
