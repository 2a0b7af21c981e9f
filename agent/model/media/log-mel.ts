/** Whisper's view of sound: every 10 ms, the logarithm of the power in each band of the mel scale. */
import { Fourier } from './fourier.js';

export const SAMPLE_RATE = 16_000;
export const FRAMES_PER_SECOND = 100;
export const HOP = SAMPLE_RATE / FRAMES_PER_SECOND;
/** Of the 30 seconds that the model hears at once. */
export const WINDOW_FRAMES = 3000;
/** The level of digital silence. */
export const SILENCE = -10;

const SPAN = 400;
const BINS = SPAN / 2 + 1;
const HANN = Float64Array.from({ length: SPAN }, (_, at) => 0.5 - 0.5 * Math.cos((2 * Math.PI * at) / SPAN));

/** Slaney's scale: linear up to 1 kHz, which is 15, and then 27 steps for each factor of 6.4. */
const TOP_MEL = 15 + (27 * Math.log(SAMPLE_RATE / 2000)) / Math.log(6.4);
const hertzOf = (mel: number): number => (mel < 15 ? (1000 * mel) / 15 : 1000 * 6.4 ** ((mel - 15) / 27));

/** Triangles of equal area, each from its first bin on. */
export function melFilters(bands: number): { first: number; weights: number[] }[] {
  return Array.from({ length: bands }, (_, band) => {
    const [low, peak, high] = [0, 1, 2].map((at) => hertzOf((TOP_MEL * (band + at)) / (bands + 1)));
    const all = Array.from({ length: BINS }, (_, bin) => {
      const hertz = (bin * SAMPLE_RATE) / SPAN;
      return (2 * Math.min((hertz - low) / (peak - low), (high - hertz) / (high - peak))) / (high - low);
    });
    return { first: all.findIndex((weight) => weight > 0), weights: all.filter((weight) => weight > 0) };
  });
}

/** [frame][band], in bels, of a window that starts with `samples` and is silent after them. */
export function melLevels(
  samples: Float32Array,
  bands: number,
  levels: Float32Array = new Float32Array(WINDOW_FRAMES * bands),
): Float32Array {
  levels.fill(SILENCE);
  const [filters, fourier] = [melFilters(bands), new Fourier(SPAN)];
  const [signal, power, { spectrum }] = [new Float64Array(2 * SPAN), new Float64Array(BINS), fourier];
  const last = WINDOW_FRAMES * HOP - 1;
  /** Mirrored at the window's two ends. */
  const sampleAt = (at: number): number => {
    const mirrored = last - Math.abs(last - Math.abs(at));
    return mirrored < samples.length ? samples[mirrored] : 0;
  };
  // Two frames go through one transform, as its real and its imaginary part.
  for (let frame = 0; frame < WINDOW_FRAMES && frame * HOP - SPAN / 2 < samples.length; frame += 2) {
    for (let at = 0; at < 2 * SPAN; at++) {
      signal[at] = HANN[at >> 1] * sampleAt((frame + (at & 1)) * HOP + (at >> 1) - SPAN / 2);
    }
    fourier.transform(signal);
    for (let second = 0; second < 2; second++) {
      const sign = 1 - 2 * second;
      for (let bin = 0; bin < BINS; bin++) {
        const mirror = (SPAN - bin) % SPAN;
        const real = spectrum[2 * bin] + sign * spectrum[2 * mirror];
        const imaginary = spectrum[2 * bin + 1] - sign * spectrum[2 * mirror + 1];
        power[bin] = (real * real + imaginary * imaginary) / 4;
      }
      for (let band = 0; band < bands; band++) {
        const { first, weights } = filters[band];
        let sum = 0;
        for (let at = 0; at < weights.length; at++) sum += weights[at] * power[first + at];
        levels[(frame + second) * bands + band] = Math.max(SILENCE, Math.log10(sum));
      }
    }
  }
  return levels;
}

/** Turns levels into the model's input, in place: a range of 80 dB below the loudest, scaled to about −1 to 1. */
export function melFeatures(levels: Float32Array): Float32Array {
  let loudest = SILENCE;
  for (let at = 0; at < levels.length; at++) loudest = Math.max(loudest, levels[at]);
  for (let at = 0; at < levels.length; at++) levels[at] = (Math.max(levels[at], loudest - 8) + 4) / 4;
  return levels;
}
