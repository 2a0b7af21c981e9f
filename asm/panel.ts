/**
 * The float product behind attention and unquantized weights: a few vectors times a panel of 16 lanes by `depth`
 * steps. Each sum runs through the steps in order whatever the tile, so a row's result never depends on its batch.
 * The type parameter is one of the classes in `quant/float.ts`.
 */
import { madd, zero } from './simd';

export const PANEL_LANES: usize = 16;

/** Where 16-bit panels keep a lane: lanes n and n + 4 share 32 bits, so that each four widen with a shift. */
export function halfSlot(lane: usize): usize {
  return (lane & 8) * 2 + (lane & 3) * 4 + ((lane & 4) >> 1);
}

function start(sums: usize, resume: bool): v128 {
  return resume ? v128.load(sums) : zero();
}

/** All 16 lanes for one vector, or for two. */
function wideTile<T>(
  two: bool,
  vectors: usize,
  vectorStride: usize,
  panel: usize,
  depth: usize,
  sums: usize,
  sumStride: usize,
  resume: bool,
): void {
  const next = sums + sumStride;
  let a0 = start(sums, resume);
  let a1 = start(sums + 16, resume);
  let a2 = start(sums + 32, resume);
  let a3 = start(sums + 48, resume);
  let b0 = start(next, two && resume);
  let b1 = start(next + 16, two && resume);
  let b2 = start(next + 32, two && resume);
  let b3 = start(next + 48, two && resume);
  let step = panel;
  let at = vectors;
  const end = vectors + depth * 4;
  do {
    const left = changetype<T>(step);
    const right = changetype<T>(step + 8 * left.bytes());
    const a = v128.load32_splat(at);
    const b = two ? v128.load32_splat(at + vectorStride) : a;
    let lanes = left.firstFour();
    a0 = madd(lanes, a, a0);
    if (two) b0 = madd(lanes, b, b0);
    lanes = left.lastFour();
    a1 = madd(lanes, a, a1);
    if (two) b1 = madd(lanes, b, b1);
    lanes = right.firstFour();
    a2 = madd(lanes, a, a2);
    if (two) b2 = madd(lanes, b, b2);
    lanes = right.lastFour();
    a3 = madd(lanes, a, a3);
    if (two) b3 = madd(lanes, b, b3);
    at += 4;
    step += PANEL_LANES * changetype<T>(0).bytes();
  } while (at < end);
  storeEight(sums, a0, a1);
  storeEight(sums + 32, a2, a3);
  if (!two) return;
  storeEight(next, b0, b1);
  storeEight(next + 32, b2, b3);
}

/** Eight lanes for four vectors. */
function tallTile<T>(
  vectors: usize,
  vectorStride: usize,
  panel: usize,
  depth: usize,
  sums: usize,
  sumStride: usize,
  resume: bool,
): void {
  let a0 = start(sums, resume);
  let a1 = start(sums + 16, resume);
  let b0 = start(sums + sumStride, resume);
  let b1 = start(sums + sumStride + 16, resume);
  let c0 = start(sums + 2 * sumStride, resume);
  let c1 = start(sums + 2 * sumStride + 16, resume);
  let d0 = start(sums + 3 * sumStride, resume);
  let d1 = start(sums + 3 * sumStride + 16, resume);
  let step = panel;
  let at = vectors;
  const end = vectors + depth * 4;
  do {
    const first = changetype<T>(step).firstFour();
    const last = changetype<T>(step).lastFour();
    let factor = v128.load32_splat(at);
    a0 = madd(first, factor, a0);
    a1 = madd(last, factor, a1);
    factor = v128.load32_splat(at + vectorStride);
    b0 = madd(first, factor, b0);
    b1 = madd(last, factor, b1);
    factor = v128.load32_splat(at + 2 * vectorStride);
    c0 = madd(first, factor, c0);
    c1 = madd(last, factor, c1);
    factor = v128.load32_splat(at + 3 * vectorStride);
    d0 = madd(first, factor, d0);
    d1 = madd(last, factor, d1);
    at += 4;
    step += PANEL_LANES * changetype<T>(0).bytes();
  } while (at < end);
  storeEight(sums, a0, a1);
  storeEight(sums + sumStride, b0, b1);
  storeEight(sums + 2 * sumStride, c0, c1);
  storeEight(sums + 3 * sumStride, d0, d1);
}

function storeEight(at: usize, first: v128, last: v128): void {
  v128.store(at, first);
  v128.store(at + 16, last);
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
  const eightLanes = 8 * changetype<T>(panel).bytes();
  for (let done: usize = 0; done < count; ) {
    const from = vectors + done * vectorStride;
    const to = sums + done * sumStride;
    if (count - done >= 4) {
      for (let side: usize = 0; side < 2; side++) {
        tallTile<T>(from, vectorStride, panel + side * eightLanes, depth, to + side * 32, sumStride, resume);
      }
      done += 4;
    } else if (count - done >= 2) {
      wideTile<T>(true, from, vectorStride, panel, depth, to, sumStride, resume);
      done += 2;
    } else {
      wideTile<T>(false, from, vectorStride, panel, depth, to, sumStride, resume);
      done += 1;
    }
  }
}
