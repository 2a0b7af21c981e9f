/** Whether the journal can be written. While it cannot, the disk is tried again each second. */
import { EventEmitter } from 'node:events';
import { messageOf } from '../../errors.js';

const RETRY_MS = 1000;
const LEAST_SPARE_BYTES = 4096;

export class DiskWatch extends EventEmitter<{ failed: [reason: string]; recovered: [] }> {
  failing = false;
  private spareBytes = LEAST_SPARE_BYTES;
  private timer?: NodeJS.Timeout;
  private stopped = false;
  private waiting: (() => void)[] = [];

  /** `tryDisk` rejects unless the disk has that much room. */
  constructor(private readonly tryDisk: (spareBytes: number) => Promise<void>) {
    super();
  }

  /** The disk counts as working again once it has room for the `refusedBytes`, so that it does not flap. */
  noteFailure(error: unknown, refusedBytes = 0): void {
    if (this.failing || this.stopped) return;
    this.failing = true;
    this.spareBytes = Math.max(LEAST_SPARE_BYTES, refusedBytes);
    this.retryLater();
    this.emit('failed', messageOf(error));
  }

  noteSuccess(): void {
    if (!this.failing || this.stopped) return;
    this.failing = false;
    this.release();
    this.emit('recovered');
  }

  /** Also resolves on `stop`. */
  async whenWorking(): Promise<void> {
    if (this.failing && !this.stopped) await new Promise<void>((resolve) => this.waiting.push(resolve));
  }

  stop(): void {
    this.stopped = true;
    this.release();
  }

  private release(): void {
    clearTimeout(this.timer);
    for (const resolve of this.waiting.splice(0)) resolve();
  }

  private retryLater(): void {
    clearTimeout(this.timer);
    if (!this.failing || this.stopped) return;
    const retry = (): Promise<void> =>
      this.tryDisk(this.spareBytes).then(
        () => this.noteSuccess(),
        () => this.retryLater(),
      );
    this.timer = setTimeout(retry, RETRY_MS).unref();
  }
}
