/** FLAC, MP3 and Ogg Opus, through libFLAC, mpg123 and libopus as WebAssembly. None of them reports a cut file. */
import { formatDuration } from '../progress.js';
import {
  type AudioFile,
  type AudioStream,
  badAudio,
  checkLength,
  checkRate,
  cutShort,
  type Sound,
} from './audio-file.js';
import { mixDown } from './mix-down.js';

interface Decoded {
  readonly channelData: readonly Float32Array[];
  readonly samplesDecoded: number;
  readonly sampleRate: number;
}

interface Decoder {
  readonly ready: Promise<void>;
  decode(bytes: Uint8Array): Decoded | Promise<Decoded>;
  flush?(): Promise<Decoded>;
  free(): void;
}

/** Small, as a few bytes of FLAC can stand for seconds of silence. */
const PIECE_BYTES = 2048;
const MOST_FLAC_BLOCKS = 1000;
const LARGEST_OGG_PAGE = 65_307;
const MOST_OGG_STREAMS = 1000;
const ID3V1_BYTES = 128;
/** A frame may end in zeros, and mpg123 gives up after 1,024 bytes that belong to none. */
const MOST_MP3_ZEROS = 1000;
/** In samples: what an MP3's encoder adds at the two ends, and its decoder takes off. */
const MOST_MP3_PADDING = 4 * 1152;

function* mixed({ channelData, samplesDecoded, sampleRate: rate }: Decoded): Generator<Sound> {
  if (samplesDecoded <= 0) return;
  checkRate(rate);
  yield { rate, samples: mixDown(channelData.map((channel) => channel.subarray(0, samplesDecoded))) };
}

/** Each stream lies between two of the `bounds`. */
async function* decodeWith(decoder: Decoder, file: AudioFile, bounds: readonly number[]): AsyncGenerator<Sound> {
  await decoder.ready;
  for (const [index, end] of bounds.slice(1).entries()) {
    for (let at = bounds[index]; at < end; at += PIECE_BYTES)
      yield* mixed(await decoder.decode(file.read(at, Math.min(PIECE_BYTES, end - at))));
    if (decoder.flush) yield* mixed(await decoder.flush());
  }
  decoder.free();
}

/** `claimed` is in samples, of which `slack` may be missing. */
async function* ofLength(sounds: AsyncIterable<Sound>, claimed: number, slack = 0): AsyncGenerator<Sound> {
  let [present, rate] = [0, 0];
  for await (const sound of sounds) {
    [present, rate] = [present + sound.samples.length, sound.rate];
    yield sound;
  }
  if (present + slack >= claimed) return;
  if (present === 0) throw cutShort('its header does not lead to any samples');
  const [says, has] = [claimed, present].map((samples) => formatDuration(samples / rate));
  throw cutShort(`its header claims ${says}, and it holds ${has}`);
}

/** Before an ID3v1 tag, which some programs add to any format. */
function endOfSound(file: AudioFile): number {
  const at = file.size - ID3V1_BYTES;
  return at > 0 && file.read(at, 3).toString('latin1') === 'TAG' ? at : file.size;
}

/** Before the zeros that a recorder leaves of the room that it reserved. */
function endOfMp3(file: AudioFile): number {
  const end = endOfSound(file);
  for (let to = end; to > 0; to -= PIECE_BYTES) {
    const from = Math.max(0, to - PIECE_BYTES);
    const last = file.read(from, to - from).findLastIndex((byte) => byte !== 0);
    if (last >= 0) return Math.min(end, from + last + MOST_MP3_ZEROS);
  }
  return end;
}

/** Past the metadata blocks, in which a picture's bytes could pass for a frame. */
function firstFlacFrame(file: AudioFile, start: number): number {
  for (let at = start + 4, count = 0; at + 4 <= file.size && count < MOST_FLAC_BLOCKS; count++) {
    const head = file.read(at, 4);
    at += 4 + head.readUIntBE(1, 3);
    if (head[0] & 0x80) return at;
  }
  throw cutShort('its header does not lead to any samples');
}

export function openFlac(file: AudioFile, start: number): AudioStream {
  // STREAMINFO: 20 bits of rate, 8 of channels and depth, and 36 of samples, which are 0 if it was written to a pipe.
  const info = file.read(start + 18, 8);
  if (info.length < 8) throw cutShort('its header is not whole');
  const rate = info.readUIntBE(0, 3) >> 4;
  const claimed = info.readUIntBE(3, 5) % 2 ** 36;
  checkRate(rate);
  checkLength(claimed / rate);
  const first = firstFlacFrame(file, start);
  return {
    async *decode() {
      const { FLACDecoder } = await import('@wasm-audio-decoders/flac');
      yield* ofLength(decodeWith(new FLACDecoder(), file, [first, endOfSound(file)]), claimed);
    },
  };
}

export function openMp3(file: AudioFile, start: number): AudioStream {
  // Most encoders put a Xing tag in the first frame: flags, then the count of frames and of bytes as those say.
  const frame = file.read(start, 56);
  const tag = frame.toString('latin1').search(/Xing|Info/);
  let samples = 0;
  if (tag >= 0 && tag + 16 <= frame.length && (frame[tag + 7] & 3) === 3) {
    const claimed = frame.readUInt32BE(tag + 12);
    if (claimed > file.size) throw cutShort(`its header claims ${claimed} bytes, and it has ${file.size}`);
    // Encoders differ on whether the bytes include an ID3 tag, so here the frames decide. MPEG-1 has the longer ones.
    if (claimed > file.size - start) samples = frame.readUInt32BE(tag + 8) * (frame[1] & 8 ? 1152 : 576);
  }
  return {
    async *decode() {
      const { MPEGDecoder } = await import('mpg123-decoder');
      yield* ofLength(decodeWith(new MPEGDecoder(), file, [start, endOfMp3(file)]), samples, MOST_MP3_PADDING);
    },
  };
}

/** Whether the file holds the whole of its last page. A recorder that was stopped writes no end mark, but whole pages. */
function endsWithPage(file: AudioFile): boolean {
  const tail = file.read(Math.max(0, file.size - LARGEST_OGG_PAGE), LARGEST_OGG_PAGE);
  for (let at = tail.indexOf('OggS'); at >= 0; at = tail.indexOf('OggS', at + 1)) {
    const body = at + 27 + tail[at + 26];
    const end = tail.subarray(at + 27, body).reduce((sum, bytes) => sum + bytes, body);
    const isMarkedLast = (tail[at + 5] & 4) !== 0;
    if (end === tail.length || (end < tail.length && isMarkedLast)) return true;
  }
  return false;
}

/** Where each stream of a chained file starts. The decoder drops what it has read past the end of one. */
function oggStreams(file: AudioFile, start: number): number[] {
  const starts = [start];
  for (let at = start, wasFirst = true; at < file.size; ) {
    const head = file.read(at, 27 + 255);
    if (head.toString('latin1', 0, 4) !== 'OggS') break;
    const isFirst = (head[5] & 2) !== 0;
    if (isFirst && !wasFirst && starts.push(at) > MOST_OGG_STREAMS) {
      throw badAudio(
        `chains more than ${MOST_OGG_STREAMS} Ogg streams; convert it, as with \`ffmpeg -i FILE out.flac\``,
      );
    }
    wasFirst = isFirst;
    at += head.subarray(27, 27 + head[26]).reduce((sum, bytes) => sum + bytes, 27 + head[26]);
  }
  return starts;
}

export function openOpus(file: AudioFile, start: number): AudioStream {
  if (!endsWithPage(file)) throw cutShort('it ends in the middle of an Ogg page');
  return {
    async *decode() {
      const { OggOpusDecoder } = await import('ogg-opus-decoder');
      yield* decodeWith(new OggOpusDecoder(), file, [...oggStreams(file, start), file.size]);
    },
  };
}
