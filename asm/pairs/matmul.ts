/** 4-bit weights times any number of tokens' int8 activations, which lie as [pair][token]. */
import { storeResult } from '../result';
import { zero } from '../simd';
import { PASS_STRIPS, STRIP_ROWS, TOKEN_TOTALS } from '../strips';
import { ACTIVATION_BYTES } from './activations';
import { pairBytes, pairsIn, pairsPerHeader, stripBytes } from './layout';
import { addNarrowTile } from './narrow-tile';
import { PairType } from './pair-type';
import { addWideTile, UNPACKED_BYTES, unpackPair } from './wide-tile';

/** Tiles of four tokens, and of three for what those leave over. `tokens` is not 1, 2 or 5. */
// biome-ignore format: the weights, then the tokens
function addWideTiles<T extends PairType>(
  pair: usize, header: usize, apart: usize, unpacked: usize,
  input: usize, tokens: usize, totals: usize,
): void {
  unpackPair(pair, apart, unpacked);
  const end = input + tokens * ACTIVATION_BYTES;
  const threes = end - (-tokens & 3) * 3 * ACTIVATION_BYTES;
  let from = input;
  let to = totals;
  for (; from < threes; from += 4 * ACTIVATION_BYTES, to += 4 * TOKEN_TOTALS) {
    addWideTile<T>(true, unpacked, pair, header, apart, from, to);
  }
  for (; from < end; from += 3 * ACTIVATION_BYTES, to += 3 * TOKEN_TOTALS) {
    addWideTile<T>(false, unpacked, pair, header, apart, from, to);
  }
}

/** Adds four whole strips times the tokens. `narrow` is 1 or 2 for so many tokens, and 0 for the wide tiles. */
// biome-ignore format: the weights, then the tokens
function addStrips<T extends PairType>(
  narrow: i32, strip: usize, apart: usize, columns: usize, unpacked: usize,
  input: usize, inputStride: usize, tokens: usize, totals: usize,
): void {
  const end = input + pairsIn(columns) * inputStride;
  let pair = strip;
  let activations = input;
  // V8 hoists constants only out of loops that test at the bottom.
  do {
    const header = pair;
    const last = activations + pairsPerHeader<T>(columns) * inputStride;
    pair += changetype<T>(0).headerBytes();
    do {
      if (narrow) addNarrowTile<T>(narrow === 2, pair, header, apart, activations, totals);
      for (let n: usize = 0; !narrow && n < PASS_STRIPS; n += 2) {
        addWideTiles<T>(pair + n * apart, header + n * apart, apart, unpacked, activations, tokens, totals + n * 16);
      }
      pair += pairBytes<T>();
      activations += inputStride;
    } while (activations < last);
  } while (changetype<T>(0).hasSuperBlocks() && activations < end);
}

// The build leaves this one a function of its own, so that the wider tiles take none of its registers.
function matvec<T extends PairType>(strip: usize, apart: usize, columns: usize, input: usize, totals: usize): void {
  addStrips<T>(1, strip, apart, columns, 0, input, ACTIVATION_BYTES, 1, totals);
}

/** `scratch` holds one unpacked pair, and 64 bytes a token. */
export function matmulPairs<T extends PairType>(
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
  const bytes = stripBytes<T>(columns);
  const quarter = rows / PASS_STRIPS;
  const apart = (quarter / STRIP_ROWS) * bytes;
  const stride = tokens * ACTIVATION_BYTES;
  const totals = scratch + UNPACKED_BYTES;
  const narrow: usize = tokens === 2 || tokens === 5 ? 2 : 0;
  const wide = tokens - narrow;
  for (let row: usize = 0, strip = weights; row < quarter; row += STRIP_ROWS, strip += bytes) {
    for (let at: usize = 0; at < tokens * TOKEN_TOTALS; at += 16) v128.store(totals + at, zero());
    if (narrow)
      addStrips<T>(
        2,
        strip,
        apart,
        columns,
        0,
        input + wide * ACTIVATION_BYTES,
        stride,
        2,
        totals + wide * TOKEN_TOTALS,
      );
    if (wide === 1) matvec<T>(strip, apart, columns, input, totals);
    else if (wide) addStrips<T>(0, strip, apart, columns, scratch, input, stride, wide, totals);
    for (let n: usize = 0; n < PASS_STRIPS; n++) {
      const unit = changetype<T>(0).unit(strip + n * apart);
      for (let token: usize = 0; token < tokens; token++) {
        const sums = f32x4.mul(v128.load(totals + token * TOKEN_TOTALS + n * 16), unit);
        storeResult(sums, output + token * outputStride, bias, (n * quarter + row) * 4, accumulate);
      }
    }
  }
}
