import { overOnePlusExp } from './math';
import { madd, zero } from './simd';

/**
 * One row of the causal convolution over `channels` (a multiple of 4). `kernel` is [tap][channel] and `history`
 * [taps − 1][channel], oldest first, both with `stride` bytes between their rows; the history moves on by one.
 */
export function conv(
  input: usize,
  output: usize,
  channels: usize,
  kernel: usize,
  history: usize,
  taps: usize,
  stride: usize,
  silu: bool,
): void {
  const newest = (taps - 1) * stride;
  for (let at: usize = 0; at < channels * 4; at += 16) {
    const value = v128.load(input + at);
    let sum = zero();
    for (let tap: usize = 0; tap < newest; tap += stride) {
      const past = history + tap + at;
      sum = madd(v128.load(kernel + tap + at), v128.load(past), sum);
      v128.store(past, tap + stride < newest ? v128.load(past + stride) : value);
    }
    sum = madd(v128.load(kernel + newest + at), value, sum);
    v128.store(output + at, silu ? overOnePlusExp(sum, sum) : sum);
  }
}
