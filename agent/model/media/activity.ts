/**
 * Where a recording may hold speech. Speech rises and falls; silence, hiss and hum do not, however loud they are. So a
 * frame is active when some range of frequencies stands well above its own quiet level. The model judges the rest.
 */
import { FRAMES_PER_SECOND } from './log-mel.js';

const RANGES = 8;
/** Frames to each side over which a level is averaged, which evens out the flutter of noise. */
const SMOOTHING = 4;
/** Frames at each end that reach past the samples. The cut is a click, even in a steady hum. */
const EDGE = 2;
const QUIET_SHARE = 0.1;
/** In bels: the rounding noise of 16-bit samples. Nothing below it counts. */
const LEAST_LEVEL = -9;
/** In bels. Steady noise stays within 0.4 of its quiet level. */
const LEAST_RISE = 0.55;
/** A pause is judged over this many frames to each side, so that one between sentences beats one within a word. */
const PAUSE_REACH = 0.2 * FRAMES_PER_SECOND;

function averaged(values: Float32Array, reach: number): Float32Array {
  return values.map((_, at) => {
    const [from, to] = [Math.max(0, at - reach), Math.min(values.length, at + reach + 1)];
    let sum = 0;
    for (let each = from; each < to; each++) sum += values[each];
    return sum / (to - from);
  });
}

/** For each of the first `frames` of mel levels: how far the range that stands out most is above its quiet level. */
export function riseOf(levels: Float32Array, bands: number, frames: number): Float32Array {
  const rise = new Float32Array(frames);
  for (let range = 0; range < RANGES; range++) {
    const [from, to] = [range, range + 1].map((edge) => Math.round((edge * bands) / RANGES));
    const means = rise.map((_, at) => {
      const frame = Math.max(EDGE, Math.min(at, frames - 1 - EDGE));
      let sum = 0;
      for (let band = from; band < to; band++) sum += Math.max(LEAST_LEVEL, levels[frame * bands + band]);
      return sum / (to - from);
    });
    const level = averaged(means, SMOOTHING);
    const quiet = level.toSorted()[Math.floor(QUIET_SHARE * frames)];
    for (let frame = 0; frame < frames; frame++) rise[frame] = Math.max(rise[frame], level[frame] - quiet);
  }
  return rise;
}

export const isActive = (rise: number): boolean => rise > LEAST_RISE;

export function activeFrames(rise: Float32Array, from: number, to = rise.length): number {
  return rise.subarray(Math.max(0, from), to).filter(isActive).length;
}

/** The middle of the best pause from `from` up to `to`; of equals, the last. */
export function quietestFrame(rise: Float32Array, from: number, to: number, reach = PAUSE_REACH): number {
  const loudness = averaged(rise, reach);
  let best = from;
  for (let frame = from; frame < Math.min(to, rise.length); frame++)
    if (loudness[frame] <= loudness[best]) best = frame;
  return best;
}
