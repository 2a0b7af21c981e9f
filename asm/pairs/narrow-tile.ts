/** The decode kernel: a pair of four strips times one token or two. The nibbles are unpacked as they are used. */
import { fence } from '../fence';
import { addNarrow, bits } from '../simd';
import { splatOfToken } from './activations';
import { NIBBLE_BYTES, PairType } from './pair-type';
import { finish, nextTurn, start, TURN_VECTORS } from './sums';

function add(sums: v128, nibbles: v128, low: v128, high: v128): v128 {
  return addNarrow(addNarrow(sums, bits(nibbles, 0, 0x0f), low), bits(nibbles, 4, 0x0f), high);
}

// biome-ignore format: a tile reads best as a table
function finishFour<T extends PairType>(
  s0: v128, s1: v128, s2: v128, s3: v128, pair: usize, header: usize, apart: usize, totals: usize, input: usize, token: i32,
): void {
  finish<T>(s0, pair, header, totals, input, token);
  finish<T>(s1, pair + apart, header + apart, totals + 16, input, token);
  finish<T>(s2, pair + 2 * apart, header + 2 * apart, totals + 32, input, token);
  finish<T>(s3, pair + 3 * apart, header + 3 * apart, totals + 48, input, token);
}

/** The strips lie `apart`. */
// biome-ignore format: a tile reads best as a table
export function addNarrowTile<T extends PairType>(
  two: bool, pair: usize, header: usize, apart: usize, input: usize, totals: usize,
): void {
  let a0 = start(input, 0); let a1 = a0; let a2 = a0; let a3 = a0;
  let b0 = two ? start(input, 1) : a0; let b1 = b0; let b2 = b0; let b3 = b0;
  let at = pair;
  let column = input;
  do {
    a0 = nextTurn(a0); a1 = nextTurn(a1); a2 = nextTurn(a2); a3 = nextTurn(a3);
    b0 = nextTurn(b0); b1 = nextTurn(b1); b2 = nextTurn(b2); b3 = nextTurn(b3);
    const end = at + 16 * TURN_VECTORS;
    do {
      const aLow = splatOfToken(column, 0, false); const aHigh = splatOfToken(column, 0, true);
      const bLow = two ? splatOfToken(column, 1, false) : aLow; const bHigh = two ? splatOfToken(column, 1, true) : aHigh;
      let nibbles = v128.load(at);
      a0 = add(a0, nibbles, aLow, aHigh); b0 = add(b0, nibbles, bLow, bHigh);
      nibbles = v128.load(at + apart);
      a1 = add(a1, nibbles, aLow, aHigh); b1 = add(b1, nibbles, bLow, bHigh);
      if (two && fence(at)) break;
      nibbles = v128.load(at + 2 * apart);
      a2 = add(a2, nibbles, aLow, aHigh); b2 = add(b2, nibbles, bLow, bHigh);
      nibbles = v128.load(at + 3 * apart);
      a3 = add(a3, nibbles, aLow, aHigh); b3 = add(b3, nibbles, bLow, bHigh);
      at += 16;
      column += 4;
    } while (at < end);
  } while (TURN_VECTORS < 8 && at < pair + NIBBLE_BYTES);
  finishFour<T>(a0, a1, a2, a3, pair, header, apart, totals, input, 0);
  if (two) finishFour<T>(b0, b1, b2, b3, pair, header, apart, totals, input, 1);
}
