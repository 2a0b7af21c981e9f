/**
 * The product behind attention and unquantized weights: a few vectors times a panel of 16 lanes by `depth` steps. Each
 * sum runs through the steps in order whatever the tile, so a row's result never depends on its batch. The type
 * parameter is one of the classes in `quant/float.ts`, or `Quads`.
 */
import { ARM64, dotQuads, madd, splatLane, zero } from './simd';

export const PANEL_LANES: usize = 16;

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

function addProduct<T>(lanes: v128, factor: v128, sums: v128): v128 {
  if (!(changetype<T>(0) instanceof Quads)) return madd(lanes, factor, sums);
  if (ARM64) return dotQuads(lanes, factor, sums);
  // x86 has no product of two signed bytes.
  const even = i32x4.dot_i16x8_s(evenBytes(lanes), evenBytes(factor));
  return i32x4.add(i32x4.add(sums, even), i32x4.dot_i16x8_s(i16x8.shr_s(lanes, 8), i16x8.shr_s(factor, 8)));
}

function lanesOf<T>(step: usize, quarter: usize): v128 {
  const eight = changetype<T>(step + (quarter >> 1) * 8 * changetype<T>(0).bytes());
  return quarter & 1 ? eight.lastFour() : eight.firstFour();
}

function loadFactors(steps: usize, at: usize): v128 {
  return steps > 1 ? v128.load64_zero(at) : v128.load32_splat(at);
}

function addSteps<T>(steps: usize, first: v128, second: v128, factors: v128, sums: v128): v128 {
  if (steps === 1) return addProduct<T>(first, factors, sums);
  return addProduct<T>(second, splatLane(factors, 1), addProduct<T>(first, splatLane(factors, 0), sums));
}

function storeSums(at: usize, wide: bool, first: v128, second: v128, third: v128, fourth: v128): void {
  v128.store(at, first);
  v128.store(at + 16, second);
  if (!wide) return;
  v128.store(at + 32, third);
  v128.store(at + 48, fourth);
}

/**
 * 1 to 4 vectors times 16 lanes, or 8 unless `wide`, in 1 or 2 `steps` at a time. These three are constants, so the
 * compiler drops what is unused.
 */
function tile<T>(
  count: usize,
  wide: bool,
  steps: usize,
  vectors: usize,
  vectorStride: usize,
  panel: usize,
  depth: usize,
  sums: usize,
  sumStride: usize,
  resume: bool,
): void {
  // V8 computes the sums in this order, so each four lanes are used up before the next are widened.
  let a0 = zero();
  let b0 = zero();
  let c0 = zero();
  let d0 = zero();
  let a1 = zero();
  let b1 = zero();
  let c1 = zero();
  let d1 = zero();
  let a2 = zero();
  let b2 = zero();
  let c2 = zero();
  let d2 = zero();
  let a3 = zero();
  let b3 = zero();
  let c3 = zero();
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
  const stepBytes = PANEL_LANES * changetype<T>(0).bytes();
  let step = panel;
  let at = vectors;
  const end = vectors + depth * 4;
  do {
    const a = loadFactors(steps, at);
    const b = count > 1 ? loadFactors(steps, at + vectorStride) : a;
    const c = count > 2 ? loadFactors(steps, at + 2 * vectorStride) : a;
    const d = count > 3 ? loadFactors(steps, at + 3 * vectorStride) : a;
    let first = lanesOf<T>(step, 0);
    let second = steps > 1 ? lanesOf<T>(step + stepBytes, 0) : first;
    a0 = addSteps<T>(steps, first, second, a, a0);
    if (count > 1) b0 = addSteps<T>(steps, first, second, b, b0);
    if (count > 2) c0 = addSteps<T>(steps, first, second, c, c0);
    if (count > 3) d0 = addSteps<T>(steps, first, second, d, d0);
    first = lanesOf<T>(step, 1);
    second = steps > 1 ? lanesOf<T>(step + stepBytes, 1) : first;
    a1 = addSteps<T>(steps, first, second, a, a1);
    if (count > 1) b1 = addSteps<T>(steps, first, second, b, b1);
    if (count > 2) c1 = addSteps<T>(steps, first, second, c, c1);
    if (count > 3) d1 = addSteps<T>(steps, first, second, d, d1);
    if (wide) {
      first = lanesOf<T>(step, 2);
      second = steps > 1 ? lanesOf<T>(step + stepBytes, 2) : first;
      a2 = addSteps<T>(steps, first, second, a, a2);
      if (count > 1) b2 = addSteps<T>(steps, first, second, b, b2);
      if (count > 2) c2 = addSteps<T>(steps, first, second, c, c2);
      if (count > 3) d2 = addSteps<T>(steps, first, second, d, d2);
      first = lanesOf<T>(step, 3);
      second = steps > 1 ? lanesOf<T>(step + stepBytes, 3) : first;
      a3 = addSteps<T>(steps, first, second, a, a3);
      if (count > 1) b3 = addSteps<T>(steps, first, second, b, b3);
      if (count > 2) c3 = addSteps<T>(steps, first, second, c, c3);
      if (count > 3) d3 = addSteps<T>(steps, first, second, d, d3);
    }
    at += 4 * steps;
    step += steps * stepBytes;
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
  // arm64 has the registers for two steps, and pays more for a loop's addresses.
  const steps: usize = ARM64 ? 2 : 1;
  const whole = depth & ~(steps - 1);
  let from = vectors;
  let to = sums;
  let left = whole > 0 ? count : 0;
  for (; left >= 4; left -= 4, from += 4 * vectorStride, to += 4 * sumStride) {
    // Sixteen sums need arm64's 32 registers, and leave none to widen two steps of 16-bit floats.
    tile<T>(
      4,
      ARM64,
      changetype<T>(0).bytes() === 2 ? 1 : steps,
      from,
      vectorStride,
      panel,
      whole,
      to,
      sumStride,
      resume,
    );
    const right = panel + 8 * changetype<T>(0).bytes();
    if (!ARM64) tile<T>(4, false, steps, from, vectorStride, right, whole, to + 32, sumStride, resume);
  }
  if (ARM64 && left === 3) {
    tile<T>(3, true, steps, from, vectorStride, panel, whole, to, sumStride, resume);
  } else {
    if (left >= 2) tile<T>(2, true, steps, from, vectorStride, panel, whole, to, sumStride, resume);
    const last = left - 1;
    if (left & 1)
      tile<T>(1, true, steps, from + last * vectorStride, 0, panel, whole, to + last * sumStride, 0, resume);
  }
  if (!ARM64 || whole === depth) return;
  const lastStep = panel + whole * PANEL_LANES * changetype<T>(0).bytes();
  for (let n: usize = 0; n < count; n++) {
    const factor = vectors + n * vectorStride + whole * 4;
    tile<T>(1, true, 1, factor, 0, lastStep, 1, sums + n * sumStride, 0, resume || whole > 0);
  }
}
