/** Rotary position embedding of one row, in place. */
import { storeCosinesAndSines } from './math';

/** For each of four pairs, the coordinate that its axis (0, 1 or 2, as a float) names. */
function coordinatesFor(axes: v128, first: i32, second: i32, third: i32): v128 {
  const later = v128.bitselect(f32x4.splat(f32(second)), f32x4.splat(f32(third)), f32x4.eq(axes, f32x4.splat(1)));
  return v128.bitselect(f32x4.splat(f32(first)), later, f32x4.eq(axes, f32x4.splat(0)));
}

function turnFour(first: usize, second: usize, adjacent: bool, cosine: v128, sine: v128): void {
  const a = v128.load(first);
  const b = v128.load(second);
  const x = adjacent ? f32x4.shuffle(a, b, 0, 2, 4, 6) : a;
  const y = adjacent ? f32x4.shuffle(a, b, 1, 3, 5, 7) : b;
  const turnedX = f32x4.sub(f32x4.mul(x, cosine), f32x4.mul(y, sine));
  const turnedY = f32x4.add(f32x4.mul(x, sine), f32x4.mul(y, cosine));
  v128.store(first, adjacent ? f32x4.shuffle(turnedX, turnedY, 0, 4, 1, 5) : turnedX);
  v128.store(second, adjacent ? f32x4.shuffle(turnedX, turnedY, 2, 6, 3, 7) : turnedY);
}

function turnOne(first: usize, second: usize, cosine: f32, sine: f32): void {
  const x = load<f32>(first);
  const y = load<f32>(second);
  store<f32>(first, x * cosine - y * sine);
  store<f32>(second, x * sine + y * cosine);
}

/** With three equal coordinates, `axes` may hold anything. `table` takes a cosine per pair, then as many sines. */
export function rope(
  values: usize,
  count: usize,
  headSize: usize,
  frequencies: usize,
  axes: usize,
  pairs: usize,
  adjacent: bool,
  magnitude: f32,
  p0: i32,
  p1: i32,
  p2: i32,
  table: usize,
): void {
  const tableBytes = ((pairs + 3) & ~3) * 4;
  const sines = table + tableBytes;
  const whole = (pairs & ~3) * 4;
  // One of the two vector loops runs, so neither tests `adjacent`.
  const adjacentBytes = adjacent ? whole : 0;
  for (let at: usize = 0; at < tableBytes; at += 16) {
    const angles = f32x4.mul(v128.load(frequencies + at), coordinatesFor(v128.load(axes + at), p0, p1, p2));
    storeCosinesAndSines(angles, magnitude, table + at, sines + at);
  }
  for (let head = values; head < values + count * 4; head += headSize * 4) {
    for (let at: usize = 0; at < adjacentBytes; at += 16) {
      turnFour(head + 2 * at, head + 2 * at + 16, true, v128.load(table + at), v128.load(sines + at));
    }
    for (let at: usize = adjacentBytes; at < whole; at += 16) {
      turnFour(head + at, head + at + pairs * 4, false, v128.load(table + at), v128.load(sines + at));
    }
    for (let at = whole; at < pairs * 4; at += 4) {
      const first = head + (adjacent ? 2 * at : at);
      turnOne(first, first + (adjacent ? 4 : pairs * 4), load<f32>(table + at), load<f32>(sines + at));
    }
  }
}
