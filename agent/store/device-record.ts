/** A versioned file that, unlike a cache, cannot be made again. If it cannot be read it is set aside. */
import { readFile } from 'node:fs/promises';
import { messageOf } from '../errors.js';
import { Mutex } from '../util/mutex.js';
import { writeFailure } from './atomic-file.js';
import { SetAside } from './set-aside.js';
import { causeOfUnreadable, type Validator, VersionedFile } from './versioned-file.js';

export interface Loaded<T> {
  readonly data?: T;
  /** If there was a record and there is no `data`: why, and what became of the file. */
  readonly loss?: string;
}

export class DeviceRecord<T> {
  private readonly file: VersionedFile<T>;
  private readonly aside: SetAside;
  private readonly writes = new Mutex();

  constructor(path: string, format: number, validator: Validator<T>) {
    this.file = new VersionedFile(path, format, validator);
    this.aside = new SetAside(path);
  }

  /** Never rejects: a device that does not start cannot be mended from afar. */
  async load(): Promise<Loaded<T>> {
    const { path } = this.file;
    try {
      const data = await this.file.read();
      if (data !== undefined) return { data };
    } catch (error) {
      const cause = causeOfUnreadable(error instanceof Error ? (error.cause ?? error) : error);
      return { loss: `Cannot read ${path} (${cause}). ${await this.aside.begin('Nothing is stored in its place')}` };
    }
    // A restart before the next write must not pass for a device that never had a record.
    const copies = await this.aside.copies();
    return copies.length > 0 ? { loss: `${path} could not be read earlier. It is kept as ${copies.join(', ')}.` } : {};
  }

  async hasCopies(): Promise<boolean> {
    return (await this.aside.copies()).length > 0;
  }

  /** The `data` of each copy that was set aside, in whatever format, if `part` can make sense of it. */
  async salvage<Part>(part: Validator<Part>): Promise<Part[]> {
    const read = async (path: string): Promise<Part[]> => [part.parse(JSON.parse(await readFile(path, 'utf8')).data)];
    const copies = await this.aside.copies();
    return (await Promise.all(copies.map((path) => read(path).catch(() => [])))).flat();
  }

  /** Resolves when the writes that have been asked for have ended. */
  idle(): Promise<void> {
    return this.writes.idle();
  }

  /** Writes take effect in the order of the calls. */
  write(data: T): Promise<void> {
    const snapshot = structuredClone(data);
    return this.writes.take(async () => {
      await this.aside.finish().catch((error: unknown) => {
        throw writeFailure(this.file.path, `the unreadable file cannot be set aside: ${messageOf(error)}`);
      });
      await this.file.write(snapshot);
    });
  }
}
