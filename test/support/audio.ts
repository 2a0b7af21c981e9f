// Recordings for tests: WAV files of any samples, and synthesized speech.
import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { distance } from 'fastest-levenshtein';
import { openAudio } from '../../agent/model/media/audio.js';
import type { AudioSource } from '../../agent/model/media/audio-file.js';
import { SAMPLE_RATE } from '../../agent/model/media/log-mel.js';
import { packagePath } from '../../agent/util/package-path.js';
import { SeededRandom } from './random-weights.js';

/** Five seconds each, made with `espeak-ng --stdout TEXT | ffmpeg -i - -b:a 24k NAME.opus`. */
export const SPEECH = {
  english: {
    path: packagePath('models/check.opus'),
    text: 'Please open the second valve, and tell me the pressure in the main tank.',
  },
  german: {
    path: packagePath('test/fixtures/speech/german.opus'),
    text: 'Guten Morgen. Ich habe heute keine Zeit, aber wir sehen uns am Wochenende.',
  },
};

export function joined(pieces: readonly Float32Array[]): Float32Array {
  const bytes = Buffer.concat(pieces.map((each) => new Uint8Array(each.buffer, each.byteOffset, each.byteLength)));
  return new Float32Array(Uint8Array.from(bytes).buffer);
}

export const silence = (seconds: number) => new Float32Array(Math.round(seconds * SAMPLE_RATE));

/** As the model hears them: one channel at 16 kHz. */
export async function samplesOf(source: AudioSource): Promise<Float32Array> {
  const pieces = [];
  for await (const piece of (await openAudio(source)).samples(SAMPLE_RATE)) pieces.push(piece);
  return joined(pieces);
}

/** 16 bits, one channel. `claimedBytes` is what the header says of the samples. */
export function wavOf(samples: Float32Array, rate = SAMPLE_RATE, claimedBytes = 2 * samples.length): Buffer {
  const head = Buffer.from('RIFF....WAVEfmt \x10\0\0\0\x01\0\x01\0........\x02\0\x10\0data....', 'latin1');
  for (const [at, value] of [
    [4, claimedBytes + 36],
    [24, rate],
    [28, 2 * rate],
    [40, claimedBytes],
  ]) {
    head.writeUInt32LE(value % 2 ** 32, at);
  }
  const data = new Int16Array(samples.length);
  for (let at = 0; at < data.length; at++) data[at] = Math.round(32_767 * Math.max(-1, Math.min(1, samples[at])));
  return Buffer.concat([head, new Uint8Array(data.buffer)]);
}

/** `flite` is that program's path. The models hear its voice far better than espeak-ng's. */
export function speak(flite: string, text: string): Promise<Float32Array> {
  const path = join(tmpdir(), `hexling-speech-${process.pid}.wav`);
  execFileSync(flite, ['-voice', 'rms', '-t', text, '-o', path]);
  const bytes = readFileSync(path);
  rmSync(path);
  return samplesOf(bytes);
}

export function wordsOf(text: string): string[] {
  return text.toLowerCase().match(/[\p{L}\d']+/gu) ?? [];
}

/** How many words were changed, lost or added. */
export function wordErrors(heard: string, said: string): number {
  const known = [...new Set(wordsOf(`${heard} ${said}`))];
  const asLetters = (text: string) => String.fromCharCode(...wordsOf(text).map((word) => known.indexOf(word)));
  return distance(asLetters(heard), asLetters(said));
}

function noise(seconds: number, shape: (time: number, random: number) => number): Float32Array {
  const random = new SeededRandom('noise');
  return silence(seconds).map((_, at) => shape(at / SAMPLE_RATE, random.between(-1, 1)));
}

const tone = (hertz: number, time: number) => Math.sin(2 * Math.PI * hertz * time);

/** By length in seconds. The first four are steady, and the others rise and fall as speech does. */
export const NOISES = {
  silence,
  hiss: (seconds: number) => noise(seconds, (_, random) => 0.3 * random),
  rumble(seconds: number) {
    let level = 0;
    return noise(seconds, (_, random) => (level = 0.99 * level + 0.03 * random));
  },
  hum: (seconds: number) =>
    noise(seconds, (time, random) => 0.3 * tone(50, time) + 0.1 * tone(150, time) + random / 500),
  beeps: (seconds: number) => noise(seconds, (time) => (time % 1 < 0.3 ? 0.4 * tone(880, time) : 0)),
  knocks: (seconds: number) => noise(seconds, (time, random) => random * (0.002 + Math.exp(-40 * (time % 0.7)))),
  gusts: (seconds: number) => noise(seconds, (time, random) => random * (0.01 + 0.3 * tone(0.2, time) ** 4)),
  siren: (seconds: number) => noise(seconds, (time) => 0.4 * Math.sin(5000 * time + 600 * tone(0.5, time))),
};
