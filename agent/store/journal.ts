/**
 * The requests that a device has accepted, and their results, in memory and in one append-only file.
 * A request costs two flushes. The file is rewritten only after it has doubled, and old results make way by count
 * and size, never by age, so the clock plays no part.
 */
import { HexlingError, messageOf } from '../errors.js';
import { Mutex } from '../util/mutex.js';
import { writeFailure } from './atomic-file.js';
import { type Appending, appendToJournal, type JournalRecord, readJournal, writeJournal } from './journal-file.js';
import { SetAside } from './set-aside.js';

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

type Change<Request, Result> = Partial<JournalEntry<Request, Result>> & { readonly id: string };

const SLACK_BYTES = 256_000;
/** Such entries make way first, or a few batches of vectors would push every other answer out. */
const BULKY_BYTES = 100_000;
const WHILE_STUCK = 'Requests are refused';

/** A bulky result that cannot make way yet. It has a budget of its own, so that it pushes nothing out meanwhile. */
function bytesInTransit(held?: { entry: JournalEntry<unknown, unknown>; bytes: number }): number {
  return held && held.bytes >= BULKY_BYTES && held.entry.result && !held.entry.delivered ? held.bytes : 0;
}

export class Journal<Request, Result> {
  /** If the file was damaged or unreadable at the start: how, and where it is kept. */
  loss?: string;
  private readonly aside: SetAside;
  private readonly byId = new Map<string, { entry: JournalEntry<Request, Result>; bytes: number }>();
  private liveBytes = 0;
  /** Of `liveBytes`. */
  private transitBytes = 0;
  /** Of the file. Undefined while it must be written anew. */
  private end?: number;
  /** After a rewrite has failed, the file grows to here before the next try. */
  private rewriteFrom = 0;
  /** Ids whose latest change the disk did not take. */
  private readonly unsaved = new Set<string>();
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
   * What is intact in a damaged file is kept. `isSound` judges the records of format 1, which have no checksum.
   */
  static async open<Request, Result>(
    path: string,
    limits: JournalLimits,
    isSound: (record: JournalRecord) => boolean = () => true,
  ): Promise<Journal<Request, Result>> {
    const journal = new Journal<Request, Result>(path, limits);
    try {
      const { records, end, damage } = await readJournal(path, isSound);
      for (const record of records) journal.replay(record as Change<Request, Result>);
      journal.end = end;
      if (damage) {
        const outcome = await journal.aside.begin(WHILE_STUCK, { inPlaceToo: true });
        journal.loss = `${path} is damaged (${damage}), so requests that it held may be lost. ${outcome}`;
        await journal.rewrite().catch(() => {});
      }
    } catch (error) {
      const outcome = await journal.aside.begin(WHILE_STUCK);
      journal.loss = `Cannot read ${path} (${messageOf(error)}), so its unfinished requests are lost. ${outcome}`;
    }
    return journal;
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
        if (this.overLimits() || this.transitBytes > this.limits.bytes) {
          throw new HexlingError('queue_full', 'The journal is full of unfinished requests. Send it again later.');
        }
        await this.write([entry], { flush: true });
      } catch (error) {
        this.forget(id);
        throw error;
      }
    });
  }

  countAttempt(id: string): Promise<void> {
    return this.change({ id, attempts: (this.get(id)?.attempts ?? 0) + 1 }, true);
  }

  finish(id: string, result: Result): Promise<void> {
    return this.change({ id, request: null, result }, true);
  }

  /** Not flushed: losing this mark only repeats the result. */
  markDelivered(id: string): Promise<void> {
    return this.change({ id, delivered: true }, false);
  }

  /** For a request that is no longer ours to answer. Not flushed: losing this only has it answered twice. */
  drop(id: string): Promise<void> {
    return this.writes.take(() => {
      this.forget(id);
      return this.write([{ id, dropped: true }], { flush: false });
    });
  }

  /** Writes what the disk did not take earlier. Rejects unless it has room for that, and for `spareBytes` more. */
  catchUp(spareBytes: number): Promise<void> {
    return this.writes.take(async () => {
      if (this.end === undefined) await this.write([], { flush: true });
      await this.write([], { flush: true, spareBytes });
    });
  }

  close(): Promise<void> {
    return this.writes.take(async () => {
      if (this.unsaved.size > 0) await this.write([], { flush: true }).catch(() => {});
      this.closed = true;
    });
  }

  /** If this rejects, the change is kept in memory and goes to disk with the next write that succeeds. */
  private change(fields: Change<Request, Result>, flush: boolean): Promise<void> {
    return this.writes.take(async () => {
      if (!this.byId.has(fields.id)) return;
      this.apply(fields);
      await this.write([fields], { flush }).catch((error: unknown) => {
        if (this.byId.has(fields.id)) this.unsaved.add(fields.id);
        throw error;
      });
    });
  }

  private replay(record: Change<Request, Result> & { dropped?: boolean }): void {
    const { id, request, result, delivered, dropped } = record;
    // An id that had made way may have been accepted again.
    if (request || dropped) this.forget(id);
    // A change may have outlived the record that it builds on.
    if (request || result || (delivered ? this.get(id)?.result : this.get(id))) this.apply(record);
  }

  private apply(fields: Change<Request, Result>): void {
    const earlier = this.byId.get(fields.id);
    const entry = { request: null, attempts: 1, ...earlier?.entry, ...fields };
    const bytes = Buffer.byteLength(JSON.stringify(entry));
    this.liveBytes += bytes - (earlier?.bytes ?? 0);
    this.transitBytes += bytesInTransit({ entry, bytes }) - bytesInTransit(earlier);
    this.byId.set(entry.id, { entry, bytes });
    if (this.overSize()) this.makeWay(BULKY_BYTES);
    this.makeWay(0);
  }

  private makeWay(leastBytes: number): void {
    for (const [id, { entry, bytes }] of this.byId) {
      if (!this.overLimits()) break;
      if (entry.delivered && bytes >= leastBytes) this.forget(id);
    }
  }

  private overLimits(): boolean {
    return this.byId.size > this.limits.entries || this.overSize();
  }

  private overSize(): boolean {
    return this.liveBytes - this.transitBytes > this.limits.bytes;
  }

  private forget(id: string): void {
    this.liveBytes -= this.byId.get(id)?.bytes ?? 0;
    this.transitBytes -= bytesInTransit(this.byId.get(id));
    this.byId.delete(id);
    this.unsaved.delete(id);
  }

  private async write(records: object[], appending: Appending): Promise<void> {
    if (this.closed) throw new HexlingError('unavailable', 'The journal is closed. Send the request again.');
    try {
      if (!(await this.compact()) && !(await this.append(records, appending))) await this.rewrite();
      this.unsaved.clear();
    } catch (error) {
      throw error instanceof HexlingError ? error : writeFailure(this.path, error);
    }
  }

  /** Rewrites a file that has doubled. A disk with no room for that may still have some for an append. */
  private async compact(): Promise<boolean> {
    const { end = 0 } = this;
    if (end <= Math.max(2 * this.liveBytes + SLACK_BYTES, this.rewriteFrom)) return false;
    try {
      await this.rewrite();
      return true;
    } catch (error) {
      // The new file may be in place although its folder could not be flushed.
      if ((error as { cause?: NodeJS.ErrnoException }).cause?.syscall === 'fsync') this.end = undefined;
      this.rewriteFrom = end + SLACK_BYTES;
      return false;
    }
  }

  private async append(records: object[], appending: Appending): Promise<boolean> {
    if (this.end === undefined) return false;
    const late = [...this.unsaved].flatMap((id) => this.get(id) ?? []);
    this.end = await appendToJournal(this.path, this.end, [...late, ...records], appending);
    return this.end !== undefined;
  }

  private async rewrite(): Promise<void> {
    await this.aside.finish();
    this.end = await writeJournal(this.path, this.entries());
    this.rewriteFrom = 0;
  }
}
