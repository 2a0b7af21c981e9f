/** A small JSON document in the state folder, stored as `{"format": N, "data": …}` and replaced atomically. */
import { readFile, rm } from 'node:fs/promises';
import { HexlingError, messageOf } from '../errors.js';
import { Mutex } from '../util/mutex.js';
import { writeFileAtomically } from './atomic-file.js';

/** A zod schema fits. */
export interface Validator<T> {
  parse(value: unknown): T;
}

export const causeOfUnreadable = (error: unknown): string => messageOf(error).replace(/\s+/g, ' ').slice(0, 200);

export class VersionedFile<T> {
  private readonly writes = new Mutex();

  constructor(
    readonly path: string,
    private readonly format: number,
    private readonly validator: Validator<T>,
  ) {}

  /** Undefined if there is no file. A damaged file, or one of another format, is an `io_failed` error. */
  async read(): Promise<T | undefined> {
    try {
      const { format, data } = JSON.parse(await readFile(this.path, 'utf8')) as { format?: unknown; data?: unknown };
      if (format !== this.format) throw new Error(`it has format ${format}, and this version reads ${this.format}`);
      return this.validator.parse(data);
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
      const reason = causeOfUnreadable(cause);
      throw new HexlingError('io_failed', `Cannot read ${this.path} (${reason}). Restore it or delete it.`, { cause });
    }
  }

  /** Writes take effect in the order of the calls. */
  write(data: T): Promise<void> {
    const text = `${JSON.stringify({ format: this.format, data })}\n`;
    return this.writes.take(() => writeFileAtomically(this.path, text));
  }

  remove(): Promise<void> {
    return this.writes.take(() => rm(this.path, { force: true }));
  }
}
