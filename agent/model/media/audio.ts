/** Opens audio by what its first bytes say, whatever its name. */
import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import {
  type AudioFile,
  type AudioSource,
  type AudioStream,
  badAudio,
  checkLength,
  explainAudioError,
} from './audio-file.js';
import { openFlac, openMp3, openOpus } from './compressed.js';
import { resampled } from './resample.js';
import { openWav } from './wav.js';

export interface Audio {
  readonly seconds: number;
  /** One channel, in pieces of any length. */
  samples(rate: number): AsyncGenerator<Float32Array>;
  close(): void;
}

const MOST_TAGS = 16;

const READ: readonly [RegExp, (file: AudioFile, start: number) => AudioStream][] = [
  [/^(RIFF|RF64)....WAVE/s, openWav],
  [/^fLaC/, openFlac],
  [/^OggS.{24}OpusHead/s, openOpus],
  // Eleven bits of sync, then any MPEG version with layer II or III. UTF-16's mark would be layer I.
  [/^\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]/, openMp3],
];

const NOT_READ: readonly [RegExp, string][] = [
  [/^OggS/, 'Ogg, but not Opus'],
  [/^....ftyp/s, 'MP4 or M4A'],
  [/^.E\xdf\xa3/s, 'WebM or Matroska'],
  [/^\xff[\xf0\xf1\xf8\xf9]/, 'AAC'],
  [/^FORM....AIF/s, 'AIFF'],
  [/^#!AMR/, 'AMR'],
];

function fileOf(source: AudioSource): AudioFile & { close?(): void } {
  if (source instanceof Uint8Array) {
    const bytes = Buffer.from(source.buffer, source.byteOffset, source.length);
    return { size: bytes.length, read: (offset, length) => bytes.subarray(offset, offset + length) };
  }
  const descriptor = openSync(source.path, 'r');
  return {
    size: fstatSync(descriptor).size,
    read(offset, length) {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(descriptor, bytes, 0, length, offset));
    },
    close: () => closeSync(descriptor),
  };
}

/** Past ID3 tags, whose length is four bytes of seven bits, and the zeros that some programs leave after one. */
function afterTags(file: AudioFile): number {
  let at = 0;
  for (let count = 0; count < MOST_TAGS; count++) {
    const tag = file.read(at, 10);
    if (tag.toString('latin1', 0, 3) !== 'ID3') break;
    at += (tag[5] & 0x10 ? 20 : 10) + tag.subarray(6).reduce((size, byte) => 128 * size + (byte & 127), 0);
    const padding = file.read(at, 4096).findIndex((byte) => byte !== 0);
    at += Math.max(0, padding);
  }
  return at;
}

function openStream(file: AudioFile): AudioStream {
  if (file.size === 0) throw badAudio('is an empty file; check that the recording worked');
  const start = afterTags(file);
  const head = file.read(start, 64).toString('latin1');
  const open = READ.find(([mark]) => mark.test(head))?.[1];
  if (open) return open(file, start);
  const other = NOT_READ.find(([mark]) => mark.test(head))?.[1];
  if (other) throw badAudio(`is ${other}, which is not read; convert it, as with \`ffmpeg -i FILE out.flac\``);
  throw badAudio('is not WAV, FLAC, MP3 or Ogg Opus; send a recording in one of those');
}

async function measure(stream: AudioStream): Promise<number> {
  let seconds = 0;
  for await (const { rate, samples } of stream.decode()) {
    seconds += samples.length / rate;
    checkLength(seconds);
  }
  return seconds;
}

function checkSeconds(seconds: number): void {
  checkLength(seconds);
  if (seconds === 0) throw badAudio('holds no samples; check that the recording worked');
}

/** Throws for what a look at the header finds. That takes no time, so it can come before a queue or a download. */
export function checkAudio(source: AudioSource): void {
  let file: ReturnType<typeof fileOf> | undefined;
  try {
    file = fileOf(source);
    const { seconds } = openStream(file);
    if (seconds !== undefined) checkSeconds(seconds);
  } catch (error) {
    throw explainAudioError(error);
  } finally {
    file?.close?.();
  }
}

/**
 * For a worker: this computes for long, and after a fault the file stays open until the thread ends. A compressed file is decoded once
 * just to be checked, so that a fault is found before any of it is transcribed.
 */
export async function openAudio(source: AudioSource): Promise<Audio> {
  const file = fileOf(source);
  const stream = openStream(file);
  const seconds = stream.seconds ?? (await measure(stream));
  checkSeconds(seconds);
  return { seconds, samples: (rate) => resampled(stream.decode(), rate), close: () => file.close?.() };
}
