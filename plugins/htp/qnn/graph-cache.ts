/**
 * Compiled graphs on disk: a folder per key, with a manifest of its files' hashes. An entry appears by one rename, and
 * the least recently used go when the cache passes its size. Sessions and agents may share the folder.
 */
import { mkdir, readdir, rename, rm, stat, statfs, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { HexlingError } from '../../../agent/errors.js';
import { explainDiskError, sizeOf, withLock } from '../../../agent/model/disk.js';
import { hashFile } from '../../../agent/model/hub/digest.js';
import { formatBytes } from '../../../agent/model/progress.js';
import { VersionedFile } from '../../../agent/store/versioned-file.js';

const MANIFEST = 'manifest.json';
const FORMAT = 1;
const BUILDING = 'building';
const KEY = /^[0-9a-f]{64}$/;

function manifestIn(folder: string): VersionedFile<string> {
  return new VersionedFile(join(folder, MANIFEST), FORMAT, { parse: String });
}

/** The key and each file's hash. Files are not synced: one that a power cut tore fails this check and is rebuilt. */
async function contentsOf(folder: string, key: string): Promise<string> {
  const lines = [key];
  for (const name of (await readdir(folder)).sort()) {
    if (name !== MANIFEST) lines.push(`${await hashFile(join(folder, name), 'sha256')} ${name}`);
  }
  return lines.join('\n');
}

export class GraphCache {
  /** Checked by this process, which then loads them again without reading them twice. */
  private readonly verified = new Set<string>();

  constructor(
    private readonly folder: string,
    private readonly limitBytes: number,
  ) {}

  /**
   * The entry's folder. Unless it is there and whole, `build` first fills an empty one; one build runs at a time, as
   * compiling takes much memory. `needed` are the keys that must stay to make this one of any use.
   */
  async obtain(key: string, build: (folder: string) => Promise<void>, needed: readonly string[] = []): Promise<string> {
    const entry = join(this.folder, key);
    try {
      if (await this.use(key)) return entry;
      await withLock(join(this.folder, BUILDING), {}, async () => {
        if (await this.use(key)) return;
        await this.add(key, build);
        await this.trim(key, needed);
      });
      return entry;
    } catch (error) {
      throw explainDiskError(error, this.folder);
    }
  }

  async discard(key: string): Promise<void> {
    this.verified.delete(key);
    await rm(join(this.folder, key), { recursive: true, force: true });
  }

  private async use(key: string): Promise<boolean> {
    const entry = join(this.folder, key);
    try {
      if (!this.verified.has(key) && (await manifestIn(entry).read()) !== (await contentsOf(entry, key))) return false;
      await utimes(entry, new Date(), new Date());
      this.verified.add(key);
      return true;
    } catch {
      return false;
    }
  }

  private async add(key: string, build: (folder: string) => Promise<void>): Promise<void> {
    const building = join(this.folder, BUILDING);
    // A killed compiler leaves its folder behind.
    const clear = () => rm(building, { recursive: true, force: true });
    await Promise.all([clear(), this.discard(key)]);
    try {
      await mkdir(building);
      await build(building);
      await manifestIn(building).write(await contentsOf(building, key));
      await rename(building, join(this.folder, key));
      this.verified.add(key);
    } finally {
      await clear();
    }
  }

  private async entries(): Promise<{ key: string; usedAt: number; bytes: number }[]> {
    const keys = (await readdir(this.folder)).filter((name) => KEY.test(name));
    return Promise.all(
      keys.map(async (key) => {
        const entry = join(this.folder, key);
        const names = await readdir(entry).catch(() => []);
        const sizes = await Promise.all(names.map((name) => sizeOf(join(entry, name))));
        const usedAt = (await stat(entry).catch(() => undefined))?.mtimeMs ?? 0;
        return { key, usedAt, bytes: sizes.reduce((sum: number, size = 0) => sum + size, 0) };
      }),
    );
  }

  /** The cache also never takes more than half of the room that it could, which updates and the journal need too. */
  private async trim(added: string, needed: readonly string[]): Promise<void> {
    const entries = await this.entries();
    let total = entries.reduce((sum, { bytes }) => sum + bytes, 0);
    const { bavail, bsize } = await statfs(this.folder);
    const limit = Math.min(this.limitBytes, (total + bavail * bsize) / 2);
    const spare = entries.filter(({ key }) => key !== added && !needed.includes(key));
    for (const { key, bytes } of spare.sort((a, b) => a.usedAt - b.usedAt)) {
      if (total <= limit) return;
      await this.discard(key);
      total -= bytes;
    }
    if (total <= limit) return;
    await this.discard(added);
    const remedy = limit < this.limitBytes ? 'make room on that disk' : 'raise HEXLING_QNN_CACHE_MB';
    throw new HexlingError(
      'io_failed',
      `the split's graphs take ${formatBytes(total)} or more, and ${this.folder} may hold ${formatBytes(limit)}; ${remedy}, or give qnn fewer layers or a shorter context`,
    );
  }
}
