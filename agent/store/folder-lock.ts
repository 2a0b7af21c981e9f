/** Keeps a second process out of a folder. */
import { mkdir, readdir, realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { HexlingError } from '../errors.js';
import { tryLock } from '../util/lock.js';
import { writeFailure } from './atomic-file.js';

/** Makes the folder, locks it, and clears what interrupted writes left in it. Resolves with the function that unlocks. */
export async function lockFolder(folder: string): Promise<() => void> {
  await mkdir(folder, { recursive: true }).catch((error: unknown) => {
    throw writeFailure(folder, error);
  });
  const unlock = await tryLock(await realpath(folder)).catch((error: unknown) => {
    throw writeFailure(folder, error);
  });
  if (!unlock) {
    throw new HexlingError('unavailable', `Another agent is using ${folder}. Stop it, or give this one a --device-id.`);
  }
  for (const file of await readdir(folder)) if (file.endsWith('.tmp')) await rm(join(folder, file), { force: true });
  return unlock;
}
