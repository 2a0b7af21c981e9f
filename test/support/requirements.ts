// Suites that need something a fresh clone lacks skip and say how to get it. In CI a missing tool fails instead.
import { accessSync, constants, existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';

/** Tools and models that tests fetch or make. Safe to delete. */
export const CACHE = process.env.HEXLING_TEST_CACHE ?? packagePath('.cache');

const SEARCH_PATH = [
  ...(process.env.PATH ?? '').split(delimiter),
  '/usr/sbin',
  ...['llama.cpp', 'whisper.cpp'].map((name) => join(CACHE, name, 'bin')),
];

/** For `describe.skipIf(!available(...))`. */
export function available(present: boolean, what: string, howToGet: string): boolean {
  if (present) return true;
  if (process.env.CI) throw new Error(`${what} is missing, and CI does not skip: ${howToGet}`);
  process.stderr.write(`Skipping tests that need ${what}. To run them: ${howToGet}\n`);
  return false;
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** A program's path, or undefined when its tests must skip. */
export function tool(name: string, howToGet: string): string | undefined {
  const path = SEARCH_PATH.map((folder) => join(folder, name)).find(isExecutable);
  return available(path !== undefined, name, howToGet) ? path : undefined;
}

export function llamaTool(name: string): string | undefined {
  return tool(name, `micromamba create -y -p ${join(CACHE, 'llama.cpp')} -c conda-forge llama.cpp`);
}

/** Other projects' test files, which are not ours to ship. Optional, but in CI a named folder must have them all. */
export function publicData(relativePath: string): string | undefined {
  const folder = process.env.HEXLING_TEST_DATA;
  const howToGet = 'see docs/contributing/testing.md, "Public data"';
  if (!folder) {
    process.stderr.write(`Skipping tests that need ${relativePath}. To run them: ${howToGet}\n`);
    return undefined;
  }
  const path = join(folder, relativePath);
  return available(existsSync(path), path, howToGet) ? path : undefined;
}
