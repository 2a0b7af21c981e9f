/** Unquantized weights times float activations. Sixteen rows of weights make one panel. */
import { multiplyPanel, PANEL_LANES } from './panel';
import { storeResult } from './result';

/** Columns per pass, so that a piece of the panel stays in the first-level cache for every token. */
const DEPTH_BLOCK: usize = 256;

/** Repacks 16 rows of a file, `stride` bytes apart. */
export function repackFloats<T>(source: usize, stride: usize, columns: usize, panel: usize): void {
  const bytes = changetype<T>(panel).bytes();
  for (let column: usize = 0; column < columns; column++) {
    const step = panel + column * PANEL_LANES * bytes;
    for (let lane: usize = 0, from = source + column * bytes; lane < PANEL_LANES; lane++, from += stride) {
      const slot = step + changetype<T>(panel).slot(lane);
      if (bytes === 4) store<u32>(slot, load<u32>(from));
      else store<u16>(slot, load<u16>(from));
    }
  }
}

/** Each token's input is `columns` floats, rounded up to 16. */
export function matmulFloats<T>(
  weights: usize,
  rows: usize,
  columns: usize,
  input: usize,
  tokens: usize,
  output: usize,
  outputStride: usize,
  bias: usize,
  accumulate: bool,
  scratch: usize,
): void {
  const inputStride = ((columns + 15) & ~15) * 4;
  const factor = changetype<T>(0).sumFactor();
  const stepBytes = PANEL_LANES * changetype<T>(weights).bytes();
  for (let row: usize = 0; row < rows; row += PANEL_LANES) {
    const panel = weights + (row / PANEL_LANES) * columns * stepBytes;
    for (let at: usize = 0; at < columns; at += DEPTH_BLOCK) {
      const depth = min(DEPTH_BLOCK, columns - at);
      multiplyPanel<T>(input + at * 4, inputStride, tokens, panel + at * stepBytes, depth, scratch, 64, at > 0);
    }
    for (let token: usize = 0; token < tokens; token++) {
      for (let at: usize = 0; at < 64; at += 16) {
        const sums = f32x4.mul(v128.load(scratch + token * 64 + at), f32x4.splat(factor));
        storeResult(sums, output + token * outputStride, bias, row * 4 + at, accumulate);
      }
    }
  }
}
