import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, describe, expect, it } from 'vitest';
import type { AudioSource } from '../../../agent/model/media/audio-file.js';
import { Recordings } from '../../../agent/model/media/recording.js';
import { SPEECH, samplesOf, wavOf } from '../../support/audio.js';
import { scratchFolder } from '../../support/cli.js';
import { tool } from '../../support/requirements.js';

const ffmpeg = tool('ffmpeg', 'apt install ffmpeg') ?? '';
const folder = scratchFolder();

/** A second that rises to 3 kHz, so that a shift in time shows as much as a wrong rate. */
function sweep(rate: number): Float32Array {
  return new Float32Array(rate).map(
    (_, at) => 0.4 * Math.sin((Math.PI * at) / rate) * Math.sin(9000 * (at / rate) ** 2),
  );
}

function errorOf(got: Float32Array, due = sweep(16_000)): number {
  return Math.hypot(...due.map((value, at) => value - (got[at] ?? 0))) / Math.hypot(...due);
}

/** With `toPipe`, ffmpeg cannot go back to finish the header. */
function encoded(options: string, toPipe = false): Buffer {
  const out = toPipe ? '-' : join(folder, 'encoded');
  const args = ['-v', 'error', '-y', '-i', '-', ...options.split(' '), out];
  const piped = execFileSync(ffmpeg, args, { input: wavOf(sweep(48_000), 48_000) });
  return toPipe ? piped : readFileSync(out);
}

/** A tag of `size` bytes, as a picture would fill it. */
const id3v2 = (size: number) =>
  Buffer.concat([Buffer.from('ID3\x03\0\0\0\0'), Buffer.of(size >> 7, size & 127), Buffer.alloc(size, 0xff)]);

const recordings = new Recordings(80);
afterAll(() => recordings.close());

/** In the worker, as the engine does it. */
const secondsOf = (source: AudioSource) =>
  recordings.use(source, new AbortController().signal, async (recording) => {
    await recording.next(0);
    return recording.seconds;
  });

describe('WAV', () => {
  it.each([8000, 11_025, 16_000, 44_100, 192_000])('at %i Hz gives the same sound', async (rate) => {
    const samples = await samplesOf(wavOf(sweep(rate), rate));
    expect(Math.abs(samples.length - 16_000)).toBeLessThan(2);
    expect(errorOf(samples)).toBeLessThan(0.001);
  });

  it('loses what lies above 8 kHz, and does not fold it down', async () => {
    const whistle = new Float32Array(48_000).map((_, at) => 0.9 * Math.sin((2 * Math.PI * 9000 * at) / 48_000));
    const middle = (await samplesOf(wavOf(whistle, 48_000))).subarray(1000, -1000);
    expect(Math.max(...middle)).toBeLessThan(1e-3);
  });

  it.each([0, 0x7fffffff, 0x80000000, 0xffffffff])(
    'whose recorder left the length %i is read to its end',
    async (claim) => {
      const path = join(folder, 'piped.wav');
      // A recorder that is killed may leave half a sample.
      writeFileSync(path, Buffer.concat([wavOf(sweep(16_000), 16_000, claim), Buffer.of(7)]));
      expect(await samplesOf({ path })).toEqual(await samplesOf(wavOf(sweep(16_000))));
    },
  );

  it('does not take a tag after the samples for sound', async () => {
    expect(await samplesOf(Buffer.concat([wavOf(sweep(16_000)), Buffer.from('LIST\x04\0\0\0INFO')]))).toHaveLength(
      16_000,
    );
  });
});

describe.skipIf(!ffmpeg)('what ffmpeg writes', () => {
  const STEREO = '-af pan=stereo|c0=1.5*c0|c1=0.5*c0';
  it.each([
    ['-f wav -c:a pcm_u8', 0.04],
    [`-f wav -c:a pcm_s24le -ar 44100 ${STEREO}`, 0.001],
    ['-f wav -c:a pcm_s32le -af pan=5.1|c0=c0|c1=c0|c2=c0|c3=c0|c4=c0|c5=c0', 0.001],
    ['-f wav -c:a pcm_f32le -rf64 always', 0.001],
    ['-f wav -c:a pcm_f64le', 0.001],
    ['-f wav -c:a pcm_mulaw -ar 8000', 0.02],
    ['-f wav -c:a pcm_alaw -ar 8000', 0.02],
    ['-f flac -ar 22050', 0.001],
    [`-f flac -sample_fmt s32 ${STEREO}`, 0.001],
    [`-f mp3 -ar 44100 ${STEREO} -metadata title=sweep`, 0.06],
    ['-f mp3 -ar 16000', 0.06],
    [`-f opus ${STEREO}`, 0.06],
    ['-f opus -ar 16000', 0.06],
  ])('with %s is read', async (options, mostError) => {
    const samples = await samplesOf(encoded(options));
    expect(Math.abs(samples.length - 16_000)).toBeLessThan(200);
    expect(errorOf(samples)).toBeLessThan(mostError);
  });

  it.each(['wav', 'flac', 'mp3', 'opus'])('to a pipe as %s is read', async (format) => {
    expect(Math.abs((await secondsOf(encoded(`-f ${format}`, true))) - 1)).toBeLessThan(0.06);
  });

  it.each(['wav', 'flac', 'mp3', 'opus'])('as %s is refused when it is cut', async (format) => {
    const whole = encoded(`-f ${format}`);
    for (const length of [40, whole.length >> 1, whole.length - 500]) {
      await expect(secondsOf(whole.subarray(0, length))).rejects.toThrow(/the audio (is cut short|is not WAV)/);
    }
  });

  it.each(['wav', 'flac', 'mp3', 'opus'])(
    'as %s, with bytes changed, is read or refused, and never hangs',
    async (format) => {
      const whole = encoded(`-f ${format}`);
      const change = fc.tuple(fc.oneof(fc.nat(80), fc.nat(whole.length - 1)), fc.nat(255));
      const property = fc.asyncProperty(fc.array(change, { minLength: 3, maxLength: 12 }), async (changes) => {
        const bytes = Buffer.from(whole);
        for (const [at, value] of changes) bytes[at] = value;
        await secondsOf(bytes).catch((error) => expect(error.code).toBe('invalid_request'));
      });
      await fc.assert(property, { numRuns: 3, seed: 1 });
    },
  );

  it.each(['wav', 'flac', 'mp3'])('as %s is heard though its two channels cancel', async (format) => {
    const samples = await samplesOf(encoded(`-f ${format} -af pan=stereo|c0=c0|c1=-0.98*c0`));
    expect(errorOf(samples)).toBeLessThan(0.1);
  });

  it.each(['wav', 'flac', 'mp3', 'opus'])('as %s is the same between ID3 tags', async (format) => {
    const plain = encoded(`-f ${format}`);
    const tagged = Buffer.concat([id3v2(100), plain, Buffer.from('TAGsweep'.padEnd(128, '\0'))]);
    expect(await samplesOf(tagged)).toEqual(await samplesOf(plain));
  });

  it('as MP3 is read with zeros after it', async () => {
    expect(await secondsOf(Buffer.concat([encoded('-f mp3'), Buffer.alloc(5000)]))).toBeCloseTo(1);
  });

  it.each([16_000, 44_100])('as MP3 at %i Hz is refused when less is cut than its cover art takes', async (rate) => {
    const whole = encoded(`-f mp3 -ar ${rate}`);
    const cut = Buffer.concat([id3v2(16_000), whole.subarray(0, whole.length >> 1)]);
    await expect(secondsOf(cut)).rejects.toThrow('is cut short or damaged: its header claims 1.');
  });

  it('as Opus is read through every stream of a chain', async () => {
    const chain = Buffer.concat([encoded('-f opus'), encoded('-f opus -ac 2'), encoded('-f opus', true)]);
    const samples = await samplesOf(chain);
    expect(samples).toHaveLength(48_000);
    expect(errorOf(samples.subarray(32_000))).toBeLessThan(0.06);
  });

  it('as RF64 is refused when it is cut, and read from a pipe', async () => {
    await expect(samplesOf(encoded('-f wav -rf64 always').subarray(0, 48_000))).rejects.toThrow('claims 1.0 s');
    expect(await samplesOf(encoded('-f wav -rf64 always', true))).toHaveLength(16_000);
  });

  it('as FLAC is refused if its header claims hours', async () => {
    const bytes = encoded('-f flac');
    bytes.writeUInt32BE(3 * 3600 * 48_000, 22);
    await expect(secondsOf(bytes)).rejects.toThrow('its header claims 3.0 hours, and it holds 1.0 s');
  });

  it.each([
    ['-f ogg -c:a libvorbis', 'is Ogg, but not Opus'],
    ['-f ipod', 'is MP4 or M4A'],
    ['-f webm', 'is WebM'],
    ['-f wav -c:a adpcm_ms', 'save it as PCM'],
  ])('with %s is refused by name', async (options, message) => {
    await expect(samplesOf(encoded(options))).rejects.toThrow(message);
  });
});

it.each<[string, Uint8Array]>([
  ['is an empty file', Buffer.alloc(0)],
  ['holds no samples', wavOf(new Float32Array(0))],
  ['is not WAV, FLAC, MP3 or Ogg Opus', Buffer.from('Dear team, the pump is leaking.')],
  ['is not WAV, FLAC, MP3 or Ogg Opus', Buffer.from('\ufeffDear team', 'utf16le')],
  ['its header claims 3.0 hours (345600000 bytes), and it holds 1.0 s', wavOf(sweep(16_000), 16_000, 345_600_000)],
  ['(3456000000 bytes), and it holds 1.0 s', wavOf(sweep(16_000), 16_000, 3_456_000_000)],
  ['is longer than 4 hours', wavOf(new Float32Array(1000 * 3600 * 4 + 1), 1000)],
  ['claims 0 samples a second', wavOf(sweep(100), 0)],
  ['ends in the middle of an Ogg page', readFileSync(SPEECH.english.path).subarray(0, -1)],
])('says of bad audio that it %s', async (message, bytes) => {
  await expect(secondsOf(bytes)).rejects.toMatchObject({
    code: 'invalid_request',
    message: expect.stringContaining(message),
  });
});

it.runIf(process.platform === 'linux')(
  'keeps no file open in the thread that waits for the next recording',
  async () => {
    await secondsOf(SPEECH.english);
    const before = readdirSync('/proc/self/fd').length;
    for (let count = 0; count < 3; count++) await secondsOf(SPEECH.english);
    expect(readdirSync('/proc/self/fd')).toHaveLength(before);
  },
);
