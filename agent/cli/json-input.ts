/** Reading a JSON file whose numbers and strings must keep their types, such as a schema. */
import stripJsonComments from 'strip-json-comments';
import { parseExactly } from '../protocol/payload.js';
import { readTextFile } from './text-input.js';

/** `exactKeys` are those of `parseExactly`. */
export async function readJsonFile(path: string, exactKeys?: readonly string[]): Promise<unknown> {
  return parseExactly(stripJsonComments(await readTextFile(path), { trailingCommas: true }), path, exactKeys);
}
