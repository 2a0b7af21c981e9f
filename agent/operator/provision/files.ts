/** The files of provisioning, which only their owner may read. */
import { chmod, mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { HexlingError, messageOf } from '../../errors.js';
import { writeFileAtomically } from '../../store/atomic-file.js';
import { decodeText } from '../../util/text.js';

/** Texts by file name. */
export type Files = Record<string, string>;

export async function readIfPresent(path: string): Promise<string | undefined> {
  try {
    return decodeText(await readFile(path), path, 'usage');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new HexlingError('io_failed', `Cannot read ${path} (${messageOf(error)}). Restore it from a backup.`);
  }
}

/** Leaves a file that is right untouched, and tells whether any was not. */
export async function writeFolder(folder: string, files: Files): Promise<boolean> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await chmod(folder, 0o700);
  let changed = false;
  for (const [name, text] of Object.entries(files)) {
    const path = join(folder, name);
    if ((await readIfPresent(path)) === text) await chmod(path, 0o600);
    else {
      await writeFileAtomically(path, text, 0o600);
      changed = true;
    }
  }
  return changed;
}
