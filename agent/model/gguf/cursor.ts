/** Reads a header of unknown length through a window that moves, and grows only for a record that needs it. */
import type { FileHandle } from 'node:fs/promises';
import { damaged } from './metadata.js';

/** The largest real headers, with a 262,000-token vocabulary and an embedded tokenizer.json, are under 50 MB. */
const MAX_HEADER_BYTES = 128 * 2 ** 20;
const MIN_WINDOW_BYTES = 256 * 2 ** 10;

/** Thrown to `record` when a parser runs off the window. */
class WindowTooSmall {
  constructor(readonly bytes: number) {}
}

export class Cursor {
  window = Buffer.alloc(0);
  /** Within the window. */
  offset = 0;
  private windowStart = 0;

  constructor(
    private readonly file: FileHandle,
    readonly path: string,
    /** From `origin` on. */
    readonly fileBytes: number,
    /** Where position 0 is in the file. */
    private readonly origin = 0,
  ) {}

  get position(): number {
    return this.windowStart + this.offset;
  }

  /** Runs a synchronous parser, and runs it again on a larger window for as long as it needs more. */
  async record<T>(parse: () => T): Promise<T> {
    for (;;) {
      const start = this.offset;
      try {
        return parse();
      } catch (error) {
        if (!(error instanceof WindowTooSmall)) throw error;
        await this.moveWindow(this.windowStart + start, Math.max(MIN_WINDOW_BYTES, 3 * (error.bytes - start)));
      }
    }
  }

  /** Refuses a length that cannot be there, before anything is allocated for it. */
  expect(bytes: number): void {
    if (this.offset + bytes <= this.window.length) return;
    if (this.position + bytes > this.fileBytes) {
      const claim = `${this.position + bytes} bytes or more, and the file has ${this.fileBytes}`;
      throw damaged(this.path, `the file is truncated or damaged: its header claims ${claim}`);
    }
    if (this.position + bytes > MAX_HEADER_BYTES) {
      throw damaged(this.path, `its header claims more than the limit of ${MAX_HEADER_BYTES / 2 ** 20} MiB`);
    }
    throw new WindowTooSmall(this.offset + bytes);
  }

  /** Steps over bytes, and gives where they start in the window. */
  skip(bytes: number): number {
    this.expect(bytes);
    this.offset += bytes;
    return this.offset - bytes;
  }

  u32(): number {
    return this.window.readUInt32LE(this.skip(4));
  }

  /** Rounded past 2^53, which no valid count or offset reaches. */
  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  string(): string {
    const start = this.skip(this.u64());
    return this.window.toString('utf8', start, this.offset);
  }

  private async moveWindow(start: number, bytes: number): Promise<void> {
    this.window = Buffer.alloc(Math.min(bytes, this.fileBytes - start, MAX_HEADER_BYTES - start));
    this.windowStart = start;
    this.offset = 0;
    await readFully(this.file, this.path, this.window, this.origin + start);
  }
}

export async function readFully(file: FileHandle, path: string, into: Uint8Array, position: number): Promise<void> {
  for (let done = 0; done < into.length; ) {
    const { bytesRead } = await file.read(into, done, Math.min(into.length - done, 2 ** 30), position + done);
    if (bytesRead === 0) throw damaged(path, 'the file became shorter while it was read');
    done += bytesRead;
  }
}
