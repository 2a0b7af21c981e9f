/** What a speech model is given to find its peaks: a window of speech, clean and in noise, then silence; and some text. */
import { noise } from '../../backend/self-test-layers.js';
import { openAudio } from '../../model/media/audio.js';
import { melFeatures, melLevels, SAMPLE_RATE } from '../../model/media/log-mel.js';
import type { Layer } from '../../model/ops.js';
import { floatToHalf } from '../../model/quant/half.js';
import { AUDIO_ROWS, type Whisper } from '../../model/whisper/layers.js';
import { unfold } from '../../model/whisper/unfold.js';
import { packagePath } from '../../util/package-path.js';
import { everyRow } from '../batch.js';
import type { Course } from './samples.js';

/** The loudness of the speech and of the noise, each for `TAKE_SECONDS`. */
const TAKES = [
  [1, 0],
  [0.1, 0.001],
  [1, 0.05],
  [0, 0.2],
];
const TAKE_SECONDS = 6;
const TEXT_TOKENS = 64;

async function sound(): Promise<Float32Array> {
  const audio = await openAudio({ path: packagePath('models/check.opus') });
  const pieces: number[][] = [];
  try {
    for await (const piece of audio.samples(SAMPLE_RATE)) pieces.push([...piece]);
  } finally {
    audio.close();
  }
  const [speech, length] = [pieces.flat(), TAKE_SECONDS * SAMPLE_RATE];
  return noise(TAKES.length * length, 0).map((hiss, at) => {
    const [ofSpeech, ofNoise] = TAKES[Math.floor(at / length)];
    return ofSpeech * speech[at % speech.length] + ofNoise * hiss;
  });
}

/** From rows of a key and a value to all the keys and then all the values. */
function crossCache(rows: Float32Array, width: number): Uint8Array {
  const halves = new Uint16Array(rows.length);
  for (let part = 0; part < 2 * AUDIO_ROWS; part++) {
    const to = ((part & 1) * AUDIO_ROWS + (part >> 1)) * width;
    for (let at = 0; at < width; at++) halves[to + at] = floatToHalf(rows[part * width + at]);
  }
  return new Uint8Array(halves.buffer);
}

export function speechCourse({ layers, sizes, tokens }: Whisper, text: readonly number[]): Course {
  const { width, bands, context } = sizes;
  const ids = [tokens.start, tokens.transcribe, tokens.firstTimestamp, ...text].slice(
    0,
    Math.min(TEXT_TOKENS, context),
  );
  const textRows = { positions: everyRow(ids.length), tokens: Int32Array.from(ids), skipsFirst: true };
  return {
    length: AUDIO_ROWS,
    async run(through) {
      const hear = (layer: Layer, input: Float32Array): Promise<Float32Array> => {
        const positions = everyRow(input.length / layer.inputWidth).map((row) => row % AUDIO_ROWS);
        return through(layer, { positions, tokens: new Int32Array(positions.length), input });
      };
      const convolve = (layer: Layer, values: Float32Array, channels: number, stride: number) => {
        const rows = new Float32Array(((2 * AUDIO_ROWS) / stride) * layer.inputWidth);
        return hear(layer, unfold({ values, channels, first: 0 }, 0, stride, rows));
      };
      const [widen, downsample] = layers.convolutions;
      const features = melFeatures(melLevels(await sound(), bands));
      let heard = await convolve(downsample, await convolve(widen, features, bands, 1), width, 2);
      for (const layer of layers.encoder) heard = await hear(layer, heard);
      let input: Float32Array = new Float32Array(0);
      for (const [index, layer] of layers.decoder.entries()) {
        const maker = layers.cross[index - 1];
        const cross = maker && crossCache(await hear(maker, heard), width);
        input = await through(layer, { ...textRows, input, cross });
      }
    },
  };
}
