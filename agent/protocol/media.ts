/** Media inside a JSON message. */
import { z } from 'zod';
import { textField } from './fields.js';

/** The most that a device can be set to take. */
export const MOST_MEDIA_BYTES = 100_000_000;

const DATA_URL = /^data:[^,]{0,200};base64,/;
// Node's decoder would pass over any other character, and stop at padding in the middle.
const NOT_BASE64 = /[^\w+/=\s-]|=\s*[^=\s]/;

/** Base64 in either alphabet, also in lines or as a `data:` URL. */
export const mediaField = z.preprocess(
  (data) => (typeof data === 'string' ? data.replace(DATA_URL, '') : data),
  textField().refine((data) => !NOT_BASE64.test(data), "must be a file's bytes in base64; no path or URL is fetched"),
);

/** The JSON that so many bytes can become. Base64 adds a third, and some encoders wrap lines or escape `/` and `+`. */
export const encodedBytes = (mediaBytes: number): number => Math.ceil(1.5 * mediaBytes);
