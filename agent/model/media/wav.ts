/** WAV, read in pieces. The libraries for it want the whole file in memory, and a finished header. */
import { formatDuration } from '../progress.js';
import { type AudioFile, type AudioStream, badAudio, checkRate, cutShort } from './audio-file.js';
import { mixDown } from './mix-down.js';

type SampleReader = (bytes: Buffer, at: number) => number;

const PIECE_BYTES = 1 << 16;
const MOST_CHUNKS = 1000;
const EXTENSIBLE = 0xfffe;
const UNKNOWN_SIZE = 0xffffffff;

/** A recorder that cannot seek back leaves 0, or about 2 or 4 GiB: arecord, sox and ffmpeg each their own. */
function isUnfinished(claimed: number, present: number): boolean {
  if (claimed === 0 || claimed === UNKNOWN_SIZE) return true;
  return claimed > present && [2 ** 31, 2 ** 32, 2 ** 64].some((size) => Math.abs(claimed - size) <= 2 ** 20);
}

/** G.711: a sign, three bits of exponent and four of mantissa. */
function muLaw(byte: number): number {
  const magnitude = ((((~byte & 15) << 3) + 0x84) << ((~byte >> 4) & 7)) - 0x84;
  return (byte & 0x80 ? magnitude : -magnitude) / 2 ** 15;
}

function aLaw(byte: number): number {
  const [exponent, mantissa] = [((byte ^ 0x55) >> 4) & 7, (((byte ^ 0x55) & 15) << 4) + 8];
  const magnitude = exponent === 0 ? mantissa : (mantissa + 0x100) << (exponent - 1);
  return (byte & 0x80 ? magnitude : -magnitude) / 2 ** 15;
}

/** By format tag and bytes per sample. */
const READERS: Readonly<Record<string, SampleReader>> = {
  '1/1': (bytes, at) => bytes[at] / 2 ** 7 - 1,
  '1/2': (bytes, at) => bytes.readInt16LE(at) / 2 ** 15,
  '1/3': (bytes, at) => bytes.readIntLE(at, 3) / 2 ** 23,
  '1/4': (bytes, at) => bytes.readInt32LE(at) / 2 ** 31,
  '3/4': (bytes, at) => bytes.readFloatLE(at),
  '3/8': (bytes, at) => bytes.readDoubleLE(at),
  '6/1': (bytes, at) => aLaw(bytes[at]),
  '7/1': (bytes, at) => muLaw(bytes[at]),
};

/** `arecord -f S24_LE` puts 24 bits in the low end of 32, and says so only by the depth. */
const LOW_24: SampleReader = (bytes, at) => bytes.readIntLE(at, 3) / 2 ** 23;

function readFormat(chunk: Buffer) {
  if (chunk.length < 16) throw cutShort('its format is not whole');
  const [given, channels, frameBytes, bits] = [0, 2, 12, 14].map((at) => chunk.readUInt16LE(at));
  const rate = chunk.readUInt32LE(4);
  const tag = given === EXTENSIBLE && chunk.length >= 26 ? chunk.readUInt16LE(24) : given;
  const size = frameBytes / channels;
  const read = given === 1 && size === 4 && bits === 24 ? LOW_24 : READERS[`${tag}/${size}`];
  if (!read) {
    const encoding = `format ${tag}, with ${channels} channels of ${bits} bits`;
    throw badAudio(`is WAV in an encoding that is not read (${encoding}); save it as PCM`);
  }
  checkRate(rate);
  return { channels, rate, frameBytes, size, read };
}

/** Where the samples start, how many bytes they claim, and the format before them. */
function findData(file: AudioFile, riff: number) {
  let format: ReturnType<typeof readFormat> | undefined;
  let longSize: number | undefined;
  for (let at = riff + 12, count = 0; at + 8 <= file.size && count < MOST_CHUNKS; count++) {
    const head = file.read(at, 8);
    const [name, size] = [head.toString('latin1', 0, 4), head.readUInt32LE(4)];
    if (name === 'data' && format) return { ...format, start: at + 8, claimed: longSize ?? size };
    // RF64 has its sizes in a chunk of their own.
    if (name === 'ds64' && at + 24 <= file.size) longSize = Number(file.read(at + 16, 8).readBigUInt64LE());
    if (name === 'fmt ') format = readFormat(file.read(at + 8, Math.min(size, 40)));
    at += 8 + size + (size & 1);
  }
  throw cutShort('its header does not lead to any samples');
}

export function openWav(file: AudioFile, riff: number): AudioStream {
  const { channels, rate, frameBytes, size, read, start, claimed } = findData(file, riff);
  const present = file.size - start;
  const secondsOf = (bytes: number): number => Math.floor(bytes / frameBytes) / rate;
  const isOpenEnded = isUnfinished(claimed, present);
  if (!isOpenEnded && claimed > present) {
    const [says, has] = [claimed, present].map((bytes) => formatDuration(secondsOf(bytes)));
    throw cutShort(`its header claims ${says} (${claimed} bytes), and it holds ${has} (${present})`);
  }
  const frames = Math.floor((isOpenEnded ? present : claimed) / frameBytes);
  const pieceFrames = Math.ceil(PIECE_BYTES / frameBytes);
  return {
    seconds: frames / rate,
    *decode() {
      for (let first = 0; first < frames; first += pieceFrames) {
        const count = Math.min(pieceFrames, frames - first);
        const bytes = file.read(start + first * frameBytes, count * frameBytes);
        if (bytes.length < count * frameBytes) throw cutShort('it became shorter while it was read');
        const channelAt = (_: unknown, channel: number): Float32Array =>
          new Float32Array(count).map((_, frame) => read(bytes, frame * frameBytes + channel * size));
        const samples = mixDown(Array.from({ length: channels }, channelAt));
        if (!samples.every((value) => Math.abs(value) < 2 ** 32)) throw cutShort('some samples are not numbers');
        yield { rate, samples };
      }
    },
  };
}
