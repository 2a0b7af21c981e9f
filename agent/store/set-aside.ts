/** Keeps a stored file that cannot be read under another name, so that nothing is written over it. */
import { randomBytes } from 'node:crypto';
import { link, readdir, rename } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { messageOf } from '../errors.js';

const MARK = '.unreadable-';

export function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error;
}

/** The names of all that were ever set aside in a folder, and that nobody has restored or deleted. */
export async function setAsideIn(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(() => [])).filter((name) => name.includes(MARK)).sort();
}

export class SetAside {
  /** Where the file has yet to go. */
  private destination?: string;
  private inPlaceToo = false;

  constructor(private readonly path: string) {}

  /**
   * Never rejects, and needs no room on the disk. Resolves with a sentence on what became of the file.
   * With `inPlaceToo`, the file also keeps its name until it is replaced, so that a restart still finds it.
   */
  begin(whileStuck: string, { inPlaceToo = false } = {}): Promise<string> {
    this.inPlaceToo = inPlaceToo;
    const destination = `${this.path}${MARK}${randomBytes(4).toString('hex')}`;
    this.destination = destination;
    return this.finish().then(
      () => `It is kept as ${destination}.`,
      (error: unknown) => `${whileStuck} until it can be set aside (${messageOf(error)}).`,
    );
  }

  /** Must succeed before anything is written in the file's place. */
  async finish(): Promise<void> {
    const { path, destination } = this;
    if (!destination) return;
    const move = (): Promise<void> => rename(path, destination).catch(unlessMissing);
    await (this.inPlaceToo ? link(path, destination).catch(move) : move());
    this.destination = undefined;
  }

  /** Those of earlier runs too, and the file itself while it cannot be moved. */
  async copies(): Promise<string[]> {
    const folder = dirname(this.path);
    const names = (await setAsideIn(folder)).filter((name) => name.startsWith(basename(this.path) + MARK));
    return [...names.map((name) => join(folder, name)), ...(this.destination ? [this.path] : [])];
  }
}
