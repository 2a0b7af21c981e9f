/** Node turns bytes that are not UTF-8 into U+FFFD, so `"$(cat latin1.txt)"` would become another text. */
import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { HexlingError } from '../errors.js';

/** Call it before the command line is overwritten. Only Linux still has the bytes. */
export function findInvalidArgument(args: readonly string[]): HexlingError | undefined {
  if (process.platform !== 'linux' || !args.some((arg) => arg.includes('\ufffd'))) return undefined;
  const typed = readFileSync('/proc/self/cmdline', 'latin1').split('\0');
  const index = typed.slice(-args.length - 1, -1).findIndex((arg) => !isUtf8(Buffer.from(arg, 'latin1')));
  if (index < 0) return undefined;
  return new HexlingError('usage', `Argument ${index + 1} is not UTF-8 text. Convert it, as with iconv.`);
}
