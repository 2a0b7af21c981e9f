/**
 * The requests that a device has accepted, and their results, in one append-only file of JSON lines.
 * A request costs two flushes. The file is rewritten only after it has doubled, and old results make way by count
 * and size, never by age, so the clock plays no part.
 */

import { type FileHandle, open, readFile } from 'node:fs/promises';
import { HexlingError, messageOf } from '../errors.js';
import { Mutex } from '../util/mutex.js';
import { isRecord, parseOrNothing } from '../util/values.js';
import { writeFailure, writeFileAtomically } from './atomic-file.js';
import { SetAside, unlessMissing } from './set-aside.js';

export interface JournalEntry<Request, Result> {
  readonly id: string;
  /** Null once the result has replaced it. */
  readonly request: Request | null;
  readonly result?: Result;
  /** Times that it was started. */
  readonly attempts: number;
  /** The result has been handed on. Only such entries make way for new ones. */
  readonly delivered?: boolean;
}

export interface JournalLimits {
  readonly entries: number;
  readonly bytes: number;
}

const FORMAT = 1;
const SLACK_BYTES = 256_000;

// A line break comes first, so that what a power cut tore off cannot spoil the next record.
const lineOf = (record: object): string => `\n${JSON.stringify(record)}`;

export class Journal<Request, Result> {
  /** Lines that could not be read at start. */
  damagedLines = 0;
  /** If the whole file could not be read at start: why, and what became of it. */
  loss?: string;
  private readonly aside: SetAside;
  private readonly byId = new Map<string, { entry: JournalEntry<Request, Result>; bytes: number }>();
  private liveBytes = 0;
  private fileBytes = 0;
  /** Undefined after a failed write: the next one then rewrites the file from memory. */
  private file?: FileHandle;
  private closed = false;
  private readonly writes = new Mutex();

  private constructor(
    private readonly path: string,
    private readonly limits: JournalLimits,
  ) {
    this.aside = new SetAside(path);
  }

  /**
   * Never rejects, and needs no room on the disk: a device that does not start cannot be mended from afar.
   * A line that fails `isSound` is passed over, and a file that cannot be read is set aside.
   */
  static async open<Request, Result>(
    path: string,
    limits: JournalLimits,
    isSound: (line: object) => boolean = () => true,
  ): Promise<Journal<Request, Result>> {
    try {
      const journal = new Journal<Request, Result>(path, limits);
      const text = await readFile(path, 'utf8').catch(unlessMissing);
      if (!text) return journal;
      for (const line of text.split('\n')) if (line) journal.replay(line, isSound);
      journal.fileBytes = Buffer.byteLength(text);
      journal.file = await open(path, 'a').catch(() => undefined);
      return journal;
    } catch (error) {
      const journal = new Journal<Request, Result>(path, limits);
      await journal.beginAnew(error);
      return journal;
    }
  }

  get(id: string): JournalEntry<Request, Result> | undefined {
    return this.byId.get(id)?.entry;
  }

  /** Oldest first. */
  entries(): JournalEntry<Request, Result>[] {
    return [...this.byId.values()].map(({ entry }) => entry);
  }

  /** Resolves when the request is on disk. If it rejects, the journal does not have it. */
  accept(id: string, request: Request): Promise<void> {
    return this.writes.take(async () => {
      const entry = { id, request, attempts: 1 };
      this.apply(entry);
      try {
        if (this.overLimits()) {
          throw new HexlingError('queue_full', 'The journal is full of unfinished requests. Send it again later.');
        }
        await this.write(entry, true);
      } catch (error) {
        this.forget(id);
        throw error;
      }
    });
  }

  countAttempt(id: string): Promise<void> {
    return this.change({ id, attempts: (this.get(id)?.attempts ?? 0) + 1 }, true);
  }

  /** If this rejects, the result is kept in memory and goes to disk with the next write that succeeds. */
  finish(id: string, result: Result): Promise<void> {
    return this.change({ id, request: null, result }, true);
  }

  /** Not flushed: losing this mark only repeats the result. */
  markDelivered(id: string): Promise<void> {
    return this.change({ id, delivered: true }, false);
  }

  close(): Promise<void> {
    return this.writes.take(async () => {
      this.closed = true;
      await this.closeFile();
    });
  }

  private change(fields: Partial<JournalEntry<Request, Result>> & { id: string }, flush: boolean): Promise<void> {
    return this.writes.take(async () => {
      if (!this.byId.has(fields.id)) return;
      this.apply(fields);
      await this.write(fields, flush);
    });
  }

  private async beginAnew(cause: unknown): Promise<void> {
    const outcome = await this.aside.begin('Requests are refused');
    this.loss = `Cannot read ${this.path} (${messageOf(cause)}), so its unfinished requests are lost. ${outcome}`;
  }

  private replay(line: string, isSound: (line: object) => boolean): void {
    const parsed = parseOrNothing(line);
    const record: Partial<JournalEntry<Request, Result>> & { format?: unknown } = isRecord(parsed) ? parsed : {};
    const { id, format } = record;
    if (format === FORMAT) return;
    if (format !== undefined) throw new Error(`it has format ${format}, and this version reads ${FORMAT}`);
    if (typeof id !== 'string' || (record.request === null && !record.result) || !isSound(record)) {
      this.damagedLines++;
      return;
    }
    // An id that had made way may have been accepted again.
    if (record.request) this.forget(id);
    if (this.byId.has(id) || record.request || record.result) this.apply({ ...record, id });
  }

  private apply(fields: Partial<JournalEntry<Request, Result>> & { id: string }): void {
    const earlier = this.byId.get(fields.id);
    const entry = { request: null, attempts: 1, ...earlier?.entry, ...fields };
    const bytes = Buffer.byteLength(lineOf(entry));
    this.liveBytes += bytes - (earlier?.bytes ?? 0);
    this.byId.set(entry.id, { entry, bytes });
    for (const [id, candidate] of this.byId) {
      if (!this.overLimits()) break;
      if (candidate.entry.delivered) this.forget(id);
    }
  }

  private overLimits(): boolean {
    return this.byId.size > this.limits.entries || this.liveBytes > this.limits.bytes;
  }

  private forget(id: string): void {
    this.liveBytes -= this.byId.get(id)?.bytes ?? 0;
    this.byId.delete(id);
  }

  private async write(record: object, flush: boolean): Promise<void> {
    if (this.closed) throw new HexlingError('unavailable', 'The journal is closed. Send the request again.');
    try {
      if (!this.file || this.fileBytes > 2 * this.liveBytes + SLACK_BYTES) return await this.rewrite();
      const line = lineOf(record);
      await this.file.appendFile(line);
      this.fileBytes += Buffer.byteLength(line);
      if (flush) await this.file.datasync();
    } catch (error) {
      await this.closeFile();
      throw error instanceof HexlingError ? error : writeFailure(this.path, error);
    }
  }

  private async rewrite(): Promise<void> {
    await this.closeFile();
    await this.aside.finish();
    const text = JSON.stringify({ format: FORMAT }) + this.entries().map(lineOf).join('');
    await writeFileAtomically(this.path, text);
    this.file = await open(this.path, 'a');
    this.fileBytes = Buffer.byteLength(text);
  }

  private async closeFile(): Promise<void> {
    await this.file?.close().catch(() => {});
    this.file = undefined;
  }
}
