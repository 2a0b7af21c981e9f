// The files are Pillow's, from oracle/pictures.py.
import { readFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import { afterAll, expect, test, vi } from 'vitest';
import { Pictures } from '../../../agent/model/media/pictures.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { pngFile } from '../../support/pictures.js';

const pictures = new Pictures();
const { signal } = new AbortController();
afterAll(() => pictures.stop());

const fixture = (name: string) => readFileSync(packagePath('test/fixtures/pictures', name));

// biome-ignore format: a quarter of the card each
const COLOURS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]];
const GREYS = [76, 150, 29, 255].map((level) => [level, level, level]);

/** At the middle of each quarter. */
async function quartersOf(file: Uint8Array, width: number, height: number): Promise<number[][]> {
  const pixels = await pictures.decode(file, { width, height }, signal);
  expect(pixels).toHaveLength(3 * width * height);
  const at = (x: number, y: number) => [...pixels.subarray(3 * ((y * height * width + x * width) / 4)).subarray(0, 3)];
  return [at(1, 1), at(3, 1), at(1, 3), at(3, 3)];
}

test.each([
  ...['baseline.jpg', 'progressive.jpg', 'grey.jpg', 'turned.jpg', 'mirrored.jpg', 'usb-camera.jpg'],
  ...['alpha.png', 'palette.png', 'grey-alpha.png', 'grey-16.png', 'alpha-16.png'],
  ...['lossy.webp', 'alpha.webp', 'turned.webp', 'animated.webp'],
])('%s is the card, the right way up and on white, shrunk or stretched', async (name) => {
  expect(await pictures.measure(fixture(name), signal)).toEqual({ width: 96, height: 64 });
  const expected = (name.startsWith('grey') ? GREYS : COLOURS).flat();
  for (const [width, height] of [
    [32, 16],
    [128, 256],
  ]) {
    const errors = (await quartersOf(fixture(name), width, height))
      .flat()
      .map((level, at) => Math.abs(level - expected[at]));
    expect(Math.max(...errors)).toBeLessThan(8);
  }
});

test('CMYK keeps its hues', async () => {
  const quarters = await quartersOf(fixture('cmyk.jpg'), 32, 16);
  expect(quarters.slice(0, 3).map((colour) => colour.indexOf(Math.max(...colour)))).toEqual([0, 1, 2]);
  expect(Math.min(...quarters[3])).toBeGreaterThan(240);
});

test.each(['sign.jpg', 'progressive.jpg', 'alpha.png', 'lossy.webp', 'alpha.webp'])(
  '%s is refused wherever it is cut',
  async (name) => {
    const file = fixture(name);
    for (const share of [0.05, 0.3, 0.6, 0.85]) {
      const cut = file.subarray(0, Math.max(16, Math.floor(share * file.length)));
      await expect(pictures.decode(cut, { width: 32, height: 32 }, signal)).rejects.toThrow('is cut short or damaged');
    }
  },
);

test.each([
  ['', 'is empty'],
  ['\0\0\0\x18ftypheic\0\0\0\0', 'is HEIC or AVIF; save it as JPEG'],
  ['GIF89a', 'is a GIF'],
  ['<svg xmlns="http://www.w3.org/2000/svg"/>', 'is an SVG'],
  ['hello', 'is in no known format'],
])('names what %j is', async (start, message) => {
  await expect(pictures.measure(Buffer.from(start, 'latin1'), signal)).rejects.toThrow(message);
});

test('refuses too many pixels by the header, and sooner for a form that is held whole', async () => {
  const claiming = (width: number, height: number, interlaced = false) =>
    pngFile(width, height, new Uint8Array(9), interlaced);
  const progressive = Buffer.from(fixture('progressive.jpg'));
  progressive.writeUInt32BE(6000 * 2 ** 16 + 6000, progressive.indexOf('\xff\xc2', 0, 'latin1') + 5);
  expect(await pictures.measure(claiming(12_000, 9000), signal)).toEqual({ width: 12_000, height: 9000 });
  for (const file of [claiming(12_000, 10_001), claiming(20_001, 1), claiming(6000, 6000, true), progressive]) {
    await expect(pictures.decode(file, { width: 32, height: 32 }, signal)).rejects.toMatchObject({
      code: 'payload_too_large',
    });
  }
});

test('an abort ends the thread, and the next picture gets another', async () => {
  const stop = new AbortController();
  const pending = pictures.decode(fixture('sign.jpg'), { width: 2048, height: 2048 }, stop.signal);
  queueMicrotask(() => stop.abort(new Error('no longer wanted')));
  await expect(pending).rejects.toThrow('no longer wanted');
  expect(await pictures.measure(fixture('sign.jpg'), signal)).toEqual({ width: 640, height: 480 });
});

test('a JPEG that has lost bytes and kept its end is refused, and one with stray bytes is read', async () => {
  const [file, size] = [fixture('sign.jpg'), { width: 32, height: 32 }];
  const [start, scan] = [file.subarray(0, file.length >> 1), file.indexOf('\xff\xda', 0, 'latin1')];
  for (const end of [file.subarray(-2), file.subarray(-2000), file]) {
    await expect(pictures.decode(Buffer.concat([start, end]), size, signal)).rejects.toThrow('is cut short or damaged');
  }
  for (const at of [scan, file.length - 2]) {
    const padded = Buffer.concat([file.subarray(0, at), Buffer.alloc(100, 1), file.subarray(at)]);
    expect(await pictures.decode(padded, size, signal)).toEqual(await pictures.decode(file, size, signal));
  }
});

test('the thread gives its memory back after a large picture that is held whole', async () => {
  const [terminate, size] = [vi.spyOn(Worker.prototype, 'terminate'), { width: 32, height: 32 }];
  await pictures.decode(fixture('progressive.jpg'), size, signal);
  expect(terminate).not.toHaveBeenCalled();
  // Zeros are black lines, and the seven passes have fewer than twice the picture's.
  await pictures.decode(pngFile(2048, 2048, new Uint8Array(2048 * (2 + 3 * 2048)), true), size, signal);
  expect(terminate).toHaveBeenCalledOnce();
  terminate.mockRestore();
});
