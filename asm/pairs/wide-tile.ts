/** The prefill kernel: an unpacked pair of two strips times three tokens or four. Each load feeds several products. */
import { fence } from '../fence';
import { addNarrow, bits } from '../simd';
import { splatOfToken } from './activations';
import { NIBBLE_BYTES, PairType } from './pair-type';
import { finish, nextTurn, start, TURN_VECTORS } from './sums';

/** For each vector of the pair: both strips' low nibbles, then their high ones. */
export const UNPACKED_BYTES: usize = 4 * NIBBLE_BYTES;

function unpackVector(at: usize, target: usize): void {
  const nibbles = v128.load(at);
  v128.store(target, bits(nibbles, 0, 0x0f));
  v128.store(target + 32, bits(nibbles, 4, 0x0f));
}

function unpackFour(at: usize, target: usize): void {
  unpackVector(at, target);
  unpackVector(at + 16, target + 64);
  unpackVector(at + 32, target + 128);
  unpackVector(at + 48, target + 192);
}

export function unpackPair(pair: usize, apart: usize, unpacked: usize): void {
  unpackFour(pair, unpacked);
  unpackFour(pair + 64, unpacked + 256);
  unpackFour(pair + apart, unpacked + 16);
  unpackFour(pair + apart + 64, unpacked + 272);
}

// biome-ignore format: the weights, then the token
function finishTwo<T extends PairType>(
  a: v128, b: v128, pair: usize, header: usize, apart: usize, totals: usize,
  input: usize, token: i32,
): void {
  finish<T>(a, pair, header, totals, input, token);
  finish<T>(b, pair + apart, header + apart, totals + 16, input, token);
}

// biome-ignore format: a tile reads best as a table
export function addWideTile<T extends PairType>(
  four: bool, unpacked: usize, pair: usize, header: usize, apart: usize, input: usize, totals: usize,
): void {
  let a0 = start(input, 0); let b0 = a0;
  let a1 = start(input, 1); let b1 = a1;
  let a2 = start(input, 2); let b2 = a2;
  let a3 = four ? start(input, 3) : a0; let b3 = a3;
  let at = unpacked;
  let column = input;
  do {
    a0 = nextTurn(a0); a1 = nextTurn(a1); a2 = nextTurn(a2); a3 = nextTurn(a3);
    b0 = nextTurn(b0); b1 = nextTurn(b1); b2 = nextTurn(b2); b3 = nextTurn(b3);
    const end = at + 64 * TURN_VECTORS;
    do {
      let left = v128.load(at); let right = v128.load(at + 16);
      let x = splatOfToken(column, 0, false); a0 = addNarrow(a0, left, x); b0 = addNarrow(b0, right, x);
      x = splatOfToken(column, 1, false); a1 = addNarrow(a1, left, x); b1 = addNarrow(b1, right, x);
      x = splatOfToken(column, 2, false); a2 = addNarrow(a2, left, x); b2 = addNarrow(b2, right, x);
      if (four) { x = splatOfToken(column, 3, false); a3 = addNarrow(a3, left, x); b3 = addNarrow(b3, right, x); }
      if (fence(at)) break;
      left = v128.load(at + 32); right = v128.load(at + 48);
      x = splatOfToken(column, 0, true); a0 = addNarrow(a0, left, x); b0 = addNarrow(b0, right, x);
      x = splatOfToken(column, 1, true); a1 = addNarrow(a1, left, x); b1 = addNarrow(b1, right, x);
      x = splatOfToken(column, 2, true); a2 = addNarrow(a2, left, x); b2 = addNarrow(b2, right, x);
      if (four) { x = splatOfToken(column, 3, true); a3 = addNarrow(a3, left, x); b3 = addNarrow(b3, right, x); }
      at += 64;
      column += 4;
    } while (at < end);
  } while (TURN_VECTORS < 8 && at < unpacked + UNPACKED_BYTES);
  finishTwo<T>(a0, b0, pair, header, apart, totals, input, 0);
  finishTwo<T>(a1, b1, pair, header, apart, totals, input, 1);
  finishTwo<T>(a2, b2, pair, header, apart, totals, input, 2);
  if (four) finishTwo<T>(a3, b3, pair, header, apart, totals, input, 3);
}
