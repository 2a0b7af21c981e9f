/** Reading the text that a command works on. */
import { readFile } from 'node:fs/promises';
import { HexlingError, messageOf } from '../errors.js';

/** Exactly as it is, a byte order mark included. */
export function decodeUtf8(bytes: Uint8Array, source: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    throw new HexlingError('invalid_request', `${source} is not UTF-8 text; convert it with iconv -t UTF-8`);
  }
}

/** The same text whichever editor saved it: no byte order mark, no CRLF, and no final newline. */
export async function readTextFile(path: string): Promise<string> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw new HexlingError('io_failed', `cannot read ${path} (${messageOf(error)}); give the path of a text file`);
  });
  return decodeUtf8(bytes, path)
    .replace(/^\ufeff/, '')
    .replaceAll('\r\n', '\n')
    .replace(/\n$/, '');
}
