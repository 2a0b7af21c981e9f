/** FLAC, MP3 and Ogg Opus, through libFLAC, mpg123 and libopus as WebAssembly. None of them reports a cut file. */
import { formatDuration } from '../progress.js';
import { type AudioFile, type AudioStream, checkLength, checkRate, cutShort, type Sound } from './audio-file.js';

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

function* mixed({ channelData, samplesDecoded, sampleRate: rate }: Decoded): Generator<Sound> {
  if (samplesDecoded <= 0) return;
  checkRate(rate);
  const samples = new Float32Array(samplesDecoded);
  for (const channel of channelData) {
    const count = Math.min(samples.length, channel.length);
    for (let at = 0; at < count; at++) samples[at] += channel[at] / channelData.length;
  }
  yield { rate, samples };
}

async function* decodeWith(decoder: Decoder, file: AudioFile, start: number): AsyncGenerator<Sound> {
  await decoder.ready;
  for (let at = start; at < file.size; at += PIECE_BYTES)
    yield* mixed(await decoder.decode(file.read(at, PIECE_BYTES)));
  if (decoder.flush) yield* mixed(await decoder.flush());
  decoder.free();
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
      let present = 0;
      for await (const sound of decodeWith(new FLACDecoder(), file, first)) {
        present += sound.samples.length;
        yield sound;
      }
      if (present >= claimed) return;
      const [says, has] = [claimed, present].map((samples) => formatDuration(samples / rate));
      throw cutShort(`its header claims ${says}, and it holds ${has}`);
    },
  };
}

export function openMp3(file: AudioFile, start: number): AudioStream {
  // Most encoders put a Xing tag in the first frame: flags, then the count of frames and of bytes as those say.
  const frame = file.read(start, 56);
  const tag = frame.toString('latin1').search(/Xing|Info/);
  if (tag >= 0 && tag + 16 <= frame.length && (frame[tag + 7] & 3) === 3) {
    const claimed = frame.readUInt32BE(tag + 12);
    if (claimed > file.size) throw cutShort(`its header claims ${claimed} bytes, and it has ${file.size}`);
  }
  return {
    async *decode() {
      const { MPEGDecoder } = await import('mpg123-decoder');
      yield* decodeWith(new MPEGDecoder(), file, start);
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

export function openOpus(file: AudioFile, start: number): AudioStream {
  if (!endsWithPage(file)) throw cutShort('it ends in the middle of an Ogg page');
  return {
    async *decode() {
      const { OggOpusDecoder } = await import('ogg-opus-decoder');
      yield* decodeWith(new OggOpusDecoder(), file, start);
    },
  };
}
