/** Quantized weights times any number of tokens' int8 activations, which lie as [block][token]. */

import { storeResult } from '../result';
import { zero } from '../simd';
import { PASS_STRIPS, STRIP_ROWS, TOKEN_TOTALS } from '../strips';
import { activationBytes } from './activations';
import { activationQuad, addPart, inHalves, scaleOf, weightQuad } from './block-product';
import { BlockType } from './block-type';
import { blockOffset, finished, headerOffset, stripBytes } from './layout';
import { matvec } from './matvec';
import { addTiles, TILE_TOKENS, UNPACKED_BYTES, unpackBlock } from './tile-product';

/** Unpacks weights into registers, where they stay while the few tokens that fill no tile pass by. */
// biome-ignore format: quads read best in rows
function addToLeftovers<T extends BlockType>(strip: usize, index: usize, part: i32, input: usize, end: usize, totals: usize): void {
  const w = changetype<T>(strip + blockOffset<T>(index));
  const w0 = weightQuad<T>(w, part, 0); const w1 = weightQuad<T>(w, part, 1);
  const w2 = weightQuad<T>(w, part, 2); const w3 = weightQuad<T>(w, part, 3);
  const w4 = weightQuad<T>(w, part, 4); const w5 = weightQuad<T>(w, part, 5);
  const w6 = weightQuad<T>(w, part, 6); const w7 = weightQuad<T>(w, part, 7);
  const scale = scaleOf<T>(w, part, strip + headerOffset<T>(index));
  const offset = w.second(strip + headerOffset<T>(index));
  let at = input;
  let to = totals;
  do {
    addPart<T>(
      w0, w1, w2, w3, w4, w5, w6, w7, scale, offset,
      activationQuad<T>(at, part, 0), activationQuad<T>(at, part, 1), activationQuad<T>(at, part, 2),
      activationQuad<T>(at, part, 3), activationQuad<T>(at, part, 4), activationQuad<T>(at, part, 5),
      activationQuad<T>(at, part, 6), activationQuad<T>(at, part, 7), at, part, to,
    );
    at += activationBytes(w.valueBits() === 8);
    to += TOKEN_TOTALS;
  } while (at < end);
}

function addPairToTiles<T extends BlockType>(
  strip: usize,
  apart: usize,
  index: usize,
  input: usize,
  end: usize,
  totals: usize,
  pair: usize,
): void {
  const block = strip + blockOffset<T>(index);
  const header = strip + headerOffset<T>(index);
  unpackBlock<T>(changetype<T>(block), header, pair);
  unpackBlock<T>(changetype<T>(block + apart), header + apart, pair + 16);
  addTiles<T>(pair, input, end, totals);
}

/** `scratch` holds one unpacked pair, 64 bytes a token, and 256 for `addPart` to carry sums in. */
export function matmulBlocks<T extends BlockType>(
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
  if (tokens === 1) {
    matvec<T>(weights, rows, columns, input, output, bias, accumulate, scratch);
    return;
  }
  const inputBytes = activationBytes(changetype<T>(0).valueBits() === 8);
  const inputStride = tokens * inputBytes;
  const tiled = tokens - (tokens % TILE_TOKENS);
  const bytes = stripBytes<T>(columns);
  const quarter = rows / PASS_STRIPS;
  const apart = (quarter / STRIP_ROWS) * bytes;
  const totals = scratch + UNPACKED_BYTES;
  for (let row: usize = 0, strip = weights; row < quarter; row += STRIP_ROWS, strip += bytes) {
    for (let at: usize = 0; at < tokens * TOKEN_TOTALS; at += 16) v128.store(totals + at, zero());
    for (let index: usize = 0, block = input; index < columns >> 5; index++, block += inputStride) {
      const rest = block + tiled * inputBytes;
      for (let n: usize = 0; tiled > 0 && n < PASS_STRIPS; n += 2) {
        addPairToTiles<T>(strip + n * apart, apart, index, block, rest, totals + n * 16, scratch);
      }
      for (let n: usize = 0; tiled < tokens && n < PASS_STRIPS; n++) {
        const to = totals + tiled * TOKEN_TOTALS + n * 16;
        addToLeftovers<T>(strip + n * apart, index, 0, rest, block + inputStride, to);
        if (inHalves<T>()) addToLeftovers<T>(strip + n * apart, index, 1, rest, block + inputStride, to);
      }
    }
    for (let token: usize = 0; token < tokens; token++) {
      for (let n: usize = 0; n < PASS_STRIPS; n++) {
        const sums = finished<T>(totals + token * TOKEN_TOTALS + n * 16);
        storeResult(sums, output + token * outputStride, bias, (n * quarter + row) * 4, accumulate);
      }
    }
  }
}
