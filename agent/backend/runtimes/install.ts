/** Installs a runtime from pinned archives. Its folder appears only when it is whole. */
import { chmod, mkdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { requireSpace, sizeOf, withLock } from '../../model/disk.js';
import { hashFile } from '../../model/hub/digest.js';
import { type DownloadOptions, download } from '../../model/hub/download.js';
import { syncFolder } from '../../store/atomic-file.js';
import { type Receipt, receiptIn } from './receipt.js';

export interface Archive {
  readonly project: string;
  readonly file: string;
  readonly size: number;
  readonly sha256: string;
}

export interface InstallOptions extends DownloadOptions {
  readonly folder: string;
  /** A folder that has the archives, in place of an index. */
  readonly from?: string;
  readonly indexUrl?: string;
}

/** What differs between runtimes. */
export interface Recipe {
  readonly title: string;
  readonly archives: readonly Archive[];
  readonly unpackedBytes: number;
  locate(archive: Archive): Promise<string>;
  /** Gets the first archive, before any other is fetched. If it rejects, nothing is kept. */
  approve?(path: string): Promise<void>;
  /** Writes and flushes the wanted files, and gives their paths in the folder. */
  unpack(path: string, folder: string): Promise<string[]>;
  /** Whether an install with these files will do. */
  isComplete?(names: readonly string[]): boolean;
}

async function obtain(archive: Archive, downloads: string, recipe: Recipe, options: InstallOptions): Promise<string> {
  const { file, size, sha256 } = archive;
  const path = join(options.from ?? downloads, file);
  if (options.from === undefined) {
    const url = await recipe.locate(archive);
    await download({ url, path, size, digest: { algorithm: 'sha256', hex: sha256 } }, options);
    return path;
  }
  if ((await sizeOf(path)) === undefined) {
    throw new HexlingError('io_failed', `there is no ${path}; fetch that file of ${archive.project} and put it there`);
  }
  if ((await hashFile(path, 'sha256', options)) === sha256) return path;
  throw new HexlingError('untrusted', `${path} does not have the pinned SHA-256 ${sha256}; fetch it again`);
}

async function unpack(archives: readonly string[], folder: string, recipe: Recipe): Promise<void> {
  const receipt: Record<string, Receipt[string]> = {};
  await mkdir(folder, { recursive: true });
  for (const archive of archives) {
    for (const name of await recipe.unpack(archive, folder)) {
      const path = join(folder, name);
      receipt[name] = { size: (await sizeOf(path)) ?? 0, sha256: await hashFile(path, 'sha256') };
    }
  }
  await receiptIn(folder).write(receipt);
  // Root may be installing for the service's user.
  await chmod(receiptIn(folder).path, 0o644);
}

async function isIntact(folder: string, recipe: Recipe): Promise<boolean> {
  try {
    const files = Object.entries((await receiptIn(folder).read()) ?? {});
    for (const [name, { sha256 }] of files) if ((await hashFile(join(folder, name), 'sha256')) !== sha256) return false;
    return files.length > 0 && (recipe.isComplete?.(files.map(([name]) => name)) ?? true);
  } catch {
    return false;
  }
}

async function installAlone(recipe: Recipe, options: InstallOptions): Promise<boolean> {
  const { folder } = options;
  if (await isIntact(folder, recipe)) return false;
  const [downloads, staging] = ['downloads', 'new'].map((use) => join(dirname(folder), `.${basename(folder)}.${use}`));
  const remove = (path: string) => rm(path, { recursive: true, force: true });
  const paths = [await obtain(recipe.archives[0], downloads, recipe, options)];
  await recipe.approve?.(paths[0]).catch(async (refusal) => {
    await remove(downloads);
    throw refusal;
  });
  for (const archive of recipe.archives.slice(1)) paths.push(await obtain(archive, downloads, recipe, options));
  await remove(staging);
  await requireSpace(dirname(folder), recipe.unpackedBytes, recipe.title);
  await unpack(paths, staging, recipe);
  await remove(folder);
  await rename(staging, folder);
  await syncFolder(dirname(folder));
  await remove(downloads);
  return true;
}

/** False when a whole copy was there already. An interrupted download resumes. */
export function install(recipe: Recipe, options: InstallOptions): Promise<boolean> {
  return withLock(options.folder, options, () => installAlone(recipe, options));
}
