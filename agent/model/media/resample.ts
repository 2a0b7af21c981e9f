/** Changes the rate of a stream of sound, with SpeexDSP's windowed sinc filter as WebAssembly. */
import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import { badAudio, type Sound } from './audio-file.js';

/** The package has no types. */
interface Speex {
  readonly HEAPF32: Float32Array;
  readonly HEAPU32: Uint32Array;
  _malloc(bytes: number): number;
  _speex_resampler_init(channels: number, from: number, to: number, quality: number, error: number): number;
  _speex_resampler_skip_zeros(state: number): void;
  _speex_resampler_get_input_latency(state: number): number;
  _speex_resampler_process_float(state: number, channel: number, ...buffersAndLengths: number[]): void;
}

/** Of 10: flat to 94% of the new Nyquist frequency, and about 100 dB down above it. */
const QUALITY = 7;
const PIECE = 8192;

class Resampler {
  private readonly state: number;
  /** In 32-bit words: a piece of input, a piece of output, and their two lengths. */
  private readonly base: number;

  constructor(
    private readonly speex: Speex,
    readonly from: number,
    to: number,
  ) {
    this.base = speex._malloc(4 * (2 * PIECE + 2)) / 4;
    this.state = speex._speex_resampler_init(1, from, to, QUALITY, 0);
    if (this.state === 0) throw badAudio(`cannot be resampled from ${from} Hz; save it at 16,000`);
    speex._speex_resampler_skip_zeros(this.state);
  }

  *push(samples: Float32Array): Generator<Float32Array> {
    const { speex, base: input } = this;
    const [output, lengths] = [input + PIECE, input + 2 * PIECE];
    for (let at = 0; at < samples.length; ) {
      const piece = samples.subarray(at, at + PIECE);
      speex.HEAPF32.set(piece, input);
      speex.HEAPU32.set([piece.length, PIECE], lengths);
      speex._speex_resampler_process_float(this.state, 0, 4 * input, 4 * lengths, 4 * output, 4 * lengths + 4);
      at += speex.HEAPU32[lengths];
      yield speex.HEAPF32.slice(output, output + speex.HEAPU32[lengths + 1]);
    }
  }

  /** What the filter still holds. */
  flush(): Generator<Float32Array> {
    return this.push(new Float32Array(this.speex._speex_resampler_get_input_latency(this.state)));
  }
}

async function loadSpeex(): Promise<Speex> {
  const path = createRequire(import.meta.url).resolve('@echogarden/speex-resampler-wasm/simd');
  return (await import(pathToFileURL(path).href)).default();
}

/** Files that were joined may change their rate on the way. */
export async function* resampled(
  sounds: Iterable<Sound> | AsyncIterable<Sound>,
  to: number,
): AsyncGenerator<Float32Array> {
  let resampler: Resampler | undefined;
  for await (const { rate, samples } of sounds) {
    if (rate !== (resampler?.from ?? to)) {
      yield* resampler?.flush() ?? [];
      resampler = rate === to ? undefined : new Resampler(await loadSpeex(), rate, to);
    }
    yield* resampler?.push(samples) ?? [samples];
  }
  yield* resampler?.flush() ?? [];
}
