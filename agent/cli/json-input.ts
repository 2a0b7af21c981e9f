/** Reading a JSON file whose numbers and strings must keep their types, such as a schema. */
import stripJsonComments from 'strip-json-comments';
import { parseJson } from '../protocol/payload.js';
import { readTextFile } from './text-input.js';

export async function readJsonFile(path: string): Promise<unknown> {
  return parseJson(stripJsonComments(await readTextFile(path), { trailingCommas: true }), path);
}
