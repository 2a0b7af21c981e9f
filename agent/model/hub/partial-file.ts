/** The bytes of a download so far. They are named after the hash that they should reach, so no other file resumes them. */
import { type FileHandle, open, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Digest } from './digest.js';

export function partialPath(target: string, digest: Digest): string {
  return `${target}.${digest.hex.slice(0, 16).toLowerCase()}.part`;
}

async function removeOtherVersions(target: string, keep: string): Promise<void> {
  const name = basename(target);
  for (const entry of await readdir(dirname(target))) {
    const isPartial = entry.startsWith(name) && /^\.[0-9a-f]{16}\.part(\.etag)?$/.test(entry.slice(name.length));
    if (isPartial && !entry.startsWith(basename(keep))) await rm(join(dirname(target), entry), { force: true });
  }
}

/** What a download appends to. */
export type Appendable = Pick<PartialFile, 'size' | 'etag' | 'append' | 'restart'>;

export class PartialFile {
  private constructor(
    readonly path: string,
    private readonly target: string,
    private readonly file: FileHandle,
    public size: number,
    /** The server's name for the version that these bytes came from. */
    public etag: string | undefined,
  ) {}

  static async open(target: string, digest: Digest): Promise<PartialFile> {
    const path = partialPath(target, digest);
    await removeOtherVersions(target, path);
    const etag = await readFile(`${path}.etag`, 'latin1').catch(() => '');
    const file = await open(path, 'a');
    return new PartialFile(path, target, file, (await file.stat()).size, /^"[!#-~]*"$/.test(etag) ? etag : undefined);
  }

  async append(bytes: Uint8Array): Promise<void> {
    await this.file.appendFile(bytes);
    this.size += bytes.length;
  }

  /** Drops all but the first `kept` bytes. */
  async restart(etag?: string, kept = 0): Promise<void> {
    await this.file.truncate(kept);
    await writeFile(`${this.path}.etag`, etag ?? '', 'latin1');
    this.size = kept;
    this.etag = etag;
  }

  /** The bytes from `start` on, which come from a source of their own. */
  from(start: number): Appendable {
    const whole = this;
    return {
      get size() {
        return whole.size - start;
      },
      get etag() {
        return whole.etag;
      },
      append: (bytes) => whole.append(bytes),
      restart: (etag) => whole.restart(etag, start),
    };
  }

  /** Gives the file its real name, once its bytes would survive a power cut. */
  async complete(): Promise<void> {
    await this.file.sync();
    await rename(this.path, this.target);
    await rm(`${this.path}.etag`, { force: true });
  }

  async close(): Promise<void> {
    await this.file.close();
    if (this.size === 0) await Promise.all([this.path, `${this.path}.etag`].map((path) => rm(path, { force: true })));
  }
}
