/**
 * One row of the gated delta rule for one head. The state is M transposed, as panels of 16 value dimensions:
 * [value dimension / 16][key dimension][16]. A lane is then a value dimension, and no sum crosses lanes.
 */
import { multiplyPanel, PANEL_LANES } from './panel';
import { F32 } from './quant/float';
import { madd, scale, sumOfSquares, zero } from './simd';

/** Decays four lanes of the state, adds key × correction, and returns them. */
function update(state: usize, decay: v128, key: v128, correction: v128): v128 {
  const lanes = madd(key, correction, f32x4.mul(v128.load(state), decay));
  v128.store(state, lanes);
  return lanes;
}

/** β × (v − decay × M·k). */
function correction(value: usize, recalled: usize, decay: v128, beta: v128): v128 {
  return f32x4.mul(beta, f32x4.sub(v128.load(value), f32x4.mul(decay, v128.load(recalled))));
}

/** `scratch` holds three vectors of `size` rounded up to 16. */
export function delta(
  query: usize,
  key: usize,
  value: usize,
  output: usize,
  state: usize,
  size: usize,
  decayFactor: f32,
  betaFactor: f32,
  epsilon: f32,
  scratch: usize,
): void {
  const width = (size + 15) & ~15;
  const unitQuery = scratch;
  const unitKey = scratch + width * 4;
  const result = scratch + width * 8;
  scale(query, unitQuery, size, f32(1) / sqrt<f32>((sumOfSquares(query, size) + epsilon) * f32(size)));
  scale(key, unitKey, size, f32(1) / sqrt<f32>(sumOfSquares(key, size) + epsilon));
  const decay = f32x4.splat(decayFactor);
  const beta = f32x4.splat(betaFactor);

  for (let lane: usize = 0; lane < width * 4; lane += PANEL_LANES * 4) {
    const panel = state + lane * size;
    const sums = result + lane;
    multiplyPanel<F32>(unitKey, 0, 1, panel, size, sums, 0, false);
    const d0 = correction(value + lane, sums, decay, beta);
    const d1 = correction(value + lane + 16, sums + 16, decay, beta);
    const d2 = correction(value + lane + 32, sums + 32, decay, beta);
    const d3 = correction(value + lane + 48, sums + 48, decay, beta);
    let s0 = zero();
    let s1 = zero();
    let s2 = zero();
    let s3 = zero();
    for (let at: usize = 0, lanes = panel; at < size * 4; at += 4, lanes += 64) {
      const k = v128.load32_splat(unitKey + at);
      const q = v128.load32_splat(unitQuery + at);
      s0 = madd(update(lanes, decay, k, d0), q, s0);
      s1 = madd(update(lanes + 16, decay, k, d1), q, s1);
      s2 = madd(update(lanes + 32, decay, k, d2), q, s2);
      s3 = madd(update(lanes + 48, decay, k, d3), q, s3);
    }
    v128.store(sums, s0);
    v128.store(sums + 16, s1);
    v128.store(sums + 32, s2);
    v128.store(sums + 48, s3);
  }
  scale(result, output, size, 1);
}
