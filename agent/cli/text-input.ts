/** Reading the text that a command works on. */
import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { HexlingError, messageOf } from '../errors.js';
import { decodeText } from '../util/text.js';

/** The same text whichever editor saved it: no byte order mark, no CRLF, and no final newline. */
export async function readTextFile(path: string): Promise<string> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw new HexlingError('io_failed', `cannot read ${path} (${messageOf(error)}); give the path of a text file`);
  });
  return decodeText(bytes, path).replaceAll('\r\n', '\n').replace(/\n$/, '');
}

export async function readStdin(): Promise<string> {
  return decodeText(await buffer(process.stdin), 'Standard input')
    .replaceAll('\r\n', '\n')
    .trim();
}
