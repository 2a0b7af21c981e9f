/** Quantized weights times any number of tokens' int8 activations, which lie as [block][token]. */
import { unrolled } from '../fence';
import { storeResult } from '../result';
import { zero } from '../simd';
import { PASS_STRIPS, STRIP_ROWS, TOKEN_TOTALS } from '../strips';
import { activationBytes } from './activations';
import { BlockType, bitsOf } from './block-type';
import { blocksIn, blocksPerHeader, stripBytes } from './layout';
import { addNarrowTiles } from './narrow-tile';
import { unitOf } from './sums';
import { addWideTile, UNPACKED_BYTES, unpack, WIDE_STRIPS } from './wide-tile';

/** Tiles of four tokens, and of three for what those leave over. `tokens` is not 1, 2 or 5. */
// biome-ignore format: the weights, then the tokens
function addWideTiles<T extends BlockType>(
  block: usize, header: usize, apart: usize, unpacked: usize,
  input: usize, tokens: usize, totals: usize,
): void {
  let n: usize = 0;
  do {
    unpack<T>(block + n * apart, header + n * apart, unpacked + 16 * n);
  } while (++n < WIDE_STRIPS);
  const next = activationBytes(bitsOf<T>());
  const end = input + tokens * next;
  const threes = end - (-tokens & 3) * 3 * next;
  let from = input;
  let to = totals;
  for (; from < threes; from += 4 * next, to += 4 * TOKEN_TOTALS) addWideTile<T>(true, unpacked, from, to);
  for (; from < end; from += 3 * next, to += 3 * TOKEN_TOTALS) addWideTile<T>(false, unpacked, from, to);
}

// The build leaves these three as functions: no tile takes another's registers, and V8 compiles only those in use.
function oneToken<T extends BlockType>(strip: usize, apart: usize, columns: usize, input: usize, totals: usize): void {
  addNarrowTiles<T>(false, strip, apart, columns, input, activationBytes(bitsOf<T>()), totals);
}

// biome-ignore format: the weights, then the tokens
function twoTokens<T extends BlockType>(
  strip: usize, apart: usize, columns: usize,
  input: usize, inputStride: usize, totals: usize,
): void {
  addNarrowTiles<T>(true, strip, apart, columns, input, inputStride, totals);
}

// biome-ignore format: the weights, then the tokens
function manyTokens<T extends BlockType>(
  strip: usize, apart: usize, columns: usize, unpacked: usize,
  input: usize, inputStride: usize, tokens: usize,
): void {
  const type = changetype<T>(0);
  const end = input + blocksIn<T>(columns) * inputStride;
  let block = strip;
  let at = input;
  // V8 hoists constants only out of loops that test at the bottom.
  do {
    const header = block;
    const last = at + blocksPerHeader<T>(columns) * inputStride;
    block += type.headerBytes();
    do {
      let n: usize = 0;
      do {
        addWideTiles<T>(block + n * apart, header + n * apart, apart, unpacked, at, tokens, unpacked + UNPACKED_BYTES + 16 * n);
        n += WIDE_STRIPS;
      } while (n < PASS_STRIPS);
      block += type.blockBytes();
      at += inputStride;
    } while (at < last);
  } while (type.hasSuperBlocks() && at < end);
}

/** `scratch` holds one unpacked block, and 64 bytes a token. */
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
  const bytes = stripBytes<T>(columns);
  const quarter = rows / PASS_STRIPS;
  const apart = (quarter / STRIP_ROWS) * bytes;
  const next = activationBytes(bitsOf<T>());
  const totals = scratch + UNPACKED_BYTES;
  const many = tokens === 2 || tokens === 5 ? tokens - 2 : tokens;
  for (let row: usize = 0, strip = weights; row < quarter; row += STRIP_ROWS, strip += bytes) {
    for (let at = totals; at < totals + tokens * TOKEN_TOTALS; at += TOKEN_TOTALS) {
      for (let n = 0; n < unrolled(4); n++) v128.store(at + 16 * n, zero());
    }
    if (many === 1) oneToken<T>(strip, apart, columns, input, totals);
    else if (many) manyTokens<T>(strip, apart, columns, scratch, input, tokens * next, many);
    for (let n: usize = 0; many < tokens && n < PASS_STRIPS; n += 2) {
      twoTokens<T>(
        strip + n * apart,
        apart,
        columns,
        input + many * next,
        tokens * next,
        totals + many * TOKEN_TOTALS + 16 * n,
      );
    }
    for (let token: usize = 0; token < tokens; token++) {
      for (let n = 0; n < unrolled(4); n++) {
        const sums = f32x4.mul(v128.load(totals + token * TOKEN_TOTALS + n * 16), unitOf<T>(strip + n * apart));
        storeResult(sums, output + token * outputStride, bias, (n * quarter + row) * 4, accumulate);
      }
    }
  }
}
