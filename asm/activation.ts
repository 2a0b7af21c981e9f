import { normalBelow, overOnePlusExp } from './math';
import { madd } from './simd';

// The places in ACTIVATIONS of agent/model/ops.ts.
const NONE: i32 = 0;
const SILU: i32 = 1;
const SIGMOID: i32 = 2;
const GELU: i32 = 3;
const GELU_TANH: i32 = 4;
const TANH: i32 = 5;

/** activation(x) × value. Both forms with tanh use tanh(u) = 2 sigmoid(2u) − 1. */
function gated(activation: i32, x: v128, value: v128): v128 {
  if (activation === SIGMOID) return overOnePlusExp(value, x);
  if (activation === TANH) return f32x4.sub(overOnePlusExp(f32x4.add(value, value), f32x4.add(x, x)), value);
  const product = f32x4.mul(x, value);
  if (activation === NONE) return product;
  if (activation === SILU) return overOnePlusExp(product, x);
  if (activation === GELU) return f32x4.mul(product, normalBelow(x));
  const slope = madd(f32x4.mul(x, x), f32x4.splat(0.0713548163), f32x4.splat(1.5957691216));
  return overOnePlusExp(product, f32x4.mul(x, slope));
}

function gateRow(activation: i32, gates: usize, input: usize, output: usize, count: usize): void {
  let at: usize = 0;
  // V8 hoists constants only out of loops that test at the bottom. Two vectors hide each other's latencies.
  do {
    const early = input ? v128.load(input + at) : f32x4.splat(1);
    const late = input ? v128.load(input + at + 16) : early;
    const first = gated(activation, v128.load(gates + at), early);
    const second = gated(activation, v128.load(gates + at + 16), late);
    v128.store(output + at, first);
    v128.store(output + at + 16, second);
    at += 32;
  } while (at < count * 4);
}

/** output = activation(gates), times `input` unless that is 0. Runs on into the row's padding. */
export function activate(activation: i32, gates: usize, input: usize, output: usize, count: usize): void {
  // Each call is inlined with its constant, so no loop tests the activation.
  if (activation === NONE) gateRow(NONE, gates, input, output, count);
  if (activation === SILU) gateRow(SILU, gates, input, output, count);
  if (activation === SIGMOID) gateRow(SIGMOID, gates, input, output, count);
  if (activation === GELU) gateRow(GELU, gates, input, output, count);
  if (activation === GELU_TANH) gateRow(GELU_TANH, gates, input, output, count);
  if (activation === TANH) gateRow(TANH, gates, input, output, count);
}
