/** A convolution over time is a matrix product, once each row holds the frames that it covers. */
import { WINDOW_FRAMES } from '../media/log-mel.js';
import { TAPS } from './layers.js';

export interface Frames {
  /** [frame][channel] */
  readonly values: Float32Array;
  readonly channels: number;
  /** Which of the window's frames `values` start with. */
  readonly first: number;
}

/** Fills `rows` as [row][channel][tap], for the frames `from`, `from + stride` and so on. Beyond the window are zeros. */
export function unfold(
  { values, channels, first }: Frames,
  from: number,
  stride: number,
  rows: Float32Array,
): Float32Array {
  for (let row = 0; row * channels * TAPS < rows.length; row++) {
    for (let tap = 0; tap < TAPS; tap++) {
      const frame = from + stride * row + tap - 1;
      const isInside = frame >= 0 && frame < WINDOW_FRAMES;
      const [source, target] = [(frame - first) * channels, row * channels * TAPS + tap];
      for (let channel = 0; channel < channels; channel++) {
        rows[target + channel * TAPS] = isInside ? values[source + channel] : 0;
      }
    }
  }
  return rows;
}
