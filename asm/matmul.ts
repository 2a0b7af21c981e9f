/** The matrix kernels of every weight type, chosen by GGML's type id. They work on groups of 16 rows. */

import { repackBlocks } from './blocks/layout';
import { matmulBlocks } from './blocks/matmul';
import { matmulFloats, repackFloats } from './matmul-float';
import { BF16, F16, F32 } from './quant/float';
import { IQ4_NL } from './quant/iq4_nl';
import { IQ4_XS } from './quant/iq4_xs';
import { Q4_0 } from './quant/q4_0';
import { Q4_1 } from './quant/q4_1';
import { Q4_K } from './quant/q4_k';
import { Q5_0 } from './quant/q5_0';
import { Q5_1 } from './quant/q5_1';
import { Q5_K } from './quant/q5_k';
import { Q6_K } from './quant/q6_k';
import { Q8_0 } from './quant/q8_0';

/** Repacks 16 rows of a file, `stride` bytes apart. */
export function repack(type: i32, source: usize, stride: usize, columns: usize, target: usize): void {
  // biome-ignore format: a table
  switch (type) {
    case 0: repackFloats<F32>(source, stride, columns, target); return;
    case 1: repackFloats<F16>(source, stride, columns, target); return;
    case 30: repackFloats<BF16>(source, stride, columns, target); return;
    case 2: repackBlocks<Q4_0>(source, stride, columns, target); return;
    case 3: repackBlocks<Q4_1>(source, stride, columns, target); return;
    case 6: repackBlocks<Q5_0>(source, stride, columns, target); return;
    case 7: repackBlocks<Q5_1>(source, stride, columns, target); return;
    case 8: repackBlocks<Q8_0>(source, stride, columns, target); return;
    case 12: repackBlocks<Q4_K>(source, stride, columns, target); return;
    case 13: repackBlocks<Q5_K>(source, stride, columns, target); return;
    case 14: repackBlocks<Q6_K>(source, stride, columns, target); return;
    case 20: repackBlocks<IQ4_NL>(source, stride, columns, target); return;
    case 23: repackBlocks<IQ4_XS>(source, stride, columns, target); return;
  }
  unreachable();
}

/**
 * `input` is what `quantizePairs` or `quantizeBlocks` made of the activations, or `scale` for float weights. `stride`
 * is the distance between the tokens' outputs, and `scratch` holds 64 bytes a token and 1,536 more.
 */
export function matmul(
  type: i32,
  weights: usize,
  rows: usize,
  columns: usize,
  input: usize,
  tokens: usize,
  output: usize,
  stride: usize,
  bias: usize,
  add: bool,
  scratch: usize,
): void {
  // biome-ignore format: a table
  switch (type) {
    case 0: matmulFloats<F32>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 1: matmulFloats<F16>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 30: matmulFloats<BF16>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 2: matmulBlocks<Q4_0>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 3: matmulBlocks<Q4_1>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 6: matmulBlocks<Q5_0>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 7: matmulBlocks<Q5_1>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 8: matmulBlocks<Q8_0>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 12: matmulBlocks<Q4_K>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 13: matmulBlocks<Q5_K>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 14: matmulBlocks<Q6_K>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 20: matmulBlocks<IQ4_NL>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
    case 23: matmulBlocks<IQ4_XS>(weights, rows, columns, input, tokens, output, stride, bias, add, scratch); return;
  }
  unreachable();
}
