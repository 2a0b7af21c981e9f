/** Reads a JSON or YAML file that a person wrote. */
import stripJsonComments from 'strip-json-comments';
import { parse } from 'yaml';
import { HexlingError, messageOf } from '../errors.js';
import { readNamedFile } from './named-file.js';
import { decodeText } from './text.js';

const LOOKS_LIKE_JSON = /^\s*(\/[/*]|\{\s*(\/[/*]|"))/;

/**
 * Every scalar but null comes back as text, and the schema's fields make numbers and booleans of it.
 * Were YAML left to guess, the device id 0012e4 would be the number 120000. Comments alone are `{}`.
 */
export async function readDocument(path: string): Promise<unknown> {
  const bytes = await readNamedFile(path);
  const text = decodeText(bytes, path, 'usage').replace(/\r\n?/g, '\n');
  // More likely a failed copy than a wish for every default, which would take a board off its broker.
  if (text.trim() === '') throw new HexlingError('usage', `${path} is empty. Restore it, or write {} in it.`);
  try {
    const yaml = LOOKS_LIKE_JSON.test(text) ? stripJsonComments(text) : text;
    return parse(yaml, { schema: 'failsafe', customTags: ['null'], logLevel: 'error' }) ?? {};
  } catch (error) {
    // The lines after the first quote the file, which may hold a password.
    const reason = messageOf(error).split('\n')[0].replace(/:$/, '');
    throw new HexlingError('usage', `${path} is neither JSON nor YAML: ${reason}. Correct it there.`);
  }
}
