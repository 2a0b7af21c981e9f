/** Which HTTP requests are heard at all. */
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { HttpRefusal } from './errors.js';

const LOOPBACK = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i;

function sameSecret(one: string, other: string): boolean {
  const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(digest(one), digest(other));
}

/**
 * A page in a browser on the board can reach loopback too. It gives itself away by `Origin` or `Sec-Fetch-Site`, or,
 * if its own name has been made to resolve to us, by `Host`.
 */
export function admit({ headers }: IncomingMessage, key: string | undefined): void {
  if (!LOOPBACK.test(headers.host ?? '')) {
    throw new HttpRefusal(403, 'forbidden', 'The Host header does not name loopback. Use 127.0.0.1 or localhost.');
  }
  if (headers.origin !== undefined || (headers['sec-fetch-site'] ?? 'none') !== 'none') {
    throw new HttpRefusal(403, 'forbidden', 'Web pages may not use this endpoint. Call it from a program.');
  }
  if (key !== undefined && !sameSecret(headers.authorization?.replace(/^bearer +/i, '') ?? '', key)) {
    throw new HttpRefusal(401, 'invalid_api_key', 'The API key is wrong. Send the one in http.key_file.');
  }
}
