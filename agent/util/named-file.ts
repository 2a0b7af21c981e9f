import { readFile } from 'node:fs/promises';
import { HexlingError, messageOf } from '../errors.js';

/** A file that a flag or a setting names, so one that cannot be read is wrong usage. */
export function readNamedFile(path: string): Promise<Buffer> {
  return readFile(path).catch((error: unknown) => {
    throw new HexlingError('usage', `Cannot read ${path} (${messageOf(error)}). Check the path and its permissions.`);
  });
}
