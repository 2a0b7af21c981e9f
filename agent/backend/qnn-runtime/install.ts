/** Installs the QNN runtime: pinned wheels, checked, and unpacked only with the user's consent to Qualcomm's licence. */
import { createWriteStream } from 'node:fs';
import { chmod, mkdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import yauzl from 'yauzl';
import { HexlingError } from '../../errors.js';
import { requireSpace, sizeOf, withLock } from '../../model/disk.js';
import { hashFile } from '../../model/hub/digest.js';
import { type DownloadOptions, download } from '../../model/hub/download.js';
import { syncFolder } from '../../store/atomic-file.js';
import { type Receipt, receiptIn } from './location.js';
import { configuredIndex, locateWheel } from './package-index.js';
import { isWanted, LICENCE, type Wheel } from './pins.js';

/** Unpacked, the libraries take under three times their wheels. */
const UNPACKED_GROWTH = 3;

export interface InstallOptions extends DownloadOptions {
  readonly folder: string;
  readonly wheels: readonly Wheel[];
  /** A folder that has the wheels, in place of an index. */
  readonly from?: string;
  readonly indexUrl?: string;
  /** Gets the licence as a PDF, and rejects unless the user accepts it. */
  readonly consent: (licence: Uint8Array) => Promise<void>;
}

async function eachEntry(wheel: string, visit: (name: string, open: () => Promise<Readable>) => Promise<void>) {
  const zip = await yauzl.openPromise(wheel);
  for await (const entry of zip.eachEntry()) await visit(entry.fileName, () => zip.openReadStreamPromise(entry));
}

async function licenceIn(wheel: string): Promise<Uint8Array> {
  let licence = new Uint8Array(0);
  await eachEntry(wheel, async (name, open) => {
    if (name === LICENCE) licence = new Uint8Array(await buffer(await open()));
  });
  return licence;
}

async function obtain(wheel: Wheel, downloads: string, options: InstallOptions): Promise<string> {
  const { file, size, sha256 } = wheel;
  const path = join(options.from ?? downloads, file);
  if (options.from === undefined) {
    const url = await locateWheel(options.indexUrl ?? (await configuredIndex()), wheel, options);
    await download({ url, path, size, digest: { algorithm: 'sha256', hex: sha256 } }, options);
    return path;
  }
  if ((await sizeOf(path)) === undefined) {
    throw new HexlingError('io_failed', `there is no ${path}; fetch that file of ${wheel.project} and put it there`);
  }
  if ((await hashFile(path, 'sha256', options)) === sha256) return path;
  throw new HexlingError('untrusted', `${path} does not have the pinned SHA-256 ${sha256}; fetch it again`);
}

async function unpack(wheels: readonly string[], folder: string): Promise<void> {
  const receipt: Record<string, Receipt[string]> = {};
  for (const wheel of wheels) {
    await eachEntry(wheel, async (name, open) => {
      if (!isWanted(name)) return;
      const path = join(folder, name);
      await mkdir(dirname(path), { recursive: true });
      await pipeline(await open(), createWriteStream(path, { flush: true }));
      receipt[name] = { size: (await sizeOf(path)) ?? 0, sha256: await hashFile(path, 'sha256') };
    });
  }
  await receiptIn(folder).write(receipt);
  // Root may be installing for the service's user.
  await chmod(receiptIn(folder).path, 0o644);
}

async function isIntact(folder: string): Promise<boolean> {
  try {
    const files = Object.entries((await receiptIn(folder).read()) ?? {});
    for (const [name, { sha256 }] of files) if ((await hashFile(join(folder, name), 'sha256')) !== sha256) return false;
    // 0.1.0 left out the DSP's libraries for v68 and v69.
    const has = (library: string): boolean => files.some(([name]) => name.endsWith(library));
    return files.length > 0 && (has('V68Skel.so') || !has('V73Skel.so'));
  } catch {
    return false;
  }
}

async function installAlone(options: InstallOptions): Promise<boolean> {
  const { folder, wheels } = options;
  if (await isIntact(folder)) return false;
  const [downloads, staging] = ['downloads', 'new'].map((use) => join(dirname(folder), `.${basename(folder)}.${use}`));
  const remove = (path: string) => rm(path, { recursive: true, force: true });
  const paths = [await obtain(wheels[0], downloads, options)];
  await options.consent(await licenceIn(paths[0])).catch(async (refusal) => {
    // The licence allows no copy to be kept without consent.
    await remove(downloads);
    throw refusal;
  });
  for (const wheel of wheels.slice(1)) paths.push(await obtain(wheel, downloads, options));
  await remove(staging);
  const bytes = UNPACKED_GROWTH * wheels.reduce((sum, { size }) => sum + size, 0);
  await requireSpace(dirname(folder), bytes, 'the QNN runtime');
  await unpack(paths, staging);
  await remove(folder);
  await rename(staging, folder);
  await syncFolder(dirname(folder));
  await remove(downloads);
  return true;
}

/** False when a whole copy was there already. An interrupted download resumes. */
export function installRuntime(options: InstallOptions): Promise<boolean> {
  return withLock(options.folder, options, () => installAlone(options));
}
