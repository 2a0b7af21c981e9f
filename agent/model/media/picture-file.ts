/** What a picture's file must be, as far as its first bytes and its header say. */
import { HexlingError } from '../../errors.js';

/** In pixels. */
export interface Size {
  readonly width: number;
  readonly height: number;
}

export type PictureFormat = 'JPEG' | 'PNG' | 'WebP';

/** Above a phone's 108 megapixels. Such a file is decoded a few lines at a time. */
export const MOST_PIXELS = 120e6;
/** Above a phone's usual 24 megapixels. A progressive JPEG, an interlaced PNG and a WebP are held whole. */
export const MOST_PIXELS_HELD_WHOLE = 26e6;
export const LONGEST_SIDE = 20_000;

const FORMATS: readonly (readonly [PictureFormat, RegExp])[] = [
  ['JPEG', /^\xff\xd8\xff/],
  ['PNG', /^\x89PNG/],
  ['WebP', /^RIFF....WEBP/s],
];

const OTHER_FORMATS: readonly (readonly [string, RegExp])[] = [
  ['HEIC or AVIF', /^....ftyp(hei|hev|mif|avi)/s],
  ['a video', /^....ftyp/s],
  ['a GIF', /^GIF8/],
  ['a BMP', /^BM/],
  ['a TIFF or a raw file', /^(II\*|MM.\*)/s],
  ['a PDF', /^%PDF/],
  ['an SVG or a web page', /^\s*</],
];

export function badPicture(fault: string, remedy = 'use a whole JPEG, PNG or WebP file'): HexlingError {
  return new HexlingError('invalid_request', `the picture ${fault}; ${remedy}`);
}

/** Cheap enough for the event loop, so that what is no picture takes no place in a queue or on the disk. */
export function checkPicture(file: Uint8Array): PictureFormat {
  if (file.length === 0) throw badPicture('is empty');
  const start = String.fromCharCode(...file.subarray(0, 16));
  const format = FORMATS.find(([, pattern]) => pattern.test(start));
  if (format) return format[0];
  const other = OTHER_FORMATS.find(([, pattern]) => pattern.test(start));
  throw badPicture(other ? `is ${other[0]}` : 'is in no known format', 'save it as JPEG, PNG or WebP');
}

export function checkPixels({ width, height }: Size, isHeldWhole: boolean): void {
  const most = isHeldWhole ? MOST_PIXELS_HELD_WHOLE : MOST_PIXELS;
  if (width * height <= most && Math.max(width, height) <= LONGEST_SIDE) return;
  const form = isHeldWhole ? ' for a progressive JPEG, an interlaced PNG or a WebP' : '';
  const limit = `${most / 1e6} million${form}, and ${LONGEST_SIDE} a side`;
  throw new HexlingError(
    'payload_too_large',
    `the picture has ${width} × ${height} pixels, and the limit is ${limit}; scale it down`,
  );
}
