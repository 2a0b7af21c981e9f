/** The decode kernel: quantized weights times one token's int8 activations. */

import { storeResult } from '../result';
import { zero } from '../simd';
import { PASS_STRIPS, STRIP_ROWS } from '../strips';
import { activationBytes } from './activations';
import { activationQuad, addPart, inHalves, scaleOf, weightQuad } from './block-product';
import { BlockType } from './block-type';
import { finished, stripBytes } from './layout';

// biome-ignore format: quads read best in rows
function addToStrip<T extends BlockType>(
  at: usize, header: usize, totals: usize, part: i32,
  a0: v128, a1: v128, a2: v128, a3: v128, a4: v128, a5: v128, a6: v128, a7: v128, activations: usize,
): void {
  const w = changetype<T>(at);
  addPart<T>(
    weightQuad<T>(w, part, 0), weightQuad<T>(w, part, 1), weightQuad<T>(w, part, 2), weightQuad<T>(w, part, 3),
    weightQuad<T>(w, part, 4), weightQuad<T>(w, part, 5), weightQuad<T>(w, part, 6), weightQuad<T>(w, part, 7),
    scaleOf<T>(w, part, header), w.second(header), a0, a1, a2, a3, a4, a5, a6, a7, activations, part, totals,
  );
}

/**
 * Keeps the activations in registers while a block of each strip passes by. The totals go through memory, which keeps
 * V8 from mixing the four strips' instructions.
 */
// biome-ignore format: quads read best in rows
function addToEachStrip<T extends BlockType>(at: usize, header: usize, apart: usize, block: usize, part: i32, totals: usize): void {
  const a0 = activationQuad<T>(block, part, 0); const a1 = activationQuad<T>(block, part, 1);
  const a2 = activationQuad<T>(block, part, 2); const a3 = activationQuad<T>(block, part, 3);
  const a4 = activationQuad<T>(block, part, 4); const a5 = activationQuad<T>(block, part, 5);
  const a6 = activationQuad<T>(block, part, 6); const a7 = activationQuad<T>(block, part, 7);
  addToStrip<T>(at, header, totals, part, a0, a1, a2, a3, a4, a5, a6, a7, block);
  addToStrip<T>(at + apart, header + apart, totals + 16, part, a0, a1, a2, a3, a4, a5, a6, a7, block);
  addToStrip<T>(at + 2 * apart, header + 2 * apart, totals + 32, part, a0, a1, a2, a3, a4, a5, a6, a7, block);
  addToStrip<T>(at + 3 * apart, header + 3 * apart, totals + 48, part, a0, a1, a2, a3, a4, a5, a6, a7, block);
}

export function matvec<T extends BlockType>(
  weights: usize,
  rows: usize,
  columns: usize,
  input: usize,
  output: usize,
  bias: usize,
  accumulate: bool,
  totals: usize,
): void {
  const type = changetype<T>(0);
  const inputBytes = activationBytes(type.valueBits() === 8);
  const end = input + (columns >> 5) * inputBytes;
  const quarter = rows / PASS_STRIPS;
  const apart = (quarter / STRIP_ROWS) * stripBytes<T>(columns);
  let at = weights;
  for (let row: usize = 0; row < quarter; row += STRIP_ROWS) {
    for (let n: usize = 0; n < PASS_STRIPS; n++) v128.store(totals + n * 16, zero());
    let activations = input;
    // V8 hoists constants only out of loops that test at the bottom.
    do {
      const header = at;
      const last = type.headerBytes() ? activations + 8 * inputBytes : end;
      at += type.headerBytes();
      do {
        addToEachStrip<T>(at, header, apart, activations, 0, totals);
        if (inHalves<T>()) addToEachStrip<T>(at, header, apart, activations, 1, totals);
        at += type.blockBytes();
        activations += inputBytes;
      } while (activations < last);
    } while (activations < end);
    for (let n: usize = 0; n < PASS_STRIPS; n++) {
      storeResult(finished<T>(totals + n * 16), output, bias, (n * quarter + row) * 4, accumulate);
    }
  }
}
