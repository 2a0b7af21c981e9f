/** Keeps a second process out of a folder. */
import { mkdir, readdir, realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { HexlingError } from '../errors.js';
import { tryLock } from '../util/lock.js';
import { writeFailure } from './atomic-file.js';

/** Makes the folder, locks it, and clears what interrupted writes left in it. Resolves with the function that unlocks. */
export async function lockFolder(folder: string): Promise<() => void> {
  const fail = (error: unknown): never => {
    throw writeFailure(folder, error);
  };
  await mkdir(folder, { recursive: true }).catch(fail);
  const files = await readdir(folder).catch(fail);
  const unlock = await realpath(folder).then(tryLock).catch(fail);
  if (!unlock) {
    throw new HexlingError('unavailable', `Another agent is using ${folder}. Stop it, or give this one a --device-id.`);
  }
  // One that cannot be removed does no harm, and a device with a read-only disk must still start.
  for (const file of files) if (file.endsWith('.tmp')) await rm(join(folder, file)).catch(() => {});
  return unlock;
}
