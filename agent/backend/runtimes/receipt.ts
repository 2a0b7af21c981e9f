/** A runtime is a folder of libraries that a back end needs and Hexling does not carry. Its receipt lists them. */
import { join, resolve } from 'node:path';
import { HexlingError } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { stateFolder, statePath } from '../../store/state-folder.js';
import { VersionedFile } from '../../store/versioned-file.js';

export type Receipt = Readonly<Record<string, { readonly size: number; readonly sha256: string }>>;

/** The variable that names a folder in place of the state folder's `runtimes`. */
export const folderVariable = (kind: string): string => `HEXLING_${kind.toUpperCase()}_DIR`;

/** Named after the versions, so that an upgrade of Hexling never loads the libraries of other pins. */
export function folderOf(
  kind: string,
  versions: string,
  architecture: string,
  stateDir?: string,
  env = process.env,
): string {
  const root = env[folderVariable(kind)] || statePath(stateFolder(stateDir, env), 'runtimes');
  return resolve(root, `${kind}-${versions}-${architecture}`);
}

/** The installed files by their paths in the folder. */
export function receiptIn(folder: string): VersionedFile<Receipt> {
  return new VersionedFile(join(folder, 'receipt.json'), 1, { parse: (value) => value as Receipt });
}

/** Checks that every file is there and has its size. */
export async function requireInstalled(folder: string, kind: string, title: string): Promise<void> {
  const missing = (what: string) => new HexlingError('unavailable', `${what}; run \`hexling install ${kind}\``);
  const receipt = await receiptIn(folder)
    .read()
    .catch(() => {
      throw missing(`${title} in ${folder} cannot be read`);
    });
  if (!receipt) throw missing(`${title} is not installed in ${folder}`);
  for (const [name, { size }] of Object.entries(receipt)) {
    if ((await sizeOf(join(folder, name))) !== size) throw missing(`${join(folder, name)} is missing or damaged`);
  }
}
