import { sumOfLanes, sumOfSquares, zero } from './simd';

/** output = input less its mean. A variance taken after this loses nothing to a large mean. */
function centre(input: usize, output: usize, size: usize): void {
  const whole = (size & ~3) * 4;
  let sums = zero();
  for (let at: usize = 0; at < whole; at += 16) sums = f32x4.add(sums, v128.load(input + at));
  let sum = sumOfLanes(sums);
  for (let at = whole; at < size * 4; at += 4) sum += load<f32>(input + at);
  const mean = sum / f32(size);
  const means = f32x4.splat(mean);
  for (let at: usize = 0; at < whole; at += 16) v128.store(output + at, f32x4.sub(v128.load(input + at), means));
  for (let at = whole; at < size * 4; at += 4) store<f32>(output + at, load<f32>(input + at) - mean);
}

function scaleFour(input: usize, factors: v128, gain: usize): v128 {
  return f32x4.mul(f32x4.mul(v128.load(input), factors), v128.load(gain));
}

function rescale(input: usize, output: usize, size: usize, gain: usize, bias: usize, epsilon: f32): void {
  const whole = (size & ~15) * 4;
  const factor = f32(1) / sqrt<f32>(sumOfSquares(input, size) / f32(size) + epsilon);
  const factors = f32x4.splat(factor);
  for (let at: usize = 0; at < whole; at += 64) {
    let a = scaleFour(input + at, factors, gain + at);
    let b = scaleFour(input + at + 16, factors, gain + at + 16);
    let c = scaleFour(input + at + 32, factors, gain + at + 32);
    let d = scaleFour(input + at + 48, factors, gain + at + 48);
    if (bias) {
      a = f32x4.add(a, v128.load(bias + at));
      b = f32x4.add(b, v128.load(bias + at + 16));
      c = f32x4.add(c, v128.load(bias + at + 32));
      d = f32x4.add(d, v128.load(bias + at + 48));
    }
    v128.store(output + at, a);
    v128.store(output + at + 16, b);
    v128.store(output + at + 32, c);
    v128.store(output + at + 48, d);
  }
  for (let at = whole; at < size * 4; at += 4) {
    const scaled = load<f32>(input + at) * factor * load<f32>(gain + at);
    store<f32>(output + at, bias ? scaled + load<f32>(bias + at) : scaled);
  }
}

/** Normalizes each run of `size` among one row's `count` values. `bias` is 0 when there is none. */
export function norm(
  input: usize,
  output: usize,
  count: usize,
  size: usize,
  centres: bool,
  gain: usize,
  bias: usize,
  epsilon: f32,
): void {
  for (let run: usize = 0; run < count * 4; run += size * 4) {
    if (centres) centre(input + run, output + run, size);
    rescale((centres ? output : input) + run, output + run, size, gain, bias, epsilon);
  }
}
