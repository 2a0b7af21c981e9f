/** The JSON files of a model folder, read within a size limit and checked against a schema. */
import { readFile } from 'node:fs/promises';
import type { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { decodeText } from '../../util/text.js';
import { sizeOf } from '../disk.js';
import { quoted } from '../gguf/format.js';

/** The largest real tokenizer.json is about 35 MB. */
const MAX_FILE_BYTES = 100e6;

export function badFile(path: string, fault: string): HexlingError {
  return new HexlingError('invalid_model', `${path}: ${fault}; fetch the file again`);
}

/** Undefined when there is no such file. */
export async function readSmallFile(path: string): Promise<Buffer | undefined> {
  const size = await sizeOf(path);
  if (size === undefined) return undefined;
  if (size > MAX_FILE_BYTES) throw badFile(path, `it has ${size} bytes, and the limit is ${MAX_FILE_BYTES}`);
  return readFile(path);
}

export function check<T>(path: string, schema: z.ZodType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const place = issue.path.length > 0 ? quoted(issue.path.join('.')) : 'its content';
  throw badFile(path, `${place} is missing or wrong (${issue.message})`);
}

export function parseJson(path: string, bytes: Uint8Array): unknown {
  const text = decodeText(bytes, path, 'invalid_model');
  try {
    return JSON.parse(text);
  } catch {
    throw badFile(path, 'it does not hold valid JSON');
  }
}

/** Undefined when there is no such file. */
export async function readJson<T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> {
  const bytes = await readSmallFile(path);
  return bytes && check(path, schema, parseJson(path, bytes));
}
