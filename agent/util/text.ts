/** The one way from users' bytes to text. */
import { getBOMEncoding, legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { type ErrorCode, HexlingError } from '../errors.js';

/** UTF-8, or UTF-16 where a byte order mark says so. The mark is dropped, and so are NULs at the end. A refusal names `subject`. */
export function decodeText(bytes: Uint8Array, subject: string, code: ErrorCode = 'invalid_request'): string {
  const encoding = getBOMEncoding(bytes) ?? 'utf-8';
  const refusal = (fault: string) => new HexlingError(code, `${subject} ${fault}. Save it as UTF-8.`);
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw refusal(`is not ${encoding.toUpperCase()} text`);
  }
  // C programs send a string with its terminator, or the whole of a zeroed buffer.
  if (/\0[^\0]/.test(text)) throw refusal('holds NUL bytes, as UTF-32, unmarked UTF-16 and binary files do');
  return text.split('\0', 1)[0];
}

/** As `decodeText`, with U+FFFD for invalid bytes. Only for finding whom to tell that a payload is refused. */
export function skimText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes);
}
